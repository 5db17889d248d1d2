"""Keeps each file as the agent last saw it: reads replace what they cover, and edits are replayed."""

import posixpath
import re
from collections.abc import Iterator

from ullage_protocol.base import JsonObject
from ullage_server.engine.compaction.digest.model import Memory, Passage, Source
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.loose_json import as_count, as_objects, as_text

_NUMBER = re.compile(r"^ *(\d+)(?:→|\t|\| |: )", re.MULTILINE)
_HOSTS_NOTE = re.compile(r"<system-reminder>.*?</system-reminder>|\A.{0,400}?^Output:\n", re.DOTALL | re.MULTILINE)
_RANGE_KEYS = ("offset", "limit", "start_line", "end_line", "view_range", "startLine")
_OLD_KEYS = ("old_string", "oldText", "old_str", "oldString")
_NEW_KEYS = ("new_string", "newText", "new_str", "newString")
_WHOLE_KEYS = ("content", "file_text")
_WRITES_WHAT_IT_NAMES = re.compile(
    r"\b(?:sed|perl)\b[^|;&]* -\w*i|(?<![\d&])>|\b(?:mv|cp|rm|tee|patch|python3?|node)\b"
)
_CHANGES_THE_TREE = re.compile(
    r"\bgit (?:checkout|switch|reset --hard|stash|restore|pull|merge|rebase|apply|revert|cherry-pick)\b"
    r"(?! -[bc] | list| show|-)"
)
_FORMATTER = re.compile(
    r"(?:--(?:fix|write)\b|(?:^|[ /])(?:gofmt|fmt|rustfmt|black|clang-format|isort)\b(?!\.)|"
    r"\b(?:ruff|run|make|yarn|pnpm) format\b)(?![^|;&]*(?:--check|--diff| -l\b))([^|;&]*)"
)
_FILE_NAME = re.compile(r"\w\.[a-z]{1,5}\b")
_MOST_CHARACTERS = 120_000  # of one file
_MOST_TOUCHED_LINES = 400
_SHORT_READ = 80  # lines; a read of so few shows what the agent is looking for


def note_read(source: Source, text: str, arguments: JsonObject, command: str, step: int) -> None:
    text = _HOSTS_NOTE.sub("", text[:_MOST_CHARACTERS]).strip("\n")
    first = _NUMBER.search(text[:300])
    ranged = re.search(r"sed -n \D?(\d+),|head|tail", command)
    if first:
        passage = Passage(_NUMBER.sub("", text[first.start() :]), int(first[1]))
    else:
        offset = as_count(arguments.get("offset")) or (int(ranged[1]) if ranged and ranged[1] else 0)
        passage = Passage(text, offset or (0 if ranged else 1))
    if not ranged and not any(arguments.get(key) for key in _RANGE_KEYS) and marks.CUT_OPENING not in text:
        source.passages = [passage]
        return
    source.passages = [rest for old in source.passages for rest in _outside(old, passage)] + [passage]
    if passage.text.count("\n") < _SHORT_READ:
        _touch(source, passage.text, step)
    _bound(source)


def _outside(old: Passage, new: Passage) -> Iterator[Passage]:
    """The parts of `old` that `new` does not show again."""
    if (found := old.text.find(new.text)) >= 0:
        start = old.text.count("\n", 0, found)
    elif old.first_line and new.first_line:
        start = new.first_line - old.first_line
    else:
        yield from [] if old.text in new.text else [old]
        return
    lines, end = old.text.split("\n"), max(0, start + new.text.count("\n") + 1)
    if start > 0:
        yield Passage("\n".join(lines[:start]), old.first_line)
    if end < len(lines):
        yield Passage("\n".join(lines[end:]), old.first_line and old.first_line + end)


def note_change(source: Source, arguments: JsonObject, hunks: list[tuple[str, str]], step: int) -> None:
    for edit in as_objects(arguments.get("edits")) or [arguments]:
        old, new = (
            next((edit[key] for key in keys if isinstance(edit.get(key), str)), None) for keys in (_OLD_KEYS, _NEW_KEYS)
        )
        hunks += [] if old is None or new is None else [(old, new)]
    whole = next(filter(None, (as_text(arguments.get(key)) for key in _WHOLE_KEYS)), "")
    if not hunks:  # all of it was written, or it was changed in a way that cannot be replayed
        source.passages = [Passage(whole[:_MOST_CHARACTERS], 1)] if whole else []
    count = -1 if arguments.get("replace_all") or arguments.get("replaceAll") else 1
    for old, new in hunks:
        holders = [passage for passage in source.passages if old and old in passage.text]
        for passage in holders:
            passage.text = passage.text.replace(old, new, count)
        if not holders:
            # A passage that has some of the old lines is out of date.
            lines = [line for line in map(str.strip, old.split("\n")) if len(line) > 20 and line not in new]
            source.passages = [each for each in source.passages if not _overlaps(each, lines)] + [Passage(new)]
        _touch(source, new, step)
    _bound(source)


def note_snippet(source: Source, result: str, step: int) -> None:
    """Some edit tools answer with the numbered lines around the change."""
    if _NUMBER.search(result[:300]):
        note_read(source, result, {"limit": 1}, "", step)


def _overlaps(passage: Passage, lines: list[str]) -> bool:
    return bool(lines) and 2 * len([line for line in lines if line in passage.text]) >= len(lines)


def hunks_of(patch: str, path: str) -> list[tuple[str, str]]:
    """The old and the new text of each hunk that Codex's kind of patch has for a file."""
    own = patch.partition(f" File: {path}\n")[2].partition("\n*** ")[0]
    hunks = (hunk.strip("\n").split("\n") for hunk in re.split(r"^@@.*$", own, flags=re.MULTILINE) if hunk.strip())
    return [
        (
            "\n".join(line[1:] for line in lines if line[:1] != "+"),
            "\n".join(line[1:] for line in lines if line[:1] != "-"),
        )
        for lines in hunks
    ]


def forget_what_it_may_have_written(memory: Memory, command: str) -> None:
    command = command.replace(">/dev/null", "").replace("> /dev/null", "")
    formats = [found[1] for found in _FORMATTER.finditer(command)]
    writes_anything = _CHANGES_THE_TREE.search(command) or any(
        "*" in each or not _FILE_NAME.search(each) for each in formats
    )
    if writes_anything or formats or _WRITES_WHAT_IT_NAMES.search(command):
        for path, source in memory.sources.items():
            if source.is_file and (writes_anything or posixpath.basename(path) in command):
                source.passages = []


def _touch(source: Source, text: str, step: int) -> None:
    for line in map(str.strip, text.split("\n")[:_MOST_TOUCHED_LINES]):
        if len(line) > 12:  # a brace could be anywhere
            source.touched.pop(line, None)
            source.touched[line] = step


def _bound(source: Source) -> None:
    if len(source.touched) > _MOST_TOUCHED_LINES:
        source.touched = dict(list(source.touched.items())[-_MOST_TOUCHED_LINES:])
    while sum(len(passage.text) for passage in source.passages) > _MOST_CHARACTERS:
        del source.passages[0]
