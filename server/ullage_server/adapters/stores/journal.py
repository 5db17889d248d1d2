"""The bytes of a session's journal, checkpoint and backup. docs/sessions.md describes them."""

import base64
import hashlib
import io
import json
import os
import re
import sys
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import zstandard

from ullage_protocol import jsontext
from ullage_protocol.base import JsonObject
from ullage_protocol.errors import Unreadable
from ullage_server.engine.messages.loose_json import as_object
from ullage_server.engine.session.events import Record
from ullage_server.runtime.core.work import report_and_check_cancel

# A line is in version 2 only if it is packed or names media, so that most can be read as they are.
VERSION = 2
SEAL_LENGTH = len(b'{"crc":"00000000",')
_SEAL = re.compile(rb'\{"crc":"[0-9a-f]{8}","version":')
_LARGE_MEDIA = re.compile(rb'(?<=")(?:data:[^",]{0,100},)?[A-Za-z0-9+/=_-]{16384,}+(?=")')
_MEDIA_NAME = re.compile(rb"ullage-media:([0-9a-f]{64})")
_SEQUENCE = re.compile(rb'\{"crc":"[0-9a-f]{8}","version":\d+,"sequence":(\d+)')
_LEAST_TO_PACK, _CHUNK = 2048, 1 << 20
# Of a journal whose backup holds its records as they are.
_MOST_TO_BACK_UP_PLAIN = 64 * 1024

Media = dict[str, bytes]  # base64 text, by its hash
ReadMedia = Callable[[str], bytes | None]


class Line(NamedTuple):
    data: bytes
    media: Media
    size: int  # as if it were not packed, and held its media


def _sealed(rest: bytes) -> bytes:
    """One line of JSON whose first key is a checksum of the rest."""
    return b'{"crc":"%08x",%b\n' % (zlib.crc32(rest), rest)


def seal(fields: JsonObject, key: str, value: Any, *, packs: bool = False) -> Line:
    """`fields`, and then `value` under `key`. Large media is left out, to be stored only once."""
    text, media = json.dumps(value, separators=(",", ":"), allow_nan=False, default=list).encode(), Media()
    size = len(text)

    def named(found: re.Match[bytes]) -> bytes:
        media[name := hashlib.sha256(found[0]).hexdigest()] = found[0]
        return b"ullage-media:" + name.encode()

    if size > 16384 and not _MEDIA_NAME.search(text):
        text = _LARGE_MEDIA.sub(named, text)
    is_packed = packs and len(text) > _LEAST_TO_PACK
    head = {"version": VERSION if media or is_packed else 1, **fields} | ({"media": list(media)} if media else {})
    if is_packed:
        key, text = "packed", b'"%b"' % base64.b64encode(zstandard.compress(text))
    return Line(_sealed(b'%b,"%b":%b}' % (jsontext.dumps(head)[1:-1], key.encode(), text)), media, size)


def _value(fields: JsonObject, key: str, read_media: ReadMedia) -> tuple[Any, int] | None:
    """What `seal` was given, and how many bytes it has beyond its line. None if some of its media is damaged."""
    if fields["version"] == 1:
        return fields[key], 0
    text = (
        zstandard.decompress(base64.b64decode(fields["packed"])) if "packed" in fields else jsontext.dumps(fields[key])
    )
    media = {name.encode(): read_media(name) or b"" for name in fields.get("media", ()) if name.isalnum()}
    if any(hashlib.sha256(data).hexdigest().encode() != name for name, data in media.items()):
        return None
    text = _MEDIA_NAME.sub(lambda found: media[found[1]], text) if media else text
    return json.loads(text), len(text)


def unseal(line: bytes) -> Any:
    """None if the line is damaged."""
    line = line.rstrip(b"\r\n")
    if line[:SEAL_LENGTH] != b'{"crc":"%08x",' % zlib.crc32(memoryview(line)[SEAL_LENGTH:]) or len(line) == SEAL_LENGTH:
        return None
    fields = json.loads(line)
    if fields["version"] > VERSION:
        raise Unreadable(
            f"The session is in format {fields['version']}, and this release reads {VERSION}. Upgrade ullage."
        )
    return fields


def _fields(record: Record) -> JsonObject:
    return {"sequence": record.sequence, "revision": record.revision, "at": record.at, "event": record.event}


def _record(fields: JsonObject) -> Record:
    return Record(fields["sequence"], fields["revision"], fields["at"], fields["event"])


def encode(record: Record) -> Line:
    fields = {"sequence": record.sequence, "revision": record.revision, "at": record.at}
    # A compaction's digest repeats much of the one before, and would soon outweigh the messages.
    return seal(fields, "event", record.event, packs=as_object(record.event).get("type") == "rewritten")


def decode(line: bytes, read_media: ReadMedia) -> tuple[Record, int] | None:
    """The record and its size."""
    fields = unseal(line)
    found = None if fields is None else _value(fields, "event", read_media)
    return None if found is None else (_record(fields | {"event": found[0]}), found[1] or len(line))


@dataclass(frozen=True)
class Cursor:
    """The end of the last whole record, and enough of that record to tell if the journal was replaced."""

    sequence: int = 0
    end: int = 0
    start: int = 0
    seal: bytes = b""
    crc: int = 0  # of the journal up to `end`

    def past(self, line: bytes, sequence: int) -> "Cursor":
        return Cursor(sequence, self.end + len(line), self.end, line[:SEAL_LENGTH], zlib.crc32(line, self.crc))

    def to_json(self) -> JsonObject:
        return {"bytes": self.end, "crc": self.crc, "lastStart": self.start, "lastSeal": self.seal.decode()}


def cursor_at(sequence: int, place: JsonObject) -> Cursor:
    return Cursor(sequence, place["bytes"], place["lastStart"], place["lastSeal"].encode(), place["crc"])


def encode_all(records: Sequence[Record]) -> tuple[list[Line], Cursor]:
    lines: list[Line] = []
    cursor = Cursor()
    for record in records:
        report_and_check_cancel("Writing the session", len(lines), len(records))
        lines.append(encode(record))
        cursor = cursor.past(lines[-1].data, record.sequence)
    return lines, cursor


def encode_checkpoint(sequence: int, place: JsonObject, state: JsonObject) -> Line:
    return seal({"sequence": sequence, "journal": place}, "state", state, packs=True)


def decode_checkpoint(line: bytes, read_media: ReadMedia) -> tuple[JsonObject, JsonObject, int] | None:
    """Its own fields, the state and its size. None if it is damaged, or from a later release."""
    with suppress(Unreadable):
        if (fields := unseal(line)) and (found := _value(fields, "state", read_media)):
            return fields, found[0], found[1] or len(line)
    return None


@dataclass
class Scan:
    """What a pass over a journal's lines found."""

    cursor: Cursor
    records: list[Record] = field(default_factory=list)
    # The records that damaged lines after the last good one held, at the least.
    lost_at_end: int = 0
    size: int = 0  # of the records
    is_whole: bool = True
    tail: bytes = b""  # what follows the last line end: a write that was never acknowledged, or a cut


def scan(lines: Iterable[bytes], cursor: Cursor, size: int, read_media: ReadMedia) -> Scan:
    found = Scan(cursor)
    for line in lines:
        report_and_check_cancel("Reading the session", found.cursor.end, size)
        is_ended = line.endswith(b"\n")
        # A record that has lost only its line end is still a record.
        decoded = decode(line, read_media) or (None if is_ended else decode(line[:-1], read_media))
        record = decoded[0] if decoded else None
        if decoded:
            found.records.append(decoded[0])
            found.lost_at_end, found.size = 0, found.size + decoded[1]
        elif is_ended:
            # Two seals on one line: the line end between them was damaged. One line that became two has one seal.
            found.lost_at_end += max(len(_SEAL.findall(line)), 0 if found.lost_at_end or line.isspace() else 1)
        else:
            found.tail = line
            break
        found.is_whole &= is_ended and record is not None and record.sequence == found.cursor.sequence + 1
        found.cursor = found.cursor.past(line, record.sequence if record else found.cursor.sequence)
    return found


def find(file: BinaryIO, sequence: int) -> bytes:
    """The line of a record, by bisection. Another line if it is missing."""

    def sequence_after(offset: int) -> int:
        """Of the first line that starts at or after `offset`. Leaves the file there."""
        file.seek(max(0, offset - 1))
        start = offset - 1 + len(file.readline()) if offset else 0
        file.seek(start)
        number = _SEQUENCE.match(file.read(100))
        file.seek(start)
        return int(number[1]) if number else sys.maxsize

    sequence_after(bisect_left(range(file.seek(0, os.SEEK_END)), sequence, key=sequence_after))
    return file.readline()


def checksum(file: BinaryIO, end: int) -> int:
    crc = file.seek(0)
    while chunk := file.read(min(_CHUNK, end - file.tell())):
        crc = zlib.crc32(chunk, crc)
    return crc


def encode_backup(session_id: str, file: BinaryIO, cursor: Cursor, revision: int) -> bytes:
    """Of the journal up to `cursor`. It names the same media."""
    fields = {"sessionId": session_id, "revision": revision, "journal": cursor.to_json()}
    file.seek(0)
    lines = file.read(cursor.end).splitlines() if cursor.end <= _MOST_TO_BACK_UP_PLAIN else None
    if lines is not None and all(fields["version"] == 1 for fields in map(unseal, lines)):
        records = [_fields(_record(unseal(line))) for line in lines]
        return _sealed(jsontext.dumps({"version": 1, **fields, "records": records})[1:])
    packer, packed = zstandard.ZstdCompressor().compressobj(), bytearray()
    file.seek(0)
    while chunk := file.read(min(_CHUNK, cursor.end - file.tell())):
        packed += packer.compress(chunk)
    text = base64.b64encode(packed + packer.flush()).decode()
    return _sealed(jsontext.dumps({"version": VERSION, **fields, "packedJournal": text})[1:])


def records_in_backup(fields: JsonObject, read_media: ReadMedia) -> list[Record]:
    if "records" in fields:
        return list(map(_record, fields["records"]))
    lines = zstandard.ZstdDecompressor().stream_reader(base64.b64decode(fields["packedJournal"]))
    return scan(io.BufferedReader(lines), Cursor(), 0, read_media).records
