"""One file that holds a conversation, read a little further each time it grows."""

import codecs
import io
import json
import os
import re
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from ullage_protocol import jsontext
from ullage_protocol.errors import TooLarge, Unreadable
from ullage_protocol.framing import MAX_MESSAGE_BYTES
from ullage_server.engine.messages.conversation import Conversation
from ullage_server.engine.transcripts import LineReader, is_whole_transcript, read_document, unknown_format
from ullage_server.runtime.core.work import report_and_check_cancel

_CHUNK_BYTES = 1 << 20
# A rewrite is noticed by the file's identity, its size and times, and samples of what was read before.
_SAMPLE_BYTES = 4096
_SAMPLES = 16
# File times advance in ticks, so a file changed this recently can change again and keep its time.
_CLOCK_TICK_NS = 20_000_000
_ZSTANDARD = b"\x28\xb5\x2f\xfd"
_MAX_UNPACKED_BYTES = 4 * MAX_MESSAGE_BYTES


class FollowedFile:
    def __init__(self, format_name: str | None) -> None:
        self.format_name = format_name
        self.size = 0
        self._stamp: tuple[int, ...] | None = None
        self._is_racy = False
        self._samples: list[bytes] = []
        self._lines: _Lines | None = None

    def update(self, file: BinaryIO) -> Conversation | None:
        """None if nothing has changed. After an exception, start again with a new object."""
        status = os.fstat(file.fileno())
        stamp = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        was_racy, self._is_racy = self._is_racy, abs(time.time_ns() - status.st_ctime_ns) < _CLOCK_TICK_NS
        if stamp == self._stamp and (not was_racy or self._sample(file) == self._samples):
            return None
        has_grown = self._stamp is not None and stamp[:2] == self._stamp[:2] and status.st_size > self.size
        if self._lines and has_grown and self._sample(file) == self._samples:
            file.seek(self.size)
            self._lines.read(file, status.st_size)
            conversation = self._lines.reader.conversation()
        else:
            conversation = self.read_anew(file, status.st_size)
        self._stamp, self.size = stamp, file.tell()
        self._samples = self._sample(file)
        return conversation

    def _sample(self, file: BinaryIO) -> list[bytes]:
        samples = []
        for step in range(_SAMPLES + 1):
            start = file.seek(max(0, self.size - _SAMPLE_BYTES) * step // _SAMPLES)
            samples.append(file.read(min(_SAMPLE_BYTES, self.size - start)))
        return samples

    def read_anew(self, file: BinaryIO, size: int) -> Conversation:
        self._lines = None
        file.seek(0)
        is_packed = file.read(4) == _ZSTANDARD
        source = _unpack(file) if is_packed else file
        source.seek(0)
        encoding = json.detect_encoding(source.read(4))
        source.seek(0)
        document_error = None
        first_line = next((line for line in _Lines(encoding, None).split(source, 0, to_end=True) if line.strip()), b"")
        if not _is_record(first_line) and size <= MAX_MESSAGE_BYTES:
            source.seek(0)
            try:
                return read_document(_parse_document(source.read(), encoding), self.format_name)
            except jsontext.InvalidJson as error:
                looks_like_json = re.match(rb'\s*(\{\s*("|$)|\[\s*(\{|$))', first_line)
                document_error = (
                    Unreadable(f"This is not valid JSON: {error}.") if looks_like_json else unknown_format()
                )
        source.seek(0)
        lines = _Lines(encoding, self.format_name)
        try:
            lines.read(source, 0 if is_packed else size)
            conversation = lines.reader.conversation()
        except Unreadable as error:
            raise (document_error if document_error and first_line else error) from None
        if document_error and conversation.kind == "request":
            raise document_error  # one line of a damaged document can pass for a whole conversation
        self._lines = None if is_packed else lines
        return conversation


class _Lines:
    """Feeds a growing file to a reader, one UTF-8 line at a time."""

    def __init__(self, encoding: str, format_name: str | None) -> None:
        self.reader = LineReader(format_name)
        # Bytes that are not UTF-8 pass through, so that their line is reported as damaged.
        self._errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        self._decoder = codecs.getincrementaldecoder(encoding)(self._errors)
        self._unfinished = bytearray()
        self._is_taken = False  # the last line was a whole record, though it had no line end yet

    def split(self, file: BinaryIO, size: int, *, to_end: bool = False) -> Iterator[bytes]:
        while chunk := file.read(_CHUNK_BYTES):
            first, *rest = self._decoder.decode(chunk).encode(errors=self._errors).split(b"\n")
            self._unfinished += first
            if len(self._unfinished) > MAX_MESSAGE_BYTES:
                raise TooLarge(f"A line is over the limit of {MAX_MESSAGE_BYTES:,} bytes.")
            if rest:
                # Not for each line: a thread that keeps dropping and retaking the interpreter's lock starves the rest.
                position = file.tell()
                for line in [bytes(self._unfinished), *rest[:-1]]:
                    report_and_check_cancel("Reading the file", position, size)
                    yield line
                self._unfinished = bytearray(rest[-1])
        if to_end:
            yield bytes(self._unfinished)

    def read(self, file: BinaryIO, size: int) -> None:
        for line in self.split(file, size):
            if line.strip() or not self._is_taken:
                self.reader.add_line(line)
            self._is_taken = False
        if _is_record(last := bytes(self._unfinished)):
            self.reader.add_line(last)
            self._unfinished, self._is_taken = bytearray(), True


def _is_record(line: bytes) -> bool:
    try:
        values = jsontext.loads_all(line)
    except jsontext.InvalidJson:
        return False
    return all(isinstance(value, dict) and not is_whole_transcript(value) for value in values)


def _parse_document(data: bytes, encoding: str) -> Any:
    """One value, or a list of the records of a transcript that has been pretty-printed."""
    try:
        values = jsontext.loads_all(data.decode(encoding))
    except UnicodeDecodeError as error:
        mark_length = len(data) - len(error.object)
        raise jsontext.InvalidJson(f"not {error.encoding.upper()} at byte {mark_length + error.start}") from None
    return values if len(values) > 1 else values[0]


def _unpack(file: BinaryIO) -> BinaryIO:
    import zstandard

    file.seek(0)
    unpacked = io.BytesIO()
    try:
        stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
        while chunk := stream.read(_CHUNK_BYTES):
            report_and_check_cancel("Unpacking the file")
            unpacked.write(chunk)
            if unpacked.tell() > _MAX_UNPACKED_BYTES:
                raise TooLarge(f"It unpacks to more than {_MAX_UNPACKED_BYTES:,} bytes. Unpack it first.")
    except zstandard.ZstdError:
        raise Unreadable("This is a damaged Zstandard file.") from None
    return unpacked
