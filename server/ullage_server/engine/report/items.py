"""The context as a list of items, and the rankings drawn from it."""

import ntpath
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ullage_protocol.report import Consumer, LargeItem, RepeatedRead
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.messages.calls import Activity, activity
from ullage_server.engine.messages.loose_json import as_text
from ullage_server.engine.messages.view import Part

_LISTED = 20
_LABEL_CHARACTERS = 100
_COLOUR_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_BY_KIND = {"call": "toolCalls", "result": "toolResults", "tools": "toolDefinitions", "options": "other"}
_BY_ROLE = {"system": "systemPrompt", "user": "userMessages", "assistant": "assistantMessages"}


@dataclass(slots=True)
class Item:
    index: int  # negative for the system prompt and tools, which are no messages
    category: str
    part: Part
    tokens: int
    call: Part | None = None  # for a call and for its result
    activity: Activity | None = None

    @property
    def file(self) -> str | None:
        return self.activity.files[0] if self.activity and self.activity.files else None


class _FileNames:
    """A file keeps the name that it first had, whether a later call gives its path as relative or as absolute."""

    def __init__(self, cwd: str | None) -> None:
        self._cwd, self._paths = cwd or "", ntpath if ntpath.splitdrive(cwd or "")[0] else posixpath
        self._first: dict[str, str] = {}

    def activity(self, call: Part) -> Activity:
        done, folder = activity(call), as_text((call.arguments or {}).get("workdir"))
        paths = (self._paths.join("" if folder == self._cwd else folder, file) for file in done.files)
        return done._replace(files=tuple(self._first.setdefault(self._key(path), path) for path in paths))

    def _key(self, path: str) -> str:
        return str(self._paths.normpath(self._paths.join(self._cwd, path)))


def itemise(reading: Reading, cwd: str | None) -> list[Item]:
    running_count, items, names = reading.running_count, [], _FileNames(cwd)
    calls: dict[str, tuple[Part, Activity]] = {}
    for index, entry in enumerate([*running_count.frame, *reading.conversation.entries], -len(running_count.frame)):
        if not entry.view.sent:
            continue
        for part, tokens in zip(entry.view.parts or [Part("text")], running_count.part_tokens(entry), strict=True):
            item = Item(index, _BY_KIND.get(part.kind) or _BY_ROLE.get(entry.view.role, "other"), part, tokens)
            if part.kind == "call":
                calls[part.call_id] = part, names.activity(part)
            if part.kind in ("call", "result") and part.call_id in calls:
                item.call, item.activity = calls[part.call_id]
            items.append(item)
    return items


def largest(items: Iterable[Item], first_index: int) -> list[LargeItem]:
    ranked = sorted((item for item in items if item.index >= 0 and item.tokens), key=lambda item: -item.tokens)
    return [
        LargeItem(
            index=first_index + item.index,
            category=item.category,
            tool=item.call.name if item.call else None,
            file=item.file,
            label=item.file or _label(item),
            tokens=item.tokens,
        )
        for item in ranked[:_LISTED]
    ]


def _label(item: Item) -> str:
    arguments = (item.call.arguments if item.call else None) or {}
    first_argument = next((value for value in arguments.values() if isinstance(value, str)), "")
    text = (item.activity.command if item.activity else "") or first_argument
    text = text or (item.call.name if item.call and item.call.text in ("", "{}") else (item.call or item.part).text)
    # Before the cut, which could leave half a colour code for no client to recognise.
    words = " ".join(_COLOUR_CODE.sub("", text[: 20 * _LABEL_CHARACTERS]).split())[:_LABEL_CHARACTERS]
    return words or (type(item.part.media[0]).__name__.lower() if item.part.media else item.part.kind)


def consumers(items: Iterable[Item], name_of: Callable[[Item], str | None]) -> list[Consumer]:
    found: dict[str, Consumer] = {}
    for item in items:
        if name := name_of(item):
            consumer = found.get(name) or found.setdefault(name, Consumer(name=name, calls=0, tokens=0))
            consumer.calls += item.part.kind == "call"
            consumer.tokens += item.tokens
    return sorted(found.values(), key=lambda consumer: -consumer.tokens)[:_LISTED]


def repeated_reads(items: Iterable[Item]) -> list[RepeatedRead]:
    """Reading another range of a file is no repeat."""
    reads: dict[tuple[str, str], list[int]] = defaultdict(list)
    for item in items:
        is_read = item.activity and item.activity.action == "read" and item.part.kind == "result"
        if is_read and item.file and item.call and not item.part.is_error:
            reads[item.file, item.call.text].append(item.tokens)
    found: dict[str, RepeatedRead] = {}
    for (file, _), sizes in reads.items():
        if len(sizes) > 1:
            repeat = found.setdefault(file, RepeatedRead(file=file, reads=0, tokens=0))
            repeat.reads += len(sizes)
            repeat.tokens += sum(sizes[:-1])
    return sorted(found.values(), key=lambda repeat: -repeat.tokens)[:_LISTED]
