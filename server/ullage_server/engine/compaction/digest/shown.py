"""What a draft still shows of the history, so that its digest need not repeat it."""

import re
from collections.abc import Callable

from ullage_server.engine.compaction.digest.excerpts import readable
from ullage_server.engine.compaction.digest.render import Shown
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Entry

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
        for text in (text for part in entry.view.parts for text in readable(part)):
            shown.lines.update(map(str.strip, _LINE_NUMBER.sub("", text).split("\n")))
    latest = [drafted.before.original.view for drafted in draft.messages if drafted.before][-_RECENT_MESSAGES:]
    shown.recent = [view for view in latest if not view.is_withheld]
    return shown


def _texts(entry: Entry, *kinds: str) -> list[str]:
    return [part.text for part in entry.view.parts if part.kind in kinds]
