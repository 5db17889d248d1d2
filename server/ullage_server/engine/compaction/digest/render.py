"""Writes the memory as a digest that fits its room, and that repeats nothing which the request still shows."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from ullage_server.engine.compaction.clipping import head_and_tail
from ullage_server.engine.compaction.digest import dialogue, excerpts, layout
from ullage_server.engine.compaction.digest.gist import shortened, size
from ullage_server.engine.compaction.digest.model import Memory, Said
from ullage_server.engine.compaction.digest.plans import DONE
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.view import View

# The most that each part may take, as a share of the room. Excerpts get what is left.
_PLAN, _CHANGED, _TASK, _DIALOGUE, _INSTRUCTIONS = 0.4, 0.3, 0.25, 0.43, 0.2
_REMARKS, _FAILURES, _COMMANDS, _READ = 0.04, 0.06, 0.07, 0.025
_FINDINGS = 0.5  # in place of the commands' share, for an agent whose work is not files but what its tools said
_BYTES_IN_A_TOKEN = 3.8
_STEPS_THAT_A_FAILURE_LASTS = 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\x85\u2028\u2029]")


@dataclass
class Shown:
    """What the request still holds beside the digest."""

    messages: set[int] = field(default_factory=set)  # those whose words and calls are still there
    results: set[int] = field(default_factory=set)  # those that are unchanged
    lines: set[str] = field(default_factory=set)
    recent: list[View] = field(default_factory=list)  # the last few messages, as they came
    handles: str | None = None  # of what was removed, if the model can recall it


def write_digest(memory: Memory, shown: Shown, room: float, tokens_of: Callable[[str], float]) -> str | None:
    """None if `room` is too small. `tokens_of` counts a text with its margin."""
    writer, scale = _Writer(memory, shown), _BYTES_IN_A_TOKEN
    for _ in range(12):
        lines = writer.facts((room - 45) * scale)
        if (used := tokens_of(_enclosed(lines))) <= room:
            break
        scale *= min(0.9, 0.95 * room / used)
    else:
        return None
    chosen, left, framing = list[excerpts.Chunk](), room - used, tokens_of("")
    for chunk in excerpts.ranked(memory, shown.lines | _lines_of(lines), shown.recent, left) if left > 40 else ():
        is_joined = any(_are_neighbours(chunk, each) for each in chosen if each.name == chunk.name)
        heading = 0 if is_joined else 12 + size(writer.short(chunk.name)[:160]) / 3
        if size(chunk.text) / 6 < left and (cost := tokens_of(chunk.text) - framing + heading) <= left:
            chosen.append(chunk)
            left -= cost
        if left < 40:
            break
    while True:
        text = _enclosed([*lines, *writer.excerpts(chosen)])
        if not chosen or (excess := tokens_of(text) - room) <= 0:
            return text
        while chosen and excess > 0:
            excess -= size(chosen.pop().text) / 4


def most_useful_tokens(memory: Memory) -> float:
    """About how large a digest could be. Room beyond this is better spent on whole steps."""
    texts = [*(said.text for said in memory.dialogue), *(each.text for each in memory.instructions.values())]
    texts += [item.text for item in memory.plan.values()]
    lists = [
        *memory.changed,
        *(each.gist for each in memory.commands.values() if each.gist),
        *(each.text for each in memory.failures.values()),
    ]
    return (
        400 + 1.3 * (sum(size(text) + 10 for text in [*texts, *lists]) + _bytes_of_excerpts(memory)) / _BYTES_IN_A_TOKEN
    )


def _bytes_of_excerpts(memory: Memory) -> int:
    return sum(size(each.text) + 40 for source in memory.sources.values() for each in source.passages)


def _lines_of(facts: list[str]) -> set[str]:
    return {line.removeprefix("> ").removeprefix(layout.GIST).strip() for fact in facts for line in fact.split("\n")}


def _are_neighbours(one: excerpts.Chunk, other: excerpts.Chunk) -> bool:
    return one.place[0] == other.place[0] and abs(one.place[1] - other.place[1]) == 1


def _enclosed(lines: list[str]) -> str:
    return marks.enclose(marks.DIGEST, marks.defuse(_CONTROL.sub(" ", "\n".join(lines))))


def _quoted(label: str, text: str) -> str:
    """Each later line is marked, so that quoted text cannot pass for a heading or for another speaker."""
    return f"{label} " + "\n> ".join(line.rstrip() for line in text.split("\n") if line.strip())


def _one_line(text: str, most: int) -> str:
    line = " ".join(text[: 2 * most].split())
    return line if len(line) <= most else line[: most - 1] + "…"


def _first(lines: Iterable[str], room: float) -> list[str]:
    kept = []
    for line in lines:
        if size(line) + 1 <= room:
            kept.append(line)
            room -= size(line) + 1
    return kept


def _section(heading: str, lines: Sequence[str]) -> list[str]:
    return [f"{heading}:", *lines] if lines else []


class _Writer:
    """Writes each part within so many bytes."""

    def __init__(self, memory: Memory, shown: Shown) -> None:
        self._memory, self._shown = memory, shown
        self._root = _common_folder([*memory.changed, *memory.read])

    def short(self, text: str) -> str:
        return text.removeprefix(f"{self._root}/") if self._root else text

    def facts(self, room: float) -> list[str]:
        left = room

        def part(write: Callable[[float], list[str]], share: float, least: float = 0) -> list[str]:
            nonlocal left
            lines = write(min(left, max(share * room, least)))
            left -= sum(size(line) + 1 for line in lines)
            return lines

        # In order of need. They are shown in another order.
        plan, changed, task = part(self._plan, _PLAN), part(self._changed, _CHANGED), part(self._task, _TASK)
        has_files = any(source.is_file for source in self._memory.sources.values())
        kept_back = min(left / 2, sum(size(said.text) + 50 for said in self._gone(self._memory.dialogue)))
        left -= kept_back
        failures, commands = (
            part(self._failures, _FAILURES, 400),
            part(self._commands, _COMMANDS if has_files else _FINDINGS, 300),
        )
        read, remarks = part(self._read, _READ, 80), part(self._remarks, _REMARKS)
        instructions = part(self._instructions, _INSTRUCTIONS)
        left += kept_back
        said = part(self._dialogue, _DIALOGUE, max(600, left - _bytes_of_excerpts(self._memory)))
        handles = self._shown.handles
        opening = layout.OPENING + (
            f" Recall gives back the originals, by search or by handle ({handles})." if handles else ""
        )
        root = [f"{layout.ROOT}{self._root}"] if self._root else []
        return [opening, *task, *instructions, *said, *remarks, *plan, *root, *changed, *read, *commands, *failures]

    def _gone(self, said: Iterable[Said]) -> list[Said]:
        shown = self._shown
        return [each for each in said if each.at not in (shown.results if each.speaker == "answer" else shown.messages)]

    def _task(self, room: float) -> list[str]:
        tasks = self._gone(filter(None, [self._memory.task])) if room > 60 else []
        return [_quoted(f"{layout.TASK}:", shortened(each.text, room - 30, "user")) for each in tasks]

    def _dialogue(self, room: float) -> list[str]:
        said = dialogue.within(self._gone(self._memory.dialogue), 0.95 * room - 40)
        return _section(layout.DIALOGUE, [_quoted(f"{layout.SPEAKERS[each.speaker]}:", each.text) for each in said])

    def _remarks(self, room: float) -> list[str]:
        newest_first = (
            _quoted("-", shortened(each.text, room / 2, "remark"))
            for each in reversed(self._gone(self._memory.remarks))
        )
        return _section(layout.REMARKS, _first(dict.fromkeys(newest_first), room - 40)[::-1] if room > 200 else [])

    def _instructions(self, room: float) -> list[str]:
        gone = [item for item in self._memory.instructions.items() if item[1].at not in self._shown.results]
        lines = []
        for number, (name, each) in enumerate(reversed(gone)):
            # The latest is most likely still in force.
            most = room if number == len(gone) - 1 else 0.6 * room
            if most > 120:
                text = head_and_tail(each.text, int((most - 110) * len(each.text) / max(1, size(each.text))), None)
                lines.append(_quoted(f"{layout.INSTRUCTIONS}, {_one_line(self.short(name), 100)}:\n>", text))
                room -= size(lines[-1])
        return lines[::-1]

    def _plan(self, room: float) -> list[str]:
        items = list(self._memory.plan.values()) if self._memory.plan_at not in self._shown.messages else []
        for most in (600, 200, 80):
            lines = {
                n: f"- [{item.status}] {_one_line(item.text, 80 if item.status in DONE else most)}"
                for n, item in enumerate(items)
            }
            open_ones = [line for n, line in lines.items() if items[n].status not in DONE]
            if sum(map(size, open_ones)) < room - 20:
                break
        kept = _first(open_ones, room - 20)
        done = [line for n, line in reversed(lines.items()) if items[n].status in DONE]
        kept += _first(done, min(room / 6, room - 20 - sum(map(size, kept))))
        return _section(layout.PLAN, [line for line in lines.values() if line in kept])

    def _paths(self, heading: str, paths: Iterable[str], room: float) -> list[str]:
        names = list(dict.fromkeys(self.short(path) for path in paths))
        written = (json.dumps(name, ensure_ascii=False) if re.search(r'[,"\n]', name) else name for name in names)
        kept = _first((f"{name}," for name in written), room - 30)
        more = [f"and {len(names) - len(kept)} more"] if len(kept) < len(names) else []
        return [f"{heading}: {' '.join([*kept, *more]).removesuffix(',')}"] if kept else []

    def _changed(self, room: float) -> list[str]:
        return self._paths(layout.CHANGED, reversed(self._memory.changed), room)

    def _read(self, room: float) -> list[str]:
        memory, changed = self._memory, set(map(self.short, self._memory.changed))
        gone = (path for path, at in reversed(memory.read.items()) if at not in self._shown.messages)
        return self._paths(layout.READ, (path for path in gone if self.short(path) not in changed), room)

    def _commands(self, room: float) -> list[str]:
        shown = self._shown
        items = reversed(self._memory.commands.items())
        gone = [item for item in items if item[1].at not in (shown.results if item[1].gist else shown.messages)]
        # Those that the agent repeats come first, and whole, since it will run them again.
        gone.sort(key=lambda item: item[1].runs < 2)
        lines = (
            _quoted(f"- [{each.outcome or 'ran'}]", name if each.runs > 1 else _one_line(name, 140))
            + (f"\n> {layout.GIST}{_one_line(each.gist, 400)}" if each.gist else "")
            for name, each in gone
        )
        return _section(layout.COMMANDS, _first(lines, room - 45))

    def _failures(self, room: float) -> list[str]:
        memory = self._memory
        repeated = "\n".join(name for name, command in memory.commands.items() if command.runs > 1)
        lines = (
            _quoted(f"- {_one_line(subject, 120)}:\n>", failure.text[: int(max(100, room / 2))])
            for subject, failure in reversed(memory.failures.items())
            # An agent that has moved on from a one-off failure has found another way.
            if failure.at not in self._shown.results
            and (memory.steps - failure.step <= _STEPS_THAT_A_FAILURE_LASTS or subject in repeated)
        )
        return _section(layout.FAILURES, _first(lines, room - 25))

    def excerpts(self, chosen: list[excerpts.Chunk]) -> list[str]:
        order = {name: number for number, name in enumerate(self._memory.sources)}
        in_order = sorted(chosen, key=lambda chunk: (order[chunk.name], chunk.place))
        lines = []
        for _, numbered in groupby(
            enumerate(in_order), lambda item: (item[1].name, item[1].place[0], item[1].place[1] - item[0])
        ):
            run = [chunk for _, chunk in numbered]
            text, first = "\n".join(chunk.text for chunk in run).rstrip(), run[0]
            heading = layout.FILE if self._memory.sources[first.name].is_file else layout.RESULT
            place = f", from line {first.first_line}" if first.first_line else ""
            # Longer than any fence in the text, so that the text cannot close it.
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            lines += [f"{heading}: {_one_line(self.short(first.name), 160)}{place}", fence, text, fence]
        return lines


def _common_folder(paths: list[str]) -> str:
    """The deepest folder that holds most of the absolute paths."""
    absolute = [path for path in paths[-200:] if path.startswith("/") and "\n" not in path]
    counts: Counter[str] = Counter()
    for path in absolute:
        while (path := posixpath.dirname(path)).count("/") > 1 and path.strip("/"):
            counts[path] += 1
    # A relative path already has a root, which is not known. Cutting a deeper one off the others would confuse the two.
    if len(absolute) < max(3, len(paths[-200:])):
        return ""
    return max((folder for folder, count in counts.items() if count >= 0.8 * len(absolute)), key=len, default="")
