"""The digest: a record of the calls that a compaction removed. Of their results it holds only names, paths and ids."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from ullage_server.engine.compaction import todos
from ullage_server.engine.compaction.clipping import ID_KEY
from ullage_server.engine.compaction.outcomes import new_ids
from ullage_server.engine.compaction.survey import Done, Step, Survey
from ullage_server.engine.messages import marks, shell
from ullage_server.engine.messages.loose_json import compact

_OPENING = "ullage shortened this conversation to save room. Older calls and their results were removed."
_LOST = "Also removed, though still in force. Read or load each again before you rely on it"
_TALK, _TODOS, _ROOT = "Said earlier, oldest first", "Your todo list", "Paths are relative to "
_CHANGED, _READ = "Files changed", "Files read"
_ACTIONS, _COMMANDS = "Calls already made, oldest first", "Lookups and commands already run"
# Stored digests have these headings too. What stands under any other is carried on as it is.
_NEWEST_FIRST = ("Commands and calls, with their last outcome", "Commands run")
_TOOL_OUTPUT = ("Errors", "As last seen", "From the result of", "Paths and names in play")
_OWN_LINES = ("ullage shortened", "Earlier steps were cut", "Recall ", _LOST, _TALK, "<")
_LEFT_OUT = re.compile(r"(\d{1,9}) (?:earlier ones left out|more$)")
_TICKED = re.compile(r"- \[(.{1,20}?)\] (.*)", re.DOTALL)
_PATH = re.compile(r'"(?:[^"\\]|\\.)*"|[^,\s][^,]*')
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\x85\u2028\u2029]")
_LONGEST_LINE = 160  # characters of a command, or of a call's arguments
_UP_TO_THE_SUBJECT = re.compile(r'- \[\w+\] \S+ [^\s=]+=(?:"(?:[^"\\]|\\.)*"|[^\s\["]+)')
# A command whose effect no file in the project shows, so that the model could not look it up.
_LASTS = re.compile(
    r"(?:^|[;&|] ?|-l?c ['\"]?|sudo )(?:git (?:push|reset|merge|rebase|tag)|"
    r"gh \w+ (?:create|merge|close|comment|delete)|"
    r"rm |psql|mysql|ssh |scp |(?:kubectl|terraform|helm) (?!get|plan|describe|logs)|curl .{0,300}(?:-X|-d |--data))|"
    r"\b(?:deploy|publish|migrate)(?: |$)"
)
_MOST_LOST, _MOST_TRIES = 20, 5
_HEADING = 12  # tokens, with the count of what it leaves out

EMPTY = marks.enclose(marks.DIGEST, _OPENING)
BRIEF = "brief"  # among the counts of a plan
ListName = Literal["talk", "todos", "changed", "actions", "commands", "read"]


@dataclass
class Record:
    """Each list is oldest first."""

    lost: list[str] = field(default_factory=list)
    talk: list[str] = field(default_factory=list)  # only where the messages themselves cannot stay
    todo_list: todos.Todos = field(default_factory=dict)
    changed: dict[str, None] = field(default_factory=dict)
    read: dict[str, None] = field(default_factory=dict)
    actions: list[str] = field(default_factory=list)
    commands: dict[str, str] = field(default_factory=dict)  # each with its last outcome
    left_out: Counter[str] = field(default_factory=Counter)  # by earlier digests, under each heading
    lookups: set[str] = field(default_factory=set)  # those among the commands. They go first
    known: set[str] = field(default_factory=set)  # what calls have named, and so is no new id
    is_brief: bool = False  # whether an action shows only its subject
    handles: str | None = None  # of what was removed, if the model can recall it


def record_of(survey: Survey, end: int, is_gone: Callable[[Step], bool]) -> Record:
    """Of the messages before `end`."""
    record = Record()
    for piece in reversed(survey.of_kind("digest")):
        _read_digest(record, survey.part(piece.place).text)
    for step in (each for each in survey.steps if each.messages[-1] < end):
        for done in step.done:
            _add(record, done, is_gone(step))
    return record


def _add(record: Record, done: Done, is_gone: bool) -> None:
    (action, files, command), outcome, job = done.ended
    if action == "plan" and outcome == "ok":
        record.todo_list = todos.after(record.todo_list, done.call, done.result.text)
    elif action in ("change", "read") and outcome in ("ok", "ran"):
        paths = record.changed if action == "change" else record.read
        for path in files if is_gone or action == "change" else ():
            paths[path] = paths.pop(path, None)
    elif is_gone and action == "run" and _LASTS.search(command) and not job:
        record.actions.append(f"- [{outcome}] {_one_line(command, _LONGEST_LINE * 3 // 4)}")
    elif is_gone and ((action == "run" and not shell.only_looks(command)) or action == "lookup"):
        record.commands.pop(line := _one_line(command or f"{done.call.name} {_arguments(done)}"), None)
        record.commands[line] = f"started as {job}" if job else outcome
        record.lookups.update([] if command else [line])
    elif is_gone and (action in ("other", "report") or outcome == "refused"):
        ids = new_ids(done.call, done.result.text) if action == "other" and outcome in ("ok", "ran") else []
        ids = [each for each in ids if each.rpartition("=")[2] not in record.known or each.startswith("stat")]
        line = f"- [{outcome}] {done.call.name} {_arguments(done)}{' → ' * bool(ids)}{' '.join(ids)}"
        # A later try at the same thing says all that matters of a failure.
        retried = _in_brief(line.partition(" → ")[0]).replace(f"[{outcome}]", "[failed]", 1)
        record.actions[-_MOST_TRIES:] = [*(e for e in record.actions[-_MOST_TRIES:] if _in_brief(e) != retried), line]
    record.known.update(each for each in (done.call.arguments or {}).values() if isinstance(each, str))


def _in_brief(action: str) -> str:
    """Its outcome, its tool, its subject and its new ids."""
    said, arrow, ids = action.rpartition(" → ") if " → " in action else (action, "", "")
    start = _UP_TO_THE_SUBJECT.match(said)
    return f"{start[0]} …{arrow}{ids}" if start and start[0] != said else action


def _arguments(done: Done) -> str:
    """Those that name its subject come first."""
    if done.call.arguments is None:
        return _one_line(done.call.text)
    pairs = sorted(done.call.arguments.items(), key=lambda pair: (not ID_KEY.search(pair[0]), len(str(pair[1])) > 40))
    return _one_line(" ".join(f"{key}={_brief(value)}" for key, value in pairs), _LONGEST_LINE * 3 // 4)


def _brief(value: object) -> str:
    if isinstance(value, list | dict):
        return f"[{', '.join(map(_brief, value.values() if isinstance(value, dict) else value[:20]))}]"
    return value if isinstance(value, str) and " " not in value else compact(value)


def _one_line(text: str, most: int = _LONGEST_LINE) -> str:
    line = " ".join(text[: 2 * most].split())
    return line if len(line) <= most else (line[:most].rpartition(" ")[0] or line[:most]) + " …"


def quoted(label: str, text: str) -> str:
    """Each later line is marked, so that quoted text cannot pass for a heading or for another speaker."""
    return f"{label} " + "\n> ".join(line.rstrip() for line in text.split("\n") if line.strip())


def items_of(record: Record, name: ListName) -> list[str]:
    """As the digest writes them, with the one that matters most last."""
    match name:
        case "talk":
            return record.talk
        case "actions":
            return list(map(_in_brief, record.actions)) if record.is_brief else record.actions
        case "commands":
            by_rank = sorted(record.commands, key=lambda line: line not in record.lookups)
            return [f"- [{record.commands[line]}] {line}" for line in by_rank]
        case "todos":
            by_need = sorted(record.todo_list.values(), key=lambda item: item.status in todos.DONE)
            return [_todo_line(item) for item in reversed(by_need)]
    root = _common_folder([*record.changed, *record.read])
    paths = record.changed if name == "changed" else [path for path in record.read if path not in record.changed]
    short = (path.removeprefix(f"{root}/") if root else path for path in paths)
    return [compact(path) if re.search(r'[,"\n]', path) else path for path in short]


def _todo_line(item: todos.Todo) -> str:
    return quoted(f"- [{item.status}]", item.text)


def fitting(record: Record, name: ListName, room: float, tokens_of: Callable[[str], float]) -> tuple[int, float]:
    """How many items of a list fit in `room`, and their tokens."""
    count, used = 0, float(_HEADING)
    for item in reversed(items_of(record, name)):
        if used + (tokens := tokens_of(item) + 1) > room:
            break
        count, used = count + 1, used + tokens
    return count, used if count else 0


def write(record: Record, counts: Mapping[str, int]) -> str:
    record = replace(record, is_brief=BRIEF in counts)

    def shown(name: ListName, heading: str) -> tuple[list[str], int]:
        items = items_of(record, name)
        kept = items[max(0, len(items) - counts.get(name, 0)) :]
        return kept, record.left_out[heading] + len(items) - len(kept)

    def section(name: ListName, heading: str) -> list[str]:
        kept, more = shown(name, heading)
        counted = f" ({more} earlier ones left out)" if more else ""
        return [f"{heading}{counted}:", *kept] if kept or (more and name == "actions") else []

    def paths(name: ListName, heading: str) -> list[str]:
        kept, more = shown(name, heading)
        return [f"{heading}: {', '.join(kept[::-1])}{f', and {more} more' if more else ''}"] if kept else []

    lines = [_OPENING, *([f"Recall {record.handles} gives them back."] if record.handles else [])]
    lines += [f"{_LOST}: {', '.join(map(_one_line, record.lost[-_MOST_LOST:]))}"] if record.lost else []
    files, root = [*paths("changed", _CHANGED), *paths("read", _READ)], _common_folder([*record.changed, *record.read])
    lines += [*section("talk", _TALK), *([_ROOT + root] if root and files else []), *files]
    lines += [*section("actions", _ACTIONS), *section("commands", _COMMANDS)]
    if wanted := shown("todos", _TODOS)[0]:
        lines += [f"{_TODOS}:", *(line for line in map(_todo_line, record.todo_list.values()) if line in wanted)]
    return marks.enclose(marks.DIGEST, marks.defuse(_CONTROL.sub(" ", "\n".join(lines))))


def _common_folder(paths: list[str]) -> str:
    """The deepest folder that holds most of them. Beside a relative path, whose root is not known, there is none."""
    if len(paths) < 3 or not all(path.startswith("/") and "\n" not in path for path in paths):
        return ""
    counts: Counter[str] = Counter()
    for path in paths:
        while (path := posixpath.dirname(path)).count("/") > 1 and path.strip("/"):
            counts[path] += 1
    return max((folder for folder, count in counts.items() if count >= 0.8 * len(paths)), key=len, default="")


def _read_digest(record: Record, digest: str) -> None:
    """A session, or a request that was fitted before, has only its last digest to show for the removed calls."""
    root = heading = ""
    for item in _items(digest):
        ticked = _TICKED.fullmatch(item)
        if not item.startswith("- "):
            heading = item.partition(":")[0].partition(" (")[0]
            if more := heading in (_CHANGED, _READ, _ACTIONS, _COMMANDS) and _LEFT_OUT.search(item):
                record.left_out[heading] += int(more[1])
        if item.startswith(_ROOT):
            root = item.removeprefix(_ROOT) + "/"
        elif heading in (_CHANGED, _READ):
            names = reversed(list(_paths(item.partition(":")[2])))
            paths = record.changed if heading == _CHANGED else record.read
            paths.update(dict.fromkeys(name if name.startswith("/") else root + name for name in names))
        elif ticked and heading == _TODOS:
            number = re.match(r"#(\w+)", ticked[2])
            todo = todos.Todo(ticked[1], ticked[2].replace("\n> ", "\n"))
            record.todo_list[number[1] if number else f"item {len(record.todo_list)}"] = todo
        elif ticked and heading == _ACTIONS:
            record.actions.append(item)
        elif ticked and heading == _COMMANDS:
            record.commands[ticked[2]] = ticked[1]
        elif ticked and heading in _NEWEST_FIRST:
            record.commands = {ticked[2].partition("\n")[0]: ticked[1]} | record.commands
        elif item.startswith(_LOST):
            record.lost += item.partition(": ")[2].split(", ")
        elif heading not in (_TODOS, _ACTIONS, _COMMANDS, _NEWEST_FIRST[0]):
            record.talk += [] if heading.startswith((*_TOOL_OUTPUT, *_OWN_LINES)) else [item]


def _items(digest: str) -> list[str]:
    """Each line of ullage's own, with the quoted lines after it. Fenced text is left out."""
    unfenced = re.sub(r"^(`{3,})\n.*?^\1$", "", digest, flags=re.DOTALL | re.MULTILINE)
    return list(filter(None, re.split(r"\n(?!>)", unfenced)))


def _paths(text: str) -> Iterator[str]:
    for path in _PATH.findall(re.sub(r", and \d+ more$", "", text)):
        with suppress(ValueError):
            yield json.loads(path) if path.startswith('"') else path.strip()
