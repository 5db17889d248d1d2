"""A bounded copy of a response's body."""

# Usage is in the first event or the last. The opening events may each repeat the tools, and the last the whole reply.
_HEAD_BYTES = _TAIL_BYTES = 1 << 20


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
