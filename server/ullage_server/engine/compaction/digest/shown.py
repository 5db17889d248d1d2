"""What a draft still shows of the history, so that its digest need not repeat it."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from ullage_server.engine.compaction.digest.render import Shown
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.view import Part

_LINE_NUMBER = re.compile(r"^ *\d+(?:→|\t|\| |: )", re.MULTILINE)
_RECENT_MESSAGES = 10


def shown_by(draft: Draft, number_of: Callable[[Entry], int | None]) -> Shown:
    shown = Shown()
    for drafted in draft.sent():
        entry, original = drafted.entry, drafted.entry.original
        is_carried = entry.view.text.startswith(f"<{marks.STEP}>")
        if (number := number_of(original)) is not None:
            if is_carried or _texts(entry, "call") == _texts(original, "call"):
                shown.messages.add(number)
            if _texts(entry, "result", "text") == _texts(original, "result", "text"):
                shown.results.add(number)
        for text in (text for part in entry.view.parts for text in _readable(part)):
            shown.lines.update(map(str.strip, _LINE_NUMBER.sub("", text).split("\n")))
    latest = [drafted.before.original.view for drafted in draft.messages if drafted.before][-_RECENT_MESSAGES:]
    # The text of a file that was read says nothing about which part of it matters.
    shown.recent = [
        "\n".join(text[: 1500 if part.kind == "result" else None] for part in view.parts for text in _readable(part))
        for view in latest
        if not view.is_withheld
    ]
    return shown


def _texts(entry: Entry, *kinds: str) -> list[str]:
    return [part.text for part in entry.view.parts if part.kind in kinds]


def _readable(part: Part) -> Iterator[str]:
    def strings(value: Any) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from strings(item)

    return strings(part.text if part.arguments is None else part.arguments)
