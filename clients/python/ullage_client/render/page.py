"""What each section of a report is drawn from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ullage_client.render.layout import DIM, Line, heading
from ullage_client.render.table import Column, table
from ullage_client.render.text import cut, relative_path

T = TypeVar("T")
Row = Mapping[str, Any]
FULL_HINT = "run with --full"


class Page(NamedTuple):
    report: Mapping[str, Any]
    width: int
    full: bool
    hint: str = FULL_HINT  # how to see the rest

    def preview(self, items: Sequence[T], limit: int) -> tuple[Sequence[T], list[Line]]:
        """The items to show, and a line that stands for the rest."""
        if self.full or len(items) <= limit:
            return items, []
        more = f"  … and {len(items) - limit} more"
        hint = f" — {self.hint}"
        return items[:limit], [[(more + hint if len(more + hint) <= self.width else more, DIM)]]

    def section(self, title: str, details: Iterable[str], columns: Sequence[Column]) -> list[Line]:
        """A table under its heading, or nothing if it has no rows."""
        rows = table(columns, self.width)
        return heading(title, details, self.width) + rows if rows else []

    def excerpt(self, text: str, limit: int) -> str:
        """In a preview, the first `limit` cells and an ellipsis."""
        return text if self.full or cut(text, limit) == text else cut(text + "…", limit + 1)

    def path(self, path: str) -> str:
        return relative_path(path, self.report["source"]["cwd"])


def largest_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: -row["tokens"])


def total(rows: Iterable[Row]) -> int:
    return sum(row["tokens"] for row in rows)
