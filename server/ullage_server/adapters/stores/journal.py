"""The bytes of a session's journal and snapshot. docs/sessions.md describes both."""

import json
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ullage_protocol import jsontext
from ullage_protocol.base import JsonObject
from ullage_protocol.errors import Unreadable
from ullage_server.engine.session.events import Record
from ullage_server.runtime.core.work import report_and_check_cancel

VERSION = 1
SEAL_LENGTH = len(b'{"crc":"00000000",')
_SEAL = re.compile(rb'\{"crc":"[0-9a-f]{8}","version":')


def seal(fields: JsonObject) -> bytes:
    """One line of JSON whose first key is a checksum of the rest."""
    rest = jsontext.dumps({"version": VERSION, **fields})[1:]
    return b'{"crc":"%08x",%b\n' % (zlib.crc32(rest), rest)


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


def encode(record: Record) -> bytes:
    return seal(_fields(record))


def decode(line: bytes) -> Record | None:
    fields = unseal(line)
    return None if fields is None else _record(fields)


@dataclass(frozen=True)
class Cursor:
    """The end of the last whole record, and enough of that record to tell if the journal was replaced."""

    sequence: int = 0
    end: int = 0
    start: int = 0
    seal: bytes = b""

    def past(self, line: bytes, sequence: int) -> "Cursor":
        return Cursor(sequence, self.end + len(line), self.end, line[:SEAL_LENGTH])


def encode_all(records: Sequence[Record]) -> tuple[list[bytes], Cursor]:
    lines: list[bytes] = []
    cursor = Cursor()
    for record in records:
        report_and_check_cancel("Writing the session", len(lines), len(records))
        lines.append(encode(record))
        cursor = cursor.past(lines[-1], record.sequence)
    return lines, cursor


@dataclass
class Scan:
    """What a pass over a journal's lines found."""

    cursor: Cursor
    records: list[Record] = field(default_factory=list)
    # The records that damaged lines after the last good one held, at the least.
    lost_at_end: int = 0
    is_whole: bool = True
    tail: bytes = b""  # what follows the last line end: a write that was never acknowledged, or a cut


def scan(lines: Iterable[bytes], cursor: Cursor, size: int) -> Scan:
    found = Scan(cursor)
    for line in lines:
        report_and_check_cancel("Reading the session", found.cursor.end, size)
        is_ended = line.endswith(b"\n")
        # A record that has lost only its line end is still a record.
        record = decode(line) or (None if is_ended else decode(line[:-1]))
        if record:
            found.records.append(record)
            found.lost_at_end = 0
        elif is_ended:
            # Two seals on one line: the line end between them was damaged. One line that became two has one seal.
            found.lost_at_end += max(len(_SEAL.findall(line)), 0 if found.lost_at_end or line.isspace() else 1)
        else:
            found.tail = line
            break
        found.is_whole &= is_ended and record is not None and record.sequence == found.cursor.sequence + 1
        found.cursor = found.cursor.past(line, record.sequence if record else found.cursor.sequence)
    return found


def encode_snapshot(session_id: str, records: Sequence[Record], cursor: Cursor, journal_crc: int) -> bytes:
    journal = {"bytes": cursor.end, "crc": journal_crc, "lastStart": cursor.start, "lastSeal": cursor.seal.decode()}
    fields = {"sessionId": session_id, "revision": records[-1].revision, "journal": journal}
    return seal({**fields, "records": list(map(_fields, records))})


def decode_snapshot(data: bytes) -> tuple[list[Record], Cursor, int] | None:
    """The records, where they end in the journal, and the checksum of the journal up to there."""
    fields = unseal(data)
    if fields is None:
        return None
    records, journal = list(map(_record, fields["records"])), fields["journal"]
    cursor = Cursor(records[-1].sequence, journal["bytes"], journal["lastStart"], journal["lastSeal"].encode())
    return records, cursor, journal["crc"]
