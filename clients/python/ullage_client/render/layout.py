"""Styled lines: wrapping them, and fitting them to a width."""

from collections.abc import Iterable

from ullage_client.render.text import cells, head

# SGR codes. The terminal's own sixteen colours suit its background, light or dark.
PLAIN, BOLD, DIM = "", "1", "2"
RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN = "31", "32", "33", "34", "35", "36"
GREY, BRIGHT_BLUE = "90", "94"

Span = tuple[str, str]  # text, style
Line = list[Span]


def line_cells(line: Line) -> int:
    return cells("".join(text for text, _ in line))


def paint(lines: Iterable[Line], width: int, colour: bool) -> str:
    """Every line leaves through here, so none is wider than `width`."""
    return "\n".join(
        "".join(f"\x1b[{style}m{text}\x1b[0m" if colour and style and text else text for text, style in line).rstrip()
        for line in (_fit(line, width) for line in lines)
    )


def _fit(line: Line, width: int) -> Line:
    if line_cells(line) <= width:
        return line
    ellipsis = "..." if width > 3 else ""
    remaining = len(head("".join(text for text, _ in line), width - len(ellipsis)))
    fitted = []
    for text, style in line:
        fitted.append((text[:remaining], style))
        remaining = max(0, remaining - len(text))
    return [*fitted, (ellipsis, DIM)]


def flow(items: Iterable[Line], separator: str, width: int, indent: str = "") -> list[Line]:
    """Joins items, breaking lines only between them."""
    lines: list[Line] = []
    for item in items:
        if lines and line_cells(joined := [*lines[-1], (separator, DIM), *item]) <= width:
            lines[-1] = joined
        else:
            lines.append([(indent, PLAIN), *item])
    return lines


def wrap(text: str, width: int, style: str = PLAIN, prefix: str = "") -> list[Line]:
    """Breaks at spaces, or within a word that is wider than a line. Later lines are indented under the first."""
    room = max(width - cells(prefix), 1)
    rows: list[str] = []
    for word in text.split():
        if rows and cells(f"{rows[-1]} {word}") <= room:
            rows[-1] += f" {word}"
            continue
        while word:
            rows.append(head(word[: 8 * room], room) or word[0])
            word = word[len(rows[-1]) :]
    return [[(" " * cells(prefix) if index else prefix, DIM), (row, style)] for index, row in enumerate(rows)]


def heading(title: str, details: Iterable[str], width: int) -> list[Line]:
    """A title with its details beside it, or below it when they do not fit."""
    details = list(details)
    line = [(title, BOLD), ("  " + " · ".join(details) if details else "", DIM)]
    if line_cells(line) <= width:
        return [line]
    return [[(title, BOLD)], *flow(([(detail, DIM)] for detail in details), " · ", width, indent="  ")]
