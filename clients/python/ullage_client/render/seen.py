"""What the model sees, and what has gone."""

from collections import Counter
from collections.abc import Sequence

from ullage_client.render.figures import tokens
from ullage_client.render.layout import BOLD, DIM, GREEN, RED, YELLOW, Line, heading, paint, wrap
from ullage_client.render.page import Page, Row, total
from ullage_client.render.snapshot import gauge
from ullage_client.render.table import Column, asides, table
from ullage_client.render.text import DEFAULT_WIDTH, clean, clean_json, cut, cut_path

_PREVIEW_ROWS = 8
_STYLES = {"whole": GREEN, "shortened": YELLOW, "removed": RED}


def render_seen(seen: Row, *, width: int = DEFAULT_WIDTH, full: bool = False, colour: bool = False) -> str:
    """The result of `context/seen` as text, without a final newline."""
    page = Page(clean_json(dict(seen)), width, full)
    pieces, snapshot = page.report, page.report["snapshot"]
    frame = {"source": "host", "label": "The system prompt and tools", "tokens": seen["frameTokens"], "fate": "whole"}
    warnings = snapshot["underUllage"]["warnings"]
    sections = [
        [gauge(snapshot), *(line for each in warnings for line in wrap(each["message"], width, YELLOW, "! "))],
        _section(page._replace(full=True), "Instructions in force", [frame, *pieces["instructions"]]),
        _section(page, "What you said", [each for each in pieces["said"] if each["source"] == "user"]),
        _section(page, "Replies and reports", [each for each in pieces["said"] if each["source"] != "user"]),
        _section(page, "Results still sent", [each for each in pieces["results"] if each["fate"] != "removed"]),
        _section(page, "Results removed", [each for each in pieces["results"] if each["fate"] == "removed"]),
        _added(page, seen["added"]),
    ]
    return paint([line for section in sections if section for line in ([], *section)][1:], width, colour)


def _section(page: Page, title: str, pieces: Sequence[Row]) -> list[Line]:
    """A preview has the latest, but first those that the model no longer has in full."""
    if not pieces:
        return []
    order = sorted(range(len(pieces)), key=lambda n: (pieces[n]["fate"] == "whole", -n))
    chosen, more = page.preview(order, _PREVIEW_ROWS)
    shown, fates = [pieces[n] for n in sorted(chosen)], Counter(each["fate"] for each in pieces)
    labels = [each["label"] for each in shown]
    columns = [
        Column([each["fate"] for each in shown], pad_to=9),
        asides([tokens(each["tokens"]) for each in shown], pad_to=6),
        Column([each["source"] for each in shown], style=DIM, optional=True),
        Column(labels, shorten=[cut if " " in label else cut_path for label in labels]),
    ]
    rows = [
        [indent, (fate[0], _STYLES[each["fate"]]), *rest]
        for each, (indent, fate, *rest) in zip(shown, table(columns, page.width), strict=True)
    ]
    details = [*(f"{fates[fate]:,} {fate}" for fate in _STYLES if fates[fate]), f"{tokens(total(pieces))} tokens"]
    return [*heading(title, details, page.width), *rows, *more]


def _added(page: Page, texts: Sequence[str]) -> list[Line]:
    rows, more = page.preview([clean(row) for text in texts for row in text.splitlines() if row.strip()], _PREVIEW_ROWS)
    lines = [line for row in rows for line in wrap(row, page.width, DIM, prefix="  ")]
    return [[("Sent in place of what has gone", BOLD)], *lines, *more] if lines else []
