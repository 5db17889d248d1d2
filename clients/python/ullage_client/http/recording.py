"""A bounded copy of a response's body, and how much of it to hold back."""

import re

# How long a stream's opening may be held back, in case an overflow follows it.
HOLD_SECONDS = 0.3
_OPENING_EVENTS = 5
# Usage is in the first event or the last. The opening events may each repeat the tools, and the last the whole reply.
_HEAD_BYTES = _TAIL_BYTES = 1 << 20
# In server-sent events, and in AWS's binary frames.
_EVENT = re.compile(rb"\n\r?\n|:event-type")
_ERROR = re.compile(rb'event: ?error|"error": ?\{|:exception-type')
_LONGEST_MATCH = len(":exception-type")


class Recording:
    """Keeps the head and the tail."""

    def __init__(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._has_gap = False
        self._scanned_bytes, self._events, self._has_error = 0, 0, False
        self.is_whole = False

    def add(self, chunk: bytes | None) -> None:
        """None marks the end."""
        if chunk is None:
            self.is_whole = True
            return
        room = _HEAD_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if len(self._tail) > _TAIL_BYTES:
            del self._tail[:-_TAIL_BYTES]
            self._has_gap = True

    def text(self) -> str:
        gap = b"\n\n" if self._has_gap else b""
        return (self._head + gap + self._tail).decode(errors="replace")

    def may_hold_error(self) -> bool:
        """Only a hint that the daemon should be asked before the caller sees anything."""
        self._scan()
        return self._has_error

    def is_opening(self) -> bool:
        """Whether it is too early to tell a reply from an error."""
        if self.is_whole or self._tail:
            return False
        if self.may_hold_error():
            return not self._head.endswith((b"\n\n", b"\r\n\r\n"))
        return self._events < _OPENING_EVENTS

    def _scan(self) -> None:
        """Reads only what is new in the head, with enough before it for a match that spans two chunks."""
        start = max(0, self._scanned_bytes - _LONGEST_MATCH)
        self._events += sum(event.end() > self._scanned_bytes for event in _EVENT.finditer(self._head, start))
        self._has_error = self._has_error or _ERROR.search(self._head, start) is not None
        self._scanned_bytes = len(self._head)
