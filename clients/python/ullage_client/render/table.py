"""Aligned columns that give way in a set order as the width shrinks, so that the figures stay."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ullage_client.render.layout import DIM, PLAIN, Line
from ullage_client.render.text import cells

_GAP = "  "
# Optional columns are dropped rather than squeeze a name below this.
_READABLE_CELLS = 16

Shorten = Callable[[str, int], str]


class Column(NamedTuple):
    values: Sequence[str]
    right: bool = False
    style: str = PLAIN
    pad_to: int = 0
    optional: bool = False
    # One way to shorten for the whole column, or one for each row.
    shorten: Shorten | Sequence[Shorten] | None = None

    def natural_width(self) -> int:
        return max(map(cells, self.values), default=0)

    def least_width(self) -> int:
        return min(self.natural_width(), _READABLE_CELLS) if self.shorten else self.natural_width()

    def cell(self, row: int, width: int) -> str:
        value = self.values[row]
        if self.shorten:
            value = (self.shorten if callable(self.shorten) else self.shorten[row])(value, width)
        padding = " " * (width - cells(value))
        return padding + value if self.right else value + padding


def figures(values: Sequence[str], pad_to: int = 6) -> Column:
    return Column(values, right=True, pad_to=pad_to)


def asides(values: Sequence[str], pad_to: int = 0) -> Column:
    """Figures that a narrow terminal can do without."""
    return Column(values, right=True, style=DIM, pad_to=pad_to, optional=True)


def table(columns: Sequence[Column], width: int, indent: int = 2) -> list[Line]:
    """Each line starts with one span of indentation. Empty columns take no room."""
    row_count = len(columns[0].values)
    kept = [column for column in columns if any(column.values)]

    def excess(widths: list[int]) -> int:
        return indent + sum(widths) + len(_GAP) * (len(widths) - 1) - width

    while excess([column.least_width() for column in kept]) > 0 and any(column.optional for column in kept):
        del kept[max(index for index, column in enumerate(kept) if column.optional)]
    widths = [max(column.natural_width(), column.pad_to) for column in kept]
    for floor_of in (Column.natural_width, Column.least_width, lambda column: 1 if column.shorten else width):
        for index, column in reversed(list(enumerate(kept))):
            widths[index] -= max(0, min(excess(widths), widths[index] - floor_of(column)))

    lines = []
    for row in range(row_count):
        line = [(column.cell(row, size) + _GAP, column.style) for column, size in zip(kept, widths, strict=True)]
        while line and line[-1][0].isspace():
            line.pop()
        lines.append([(" " * indent, PLAIN), *line[:-1], *((text.rstrip(), style) for text, style in line[-1:])])
    return lines
