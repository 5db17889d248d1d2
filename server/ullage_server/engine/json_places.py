"""Where each value of a JSON document, or of a file of JSON lines, stands in its text."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from ullage_protocol import jsontext

Path = tuple[str | int, ...]

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\],]|[^\s{}\[\],:"]++')
_OPENS_JSON = re.compile(r'[\s\ufeff]*+(?=[{\["])')


class Token(NamedTuple):
    start: int
    end: int
    path: Path
    is_key: bool


class JsonText:
    """One value, and where it is in a larger text."""

    def __init__(self, text: str, start: int, end: int, value: Any) -> None:
        self.text, self.start, self.end, self.value = text, start, end, value

    @cached_property
    def tokens(self) -> list[Token]:
        """Every key and scalar, and the opening bracket of every object and array."""
        found, expects_key = [], False
        path: list[str | int] = []
        for match in _TOKEN.finditer(self.text, self.start, self.end):
            first = self.text[match.start()]
            if first in "}]":
                path.pop()
                expects_key = False
            elif first == ",":
                expects_key = isinstance(path[-1], str)
                path[-1] = path[-1] if isinstance(path[-1], str) else path[-1] + 1
            else:
                if expects_key:
                    path[-1] = json.loads(match[0])
                found.append(Token(match.start(), match.end(), tuple(path), expects_key))
                expects_key = first == "{"
                if first in "{[":
                    path.append("" if first == "{" else 0)
        return found

    def path_at(self, offset: int) -> Path:
        """Blank space belongs to what follows it, and a closing bracket or a comma to what came before."""
        found = _TOKEN.search(self.text, offset, self.end) if self.text[offset : offset + 1].isspace() else None
        index = bisect_right(self.tokens, found.start() if found else offset, key=lambda token: token.start)
        return self.tokens[index - 1].path if index else ()

    def tokens_in(self, start: int, end: int) -> Iterator[Token]:
        """The keys and scalars that the span touches."""
        tokens = self.tokens
        for index in range(bisect_right(tokens, start, key=lambda token: token.end), len(tokens)):
            if tokens[index].start >= end:
                return
            if self.text[tokens[index].start] not in "{[":
                yield tokens[index]


def _parsed(text: str, start: int, end: int) -> JsonText | None:
    opening = _OPENS_JSON.match(text, start, end)
    try:
        return JsonText(text, opening.end(), end, jsontext.loads(text[opening.end() : end])) if opening else None
    except jsontext.InvalidJson:
        return None


class JsonPlaces:
    """Lines are parsed only when they are asked about."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.whole = _parsed(text, 0, len(text))
        self._lines: dict[int, JsonText | None] = {}

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    @property
    def is_json(self) -> bool:
        return self.at(0) is not None

    def line_of(self, offset: int) -> int:
        """Counted from 0."""
        return bisect_right(self.line_starts, offset) - 1

    def at(self, offset: int) -> JsonText | None:
        if self.whole:
            return self.whole
        line = self.line_of(offset)
        if line not in self._lines:
            start, end = [*self.line_starts[line : line + 2], len(self.text)][:2]
            self._lines[line] = _parsed(self.text, start, end)
        return self._lines[line]


def path_text(path: Path) -> str:
    """Only plain keys are named, since any other could be a user's secret."""
    is_plain = re.compile(r"[A-Za-z_]{1,30}").fullmatch
    return "$" + "".join(
        f"[{step}]" if isinstance(step, int) else f".{step if is_plain(step) else '*'}" for step in path
    )
