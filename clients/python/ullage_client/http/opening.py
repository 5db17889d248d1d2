"""Tells a reply from an error by how the response opens. The twin of the TypeScript client's opening.ts."""

import re

from ullage_protocol.routes import ERROR_LINE, QUIET_LINES

_QUIET = re.compile("|".join(QUIET_LINES).encode())
_ERROR = re.compile(ERROR_LINE.encode())
_MAX_HELD_BYTES = 1 << 20
_SHORTEST_FRAME = 16


class Opening:
    """It is over at the first content, or at the end of an error's event."""

    def __init__(self) -> None:
        self._unread, self._held_bytes = bytearray(), 0
        self.is_over = self.has_error = False

    def add(self, chunk: bytes | None) -> None:
        """None marks the end."""
        if self.is_over:
            return
        self._unread += b"\n" if chunk is None else chunk
        self._held_bytes += len(chunk or b"")
        while not self.is_over and (line := self._next_line()) is not None:
            if self.has_error:
                self.is_over = not line.strip()
            elif not _QUIET.search(line):
                self.has_error = _ERROR.search(line) is not None
                self.is_over = not self.has_error
        self.is_over = self.is_over or chunk is None or self._held_bytes >= _MAX_HELD_BYTES

    def _next_line(self) -> bytes | None:
        # One of AWS's frames begins with its length, in four bytes of which the first is zero.
        is_frame = self._unread.startswith(b"\0")
        length = max(int.from_bytes(self._unread[:4]), _SHORTEST_FRAME) if is_frame else self._unread.find(b"\n") + 1
        if not 0 < length <= len(self._unread):
            return None
        line = bytes(self._unread[:length])
        del self._unread[:length]
        return line
