"""Cuts a text by what it is. A log keeps its errors, JSON stays JSON, and a diff keeps whole hunks."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from ullage_protocol import jsontext
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.loose_json import compact

_COLOUR = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,500}(?:\x07|\x1b\\))")
_PROGRESS = re.compile(r"[█▉▊▋▌▍▎▏━░▒▓]{5}|\[[=#>. -]{10,}\] *\(?\d|\d% *[|\[][=#>. -]{5}")
_ERROR_LINE = re.compile(
    r"\b(?:ERROR|FAIL|FAILED|FAILURE|FATAL|Traceback|panicked|Segmentation fault)\b|"
    r"\b\w*(?:Error|Exception)(?::| \[|$)|"
    r"\b(?:[Ee]rror(?: \w*\d+|\[\w+\])?|[Ff]atal|panic|[Ff]ailed):|"
    r"\b[1-9]\d* (?:failed|failing|errors)\b|^E  |[✗✖✘]|ERR!|"
    r"^not ok|[Ee]xit(?:ed with)? (?:code|status):? [1-9]|"
    r"command not found|No such file|Permission denied"
)
_HUNK = re.compile(r"^@@ ", re.MULTILINE)
_DIFF_PIECE = re.compile(r"^(?=@@ |diff --git |--- .*\n\+\+\+ )", re.MULTILINE)
_LONGEST_LINE = 400
_NOTICE_CHARACTERS = 40


def without_decoration(text: str) -> str:
    """Without colour codes, and with only the last state of each progress bar."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    if _PROGRESS.search(text):
        runs = groupby(text.split("\n"), lambda line: bool(_PROGRESS.search(line)) and "%" in line)
        text = "\n".join(line for is_bar, lines in runs for line in (list(lines)[-1:] if is_bar else lines))
    return text


def error_lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if _ERROR_LINE.search(line[:_LONGEST_LINE])]


class Clipper:
    """One text, to be cut to any length. It is read once, because a fit tries several lengths."""

    def __init__(self, text: str, handle: str | None) -> None:
        self._handle, self._text = handle, without_decoration(text)
        self._decoration = len(text) - len(self._text)
        self._json = _parsed(self._text)
        self._lines = self._text.split("\n")
        self._errors: list[int] | None = None

    def to(self, characters: int) -> str:
        if len(self._text) <= characters:
            notice = self._notice(f"{self._decoration:,} characters of colours and progress bars")
            return f"{self._text}\n{notice}" if self._decoration > len(notice) and self._json is None else self._text
        cut = (
            self._as_json(characters)
            if self._json is not None
            else self._as_diff(characters) or self._as_log(characters)
        )
        return cut or head_and_tail(self._text, characters, self._handle)

    def _notice(self, what: str) -> str:
        return marks.cut(what, self._handle)

    def _as_json(self, characters: int) -> str:
        if len(text := compact(self._json)) <= characters:
            return text
        # The longest strings and lists go first. Keys go last, since they are the shape.
        low, high, best = 0, min(characters, len(text)), None
        while low <= high:
            size = (low + high) // 2
            text = compact(self._thinned(self._json, max(24, size), max(1, size // 60), 10**9, 99))
            low, high, best = (size + 1, high, text) if len(text) <= characters else (low, size - 1, best)
        for keys, depth in () if best else ((200, 99), (50, 99), (50, 4), (20, 3), (20, 2), (8, 2), (8, 1), (1, 1)):
            if len(text := compact(self._thinned(self._json, 24, 1, keys, depth))) <= characters:
                break
        return best or text

    def _thinned(self, value: Any, longest: int, items: int, keys: int, depth: int) -> Any:
        if isinstance(value, str) and len(value) > longest + _NOTICE_CHARACTERS:
            return head_and_tail(value, longest, self._handle)
        if not isinstance(value, dict | list) or not value:
            return value
        if depth == 0:
            return self._notice(f"{len(value):,} {'keys' if isinstance(value, dict) else 'items'}")
        if isinstance(value, dict):
            kept = {key: self._thinned(value[key], longest, items, keys, depth - 1) for key in list(value)[:keys]}
            return kept | ({"…": self._notice(f"{len(value) - keys:,} keys")} if len(value) > keys else {})
        if len(value) > items + 1:
            head, tail = value[: items - items // 4], value[len(value) - items // 4 :]
            value = [*head, self._notice(f"{len(value) - items:,} items"), *tail]
        return [self._thinned(each, longest, items, keys, depth - 1) for each in value]

    def _as_diff(self, characters: int) -> str | None:
        if not _HUNK.search(self._text):
            return None
        pieces = list(filter(None, _DIFF_PIECE.split(self._text)))
        kept: set[int] = set()
        # Every file's header first, so that the diff still says what changed. Then the hunks that fit, in order.
        for is_hunk, most in ((False, characters / 2), (True, characters)):
            for index, piece in enumerate(pieces):
                cost = len(piece) + (_NOTICE_CHARACTERS if index - 1 not in kept else 0)
                if piece.startswith("@@ ") == is_hunk and cost <= min(characters, most):
                    kept.add(index)
                    characters, most = characters - cost, most - cost
        if not any(pieces[index].startswith("@@ ") for index in kept):
            return None
        return self._joined([piece.rstrip("\n") for piece in pieces], kept)

    def _as_log(self, characters: int) -> str | None:
        lines = self._lines
        if self._errors is None:
            self._errors = [n for n, line in enumerate(lines) if _ERROR_LINE.search(line[:_LONGEST_LINE])]
        if not self._errors or len(lines) < 4 or max(len(lines[0]), len(lines[-1])) > characters / 3:
            return None
        kept: set[int] = set()

        def take(indexes: Iterable[int], most: float) -> None:
            nonlocal characters
            for index in (each for each in indexes if 0 <= each < len(lines) and each not in kept):
                is_alone = kept.isdisjoint((index - 1, index + 1))
                cost = min(len(lines[index]), _LONGEST_LINE) + 1 + (_NOTICE_CHARACTERS if is_alone else 0)
                if cost > min(most, characters):
                    return
                kept.add(index)
                characters, most = characters - cost, most - cost

        # A repeated error tells little, so each distinct one comes first. The first and the last matter most.
        distinct = list({re.sub(r"\d+", "", lines[n]): n for n in reversed(self._errors)}.values())[::-1]
        errors = list(dict.fromkeys([*_from_both_ends(distinct), *self._errors]))
        take((0, len(lines) - 1), characters)
        take(_from_both_ends(range(len(lines))), 0.12 * characters)
        take(errors, 0.85 * characters)
        take((n + step for step in (1, -1, 2, 3) for n in errors if n in kept), 0.5 * characters)
        take(_from_both_ends(range(len(lines))), characters)
        short = {n: head_and_tail(lines[n], _LONGEST_LINE, None).replace("\n", " ") for n in kept}
        return self._joined([short.get(n, line) for n, line in enumerate(lines)], kept)

    def _joined(self, pieces: list[str], kept: set[int]) -> str:
        written, handle = [], self._handle
        for is_kept, run in groupby(range(len(pieces)), kept.__contains__):
            own = [pieces[index] for index in run]
            if is_kept:
                written += own
            else:
                written.append(marks.cut(f"{sum(len(piece) + 1 for piece in own):,} characters", handle))
                handle = None  # once is enough
        return "\n".join(written)


def _from_both_ends(items: "list[int] | range") -> Iterable[int]:
    return (item for pair in zip(items, reversed(items), strict=True) for item in pair)


def _parsed(text: str) -> Any:
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return jsontext.loads(text)
    except jsontext.InvalidJson:
        return None


def head_and_tail(text: str, characters: int, handle: str | None) -> str:
    if len(text) <= characters:
        return text
    head, tail = text[: characters - characters // 2], text[len(text) - characters // 2 :]
    # At a line end if one is near, so that no half line misleads.
    if (end := head.rfind("\n")) > 0.8 * len(head):
        head = head[:end]
    if 0 <= (start := tail.find("\n")) < 0.2 * len(tail):
        tail = tail[start + 1 :]
    return f"{head}\n{marks.cut(f'{len(text) - len(head) - len(tail):,} characters', handle)}\n{tail}"
