"""The two framings, without IO: `Content-Length` headers, or one JSON text a line."""

from collections.abc import Iterator

from ullage_protocol.errors import PARSE_ERROR, TooLarge, UllageError

MAX_MESSAGE_BYTES = 256 * 1024 * 1024
_MAX_HEADER_BYTES = 8192
_BOM = b"\xef\xbb\xbf"
_LENGTH_HEADER = b"content-length"


def frame(body: bytes, *, headers: bool) -> bytes:
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body) if headers else body + b"\n"


class Framer:
    """Turns bytes into message bodies. A bad frame comes out as an error, and the stream carries on."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self.headers: bool | None = None  # None until the first byte decides
        self._limit = limit
        self._buffer = bytearray()
        self._searched = 0
        self._body_length: int | None = None
        self._skipping = False

    def feed(self, data: bytes) -> Iterator[bytes | UllageError]:
        """Empty `data` marks the end of input."""
        self._buffer += data
        if self.headers is None:
            start = bytes(self._buffer).removeprefix(_BOM).lstrip()
            if not start or (data and _BOM.startswith(start)):
                return
            self.headers = start[:1] in b"Cc"
            self._buffer[:] = start
        if self.headers:
            yield from self._headed_bodies()
            if not data and not self._skipping and (self._body_length is not None or self._buffer.strip()):
                yield UllageError("The input ended in the middle of a message.", code=PARSE_ERROR)
        else:
            if not data:
                self._buffer += b"\n"
            yield from self._lines()

    def _too_large(self) -> TooLarge:
        return TooLarge(f"The message is over the limit of {self._limit:,} bytes. Send a path, or append in parts.")

    def _take(self, count: int) -> bytes:
        taken = bytes(memoryview(self._buffer)[:count])
        del self._buffer[:count]
        return taken

    def _lines(self) -> Iterator[bytes | UllageError]:
        while (end := self._buffer.find(b"\n", self._searched)) >= 0:
            line, self._searched = self._take(end + 1), 0
            if self._skipping:
                self._skipping = False
            elif end > self._limit:
                yield self._too_large()
            elif not line.isspace():
                yield line
        if len(self._buffer) > self._limit and not self._skipping:
            self._skipping = True
            yield self._too_large()
        if self._skipping:
            self._buffer.clear()
        self._searched = len(self._buffer)

    def _headed_bodies(self) -> Iterator[bytes | UllageError]:
        while True:
            if self._body_length is not None:
                if len(self._buffer) < self._body_length:
                    return
                body, self._body_length = self._take(self._body_length), None
                yield body
            if self._skipping and not self._skip_to_next_header():
                return
            try:
                self._body_length = self._read_headers()
            except UllageError as error:
                self._skipping = True
                yield error
            else:
                if self._body_length is None:
                    return

    def _skip_to_next_header(self) -> bool:
        """Without a usable length, the next length header is the only sign of where a message starts."""
        marker = _LENGTH_HEADER + b":"
        start = self._buffer.lower().find(marker)
        del self._buffer[: start if start >= 0 else -len(marker)]
        self._skipping = start < 0
        return start >= 0

    def _read_headers(self) -> int | None:
        """The next body's length, or None if its headers are incomplete."""
        while self._buffer[:1].isspace():
            del self._buffer[:1]
        if self._buffer.startswith((b"{", b"[")):
            raise UllageError("A message has no Content-Length header.", code=PARSE_ERROR)
        ends = [end for mark in (b"\n\r\n", b"\n\n") if (end := self._buffer.find(mark, 0, _MAX_HEADER_BYTES)) >= 0]
        if not ends:
            if len(self._buffer) < _MAX_HEADER_BYTES:
                return None
            del self._buffer[:1]
            raise UllageError("The headers do not end in a blank line.", code=PARSE_ERROR)
        block = self._take(self._buffer.index(b"\n", min(ends) + 1) + 1).lower()
        # The tail of a body whose length was understated may stand before the header's name.
        _, found, rest = block.rpartition(_LENGTH_HEADER + b":")
        digits = rest.partition(b"\n")[0].strip()
        if not found or not digits.isdigit():
            raise UllageError("A message has no valid Content-Length header.", code=PARSE_ERROR)
        if len(digits) > 20 or int(digits) > self._limit:
            raise self._too_large()
        return int(digits)
