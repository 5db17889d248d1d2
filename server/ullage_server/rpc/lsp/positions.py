"""Between offsets in code points, and LSP positions in the client's own units."""

from bisect import bisect_right

from lsprotocol import types

from ullage_server.engine.documents.outline import LINE_END

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Positions:
    def __init__(self, text: str, encoding: str) -> None:
        self._text = text
        self._codec, self._unit = _CODECS[encoding]
        ends = list(LINE_END.finditer(text))
        self._starts = [0, *(end.end() for end in ends)]
        self._ends = [*(end.start() for end in ends), len(text)]

    def position(self, offset: int) -> types.Position:
        line = bisect_right(self._starts, offset) - 1
        before = self._text[self._starts[line] : offset]
        return types.Position(line, len(before.encode(self._codec, "surrogatepass")) // self._unit)

    def range(self, start: int, end: int | None = None) -> types.Range:
        """Without `end`, to the end of the line."""
        end = max(start, self._ends[bisect_right(self._starts, start) - 1]) if end is None else end
        return types.Range(self.position(start), self.position(end))

    def offset(self, position: types.Position) -> int:
        if position.line >= len(self._starts):
            return len(self._text)
        start = self._starts[position.line]
        line = self._text[start : self._ends[position.line]].encode(self._codec, "replace")
        return start + len(line[: position.character * self._unit].decode(self._codec, "ignore"))

    def edit_to(self, new: str) -> types.TextEdit:
        """One edit over the lines that differ, so that the cursor and marks elsewhere stay."""
        old, starts = self._text, self._starts
        first = 0
        while first + 1 < len(starts) and new.startswith(old[starts[first] : starts[first + 1]], starts[first]):
            first += 1
        start, end = starts[first], len(old)
        for line_start in reversed(starts[first + 1 :]):
            at = len(new) - len(old) + line_start
            if at < start or not new.startswith(old[line_start:end], at):
                break
            end = line_start
        return types.TextEdit(self.range(start, end), new[start : len(new) - len(old) + end])
