"""Cuts a text by what it is. A log keeps its errors, JSON stays JSON, and a diff keeps whole hunks."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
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
ID_KEY = re.compile(r"(?:^|_)(?:ids?|number|code|key|ref|reference|url|sha|uuid)$|[a-z](?:Ids?|ID|Number|Code|Url)$")
_ID = re.compile(r"#\d+|https?://\S+|(?=\S*\d)(?=\S*[A-Za-z])[\w./@-]{4,}|\d{4,}")
_CODE = re.compile(r"[A-Z]{5,10}")
_SHORT_STRING, _FEW_ITEMS, _MOST_ITEMS = 60, 4, 200
_MORE = "[…]"
_AFTER_FIRST_SENTENCE = re.compile(r"(?<=\w\w)([.!?](?= )|[。！？]).{20,}")
_UNFINISHED_WORD = re.compile(r"\s\S{0,20}\Z")

_Path = tuple[str | int, ...]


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
        self._json = parsed(self._text)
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

    def length_of_its_ids(self) -> int:
        """The characters to which JSON can be cut without losing an id. 0 for any other text."""
        ids = [path for rank, _, path in _leaves(self._json, ()) if not rank] if self._json else []
        return len(compact(self._only(self._json, (), _prefixes(ids)))) if ids else 0

    def _notice(self, what: str) -> str:
        return marks.cut(what, self._handle)

    def _as_json(self, characters: int) -> str:
        """Long strings are cut first, and then long lists. If that is not enough, the ids and figures stay."""
        if len(text := compact(self._json)) <= characters:
            return text
        ways: tuple[tuple[int, Callable[[int], Any]], ...] = (
            (_SHORT_STRING, lambda size: self._thinned(self._json, size, len(text))),
            (_FEW_ITEMS, lambda size: self._thinned(self._json, _SHORT_STRING, size)),
            (1, lambda size: self._only(self._json, (), _prefixes(leaves[:size]))),
        )
        leaves = [path for *_, path in sorted(_leaves(self._json, ()), key=lambda leaf: leaf[:2])[: characters // 4]]
        for least, shortened in ways:
            # An item takes several characters. One look at the smallest saves a search through a large value.
            sizes = range(least, max(characters if least == _SHORT_STRING else characters // 4, least + 1))
            can_fit = len(compact(shortened(least))) <= characters
            fitting = can_fit and bisect_right(sizes, characters, key=lambda size: len(compact(shortened(size))))
            if fitting:
                break
        return compact(shortened(sizes[max(0, fitting - 1)]))

    def _thinned(self, value: Any, longest: int, items: int) -> Any:
        if isinstance(value, str) and len(value) > longest + _NOTICE_CHARACTERS:
            return head_and_tail(value, longest, self._handle)
        if isinstance(value, dict):
            return {key: self._thinned(item, longest, items) for key, item in value.items()}
        if isinstance(value, list) and len(value) > items + 1:
            head, tail = value[: items - items // 4], value[len(value) - items // 4 :]
            value = [*head, self._notice(f"{len(value) - items:,} items"), *tail]
        return [self._thinned(each, longest, items) for each in value] if isinstance(value, list) else value

    def _only(self, value: Any, path: _Path, kept: set[_Path]) -> Any:
        """A list says how many items it has lost, and the whole says that it has lost keys."""
        if isinstance(value, dict):
            own = {key: self._only(item, (*path, key), kept) for key, item in value.items() if (*path, key) in kept}
            return own if path else own | {"…": self._notice("other keys")}
        if isinstance(value, list):
            items = [self._only(item, (*path, n), kept) for n, item in enumerate(value) if (*path, n) in kept]
            lost = len(value) - len(items)
            return [*items, self._notice(f"{lost:,} items")] if lost else items
        return self._thinned(value, _SHORT_STRING, 0)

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


def _leaves(value: Any, path: _Path) -> Iterator[tuple[int, int, _Path]]:
    """Each plain value's rank, its position in the lists that hold it, and its path."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[:_MOST_ITEMS]):
            yield from _leaves(item, (*path, key))
        return
    name = next((key for key in reversed(path) if isinstance(key, str)), "")
    is_id = ID_KEY.search(name) or (isinstance(value, str) and (is_an_id(value) or _CODE.fullmatch(value)))
    is_brief = not isinstance(value, str) or len(value) <= _SHORT_STRING
    is_key_fact = len(path) == 1 and (name in ("status", "state") or not isinstance(value, str))
    rank = 3 if not is_brief else 0 if is_id or is_key_fact else 1 if len(path) == 1 else 2
    yield rank, sum(key for key in path if isinstance(key, int)), path


def _prefixes(paths: list[_Path]) -> set[_Path]:
    return {path[: n + 1] for path in paths for n in range(len(path))}


def is_an_id(word: str) -> bool:
    return bool(_ID.fullmatch(word))


def outline(prose: str, characters: int) -> str:
    """Picking sentences would damage a list, so this keeps each line's first sentence, and then the two ends."""
    if len(prose) <= characters:
        return prose
    lines = [line for line in prose.split("\n") if line.strip()]
    if len(lines) > 2:
        lines = [_AFTER_FIRST_SENTENCE.sub(rf"\1 {_MORE}", line) for line in lines]
    if len(text := "\n".join(lines)) <= characters:
        return text
    head, tail = text[: characters * 2 // 3], text[len(text) - characters // 3 :]
    return f"{_UNFINISHED_WORD.sub('', head)} {_MORE} {tail.partition(' ')[2] or tail}".strip()


def parsed(text: str) -> Any:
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
