"""A bounded copy of a response's body, and how much of it to hold back."""

import re

# How long a stream's opening may be held back, in case an overflow follows it.
HOLD_SECONDS = 0.3
_OPENING_EVENTS = 5
# Usage is in the first event or the last, and the last may repeat the whole reply.
_HEAD_BYTES, _TAIL_BYTES = 1 << 18, 1 << 20
# In server-sent events, and in AWS's binary frames.
_EVENT = re.compile(rb"\n\r?\n|:event-type")
_ERROR = re.compile(rb'event: ?error|"error": ?\{|:exception-type')


class Recording:
    """Keeps the head and the tail."""

    def __init__(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._has_gap = False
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
        return _ERROR.search(self._head) is not None

    def is_opening(self) -> bool:
        """Whether it is too early to tell a reply from an error."""
        if self.is_whole or self._tail:
            return False
        if self.may_hold_error():
            return not self._head.endswith((b"\n\n", b"\r\n\r\n"))
        return len(_EVENT.findall(self._head)) < _OPENING_EVENTS
