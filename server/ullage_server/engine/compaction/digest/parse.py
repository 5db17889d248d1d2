"""Reads a digest back into a memory, for a history that ullage has not seen whole: a stateless fit, or an import."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from ullage_server.engine.compaction.digest import layout
from ullage_server.engine.compaction.digest.dialogue import add_to_dialogue
from ullage_server.engine.compaction.digest.model import (
    Command,
    Failure,
    Instructions,
    Memory,
    Passage,
    PlanItem,
    Said,
    Source,
    Speaker,
)

_SPEAKERS: dict[str, Speaker] = {layout.SPEAKERS[each]: each for each in ("user", "answer", "reply", "summary")}
_PATH = re.compile(r'"(?:[^"\\]|\\.)*"|[^,\s][^,]*')
_TICKED = re.compile(r"- \[(.{1,20}?)\] (.*)", re.DOTALL)
_PLACE = re.compile(r"(.*?)(?:, from line (\d{1,9}))?")


def read_digest(memory: Memory, at: int, digest: str) -> None:
    root = section = ""
    # What was said before the digest, and stayed, is newer than the dialogue in it.
    newer, memory.dialogue, remarks, memory.remarks = memory.dialogue, [], memory.remarks, []
    for line, quoted in _items(digest):
        heading, _, rest = line.partition(":")
        text = "\n".join(filter(None, [rest.strip(), *quoted]))
        if line.startswith("- "):
            _read_listed(memory, at, section, "\n".join([line, *quoted]))
            continue
        section = heading
        if line.startswith(layout.ROOT):
            root = line.removeprefix(layout.ROOT) + "/"
        elif heading == layout.TASK:
            memory.task = Said(at, "user", text)
        elif heading in _SPEAKERS:
            memory.dialogue.append(Said(at, _SPEAKERS[heading], text))
        elif line.startswith(f"{layout.INSTRUCTIONS}, "):
            memory.instructions[line[len(layout.INSTRUCTIONS) + 2 : -1]] = Instructions(at, "\n".join(quoted))
        elif heading in (layout.CHANGED, layout.READ):
            table = memory.changed if heading == layout.CHANGED else memory.read
            table.update((_in_full(root, path), at) for path in reversed(list(_paths(rest))))
        elif heading in (layout.FILE, layout.RESULT) and (place := _PLACE.fullmatch(rest.strip())):
            is_file = heading == layout.FILE
            name = _in_full(root, place[1]) if is_file else place[1]
            source = memory.sources.setdefault(name, Source(is_file, at, memory.steps))
            source.passages.append(Passage("\n".join(quoted), int(place[2] or 0)))
        else:
            _read_old(memory, at, heading, quoted)
    memory.dialogue, memory.remarks = [*memory.dialogue, *newer], [*remarks, *memory.remarks]


def _items(digest: str) -> Iterator[tuple[str, list[str]]]:
    """Each line of ullage's own, with the quoted or fenced lines after it."""
    line, quoted, fence = "", list[str](), None
    for each in digest.split("\n")[1:]:
        if fence is not None:
            fence, quoted = (None, quoted) if each == fence else (fence, [*quoted, each])
        elif each.startswith("```"):
            fence = each
        elif each.startswith(">"):
            quoted.append(each[2:])
        else:
            yield line, quoted
            line, quoted = each, []
    yield line, quoted


def _paths(text: str) -> Iterator[str]:
    for path in _PATH.findall(re.sub(r", and \d+ more$", "", text)):
        with suppress(ValueError):
            yield json.loads(path) if path.startswith('"') else path.strip()


def _in_full(root: str, path: str) -> str:
    return path if path.startswith("/") else root + path


def _read_listed(memory: Memory, at: int, section: str, item: str) -> None:
    ticked = _TICKED.fullmatch(item)
    if section == layout.PLAN and ticked:
        number = re.match(r"#(\w+)", ticked[2])
        memory.plan[number[1] if number else f"item {len(memory.plan)}"] = PlanItem(ticked[2], ticked[1])
    elif section == layout.COMMANDS and ticked:
        name, _, gist = ticked[2].partition(f"\n{layout.GIST}")
        memory.commands = {name: Command(at, 1 if gist or name.endswith("…") else 2, ticked[1], gist)} | memory.commands
    elif section == layout.FAILURES:
        subject, _, text = item[2:].partition(":\n")
        memory.failures = {subject: Failure(at, memory.steps, text)} | memory.failures
    elif section == layout.REMARKS:
        memory.remarks.append(Said(at, "remark", item[2:]))


def _read_old(memory: Memory, at: int, heading: str, lines: list[str]) -> None:
    if heading == layout.OLD_USER:
        memory.dialogue[:0] = [Said(at, "user", line) for line in reversed(lines)]
    elif heading == layout.OLD_LATEST:
        memory.dialogue.append(Said(at, "user", "\n".join(lines)))
    elif heading == layout.OLD_SUMMARY:
        add_to_dialogue(memory, Said(at, "summary", "\n".join(lines)))
    elif heading == layout.OLD_COMMANDS:
        memory.commands.update((line, Command(at, 1)) for line in reversed(lines))
    elif heading == layout.OLD_FAILURES and lines:
        memory.failures["An earlier step"] = Failure(at, memory.steps, "\n".join(lines))
    elif heading == layout.OLD_REMARKS:
        memory.remarks += [Said(at, "remark", line) for line in reversed(lines)]
