"""What a guard finds, and views of a text that keep track of where things were."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple


class Span(NamedTuple):
    rule: str
    start: int  # in code points
    end: int


Scan = Callable[[str], Iterable[Span]]

_PAIR = r"u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
JSON_ESCAPE = re.compile(rf'\\({_PAIR}|u[0-9a-fA-F]{{4}}|["\\/bfnrt])')
# Also JSON inside a JSON string, to three levels, and string literals in source code.
ANY_ESCAPE = re.compile(r"""\\\\{0,6}+(u[0-9a-fA-F]{4}|["'/nrt])""")
SURROGATE = re.compile("[\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[\d;:]{0,60}[mK]")
# The base64 of a PNG, JPEG, GIF, WebP or PDF file.
_MEDIA = re.compile(r"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR|JVBERi0)(?:[A-Za-z0-9+/]|\\/){200,}+")
_SINGLE = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def _character(escape: re.Match[str]) -> str:
    return _SINGLE.get(escape[1], escape[1]) if len(escape[1]) == 1 else str(json.loads(f'"\\{escape[1]}"'))


class Unescaped:
    """A text with each escape replaced by its one character."""

    def __init__(self, original: str, escape: re.Pattern[str]) -> None:
        self._original, self._escape = original, escape
        self.text = escape.sub(_character, original) if "\\" in original else original

    @cached_property
    def _shifts(self) -> tuple[list[int], list[int]]:
        """The offset just past each replaced character, and how much longer the original is up to there."""
        ends, shifts = [0], [0]
        for found in self._escape.finditer(self._original):
            shifts.append(shifts[-1] + found.end() - found.start() - 1)
            ends.append(found.end() - shifts[-1])
        return ends, shifts

    def in_original(self, span: Span) -> Span:
        if len(self.text) == len(self._original):
            return span
        ends, shifts = self._shifts
        start, end = (offset + shifts[bisect_right(ends, offset) - 1] for offset in (span.start, span.end))
        return Span(span.rule, start, end)

    def in_view(self, span: Span) -> Span:
        """An escape that the span only partly covers is taken in whole."""

        def origin(offset: int) -> int:
            return self.in_original(Span("", offset, offset)).start

        offsets = range(len(self.text) + 1)
        return Span(
            span.rule, bisect_right(offsets, span.start, key=origin) - 1, bisect_left(offsets, span.end, key=origin)
        )


def seeing_through_escapes(scan: Scan) -> Scan:
    def through(text: str) -> Iterator[Span]:
        view = Unescaped(text, ANY_ESCAPE)
        return map(view.in_original, scan(view.text))

    return through


def seeing_through_colour(scan: Scan) -> Scan:
    """A colour code ends in a letter, which would join the next word, and grep puts them inside words."""

    def through(text: str) -> Iterator[Span]:
        places, shifts = [0], [0]
        for found in _COLOUR.finditer(text):
            places.append(found.start() - shifts[-1])
            shifts.append(shifts[-1] + len(found[0]))
        for rule, start, end in scan(_COLOUR.sub("", text) if shifts[-1] else text):
            yield Span(
                rule, start + shifts[bisect_right(places, start) - 1], end + shifts[bisect_left(places, end) - 1]
            )

    return through


def outside_media(text: str, spans: Iterable[Span]) -> list[Span]:
    """Megabytes of base64 match rules by chance, and a redaction there would spoil the file."""
    media = [(-1, -1), *(found.span() for found in _MEDIA.finditer(text))]
    return [span for span in spans if span.end > media[bisect_left(media, (span.start,)) - 1][1]]


def without_overlaps(spans: Iterable[Span]) -> list[Span]:
    """Overlapping spans become one, under the rule of the one that was found first."""
    merged: list[tuple[int, Span]] = []
    for order, span in sorted(enumerate(spans), key=lambda each: each[1].start):
        if merged and span.start < merged[-1][1].end:
            first, last = merged[-1]
            merged[-1] = (
                min(first, order),
                Span((last if first < order else span).rule, last.start, max(last.end, span.end)),
            )
        else:
            merged.append((order, span))
    return [span for _, span in merged]
