"""On Claude's newer models a thinking signature covers all that came before it, so an edit voids every later block."""

from collections.abc import Iterable

from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.drafted import DraftMessage


def is_signed(message_format: Format, entry: Entry) -> bool:
    return entry.view.sent and bool(entry.view.of_kind("thinking")) and message_format.is_signed(entry.message)


def is_bound(draft: Draft) -> bool:
    return draft.format.binds_thinking(draft.frame, draft.model)


def strip(draft: Draft, messages: Iterable[DraftMessage]) -> None:
    """Any other model's thinking is left alone."""
    for drafted in messages if is_bound(draft) else ():
        if not drafted.is_gone and is_signed(draft.format, drafted.entry):
            draft.remove_parts(drafted, "thinking", "stripThinking")


def strip_voided(draft: Draft) -> None:
    if (start := draft.first_change()) is not None:
        strip(draft, draft.messages[start:])
