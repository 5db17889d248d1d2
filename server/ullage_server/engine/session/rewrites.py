"""Events that change messages which are already in a session."""

from dataclasses import replace

from ullage_protocol.errors import InvalidParams, NotFound
from ullage_server.engine.counting.choice import choose_token_rules
from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.editing import thinking
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.requests import first_index
from ullage_server.engine.messages.conversation import Conversation, Entry
from ullage_server.engine.session.events import MadeMessage, Pinned, Rewrite
from ullage_server.engine.session.state import Session


def rewrite(session: Session, entries: list[Entry], *, compaction: bool = False) -> Rewrite:
    """Messages that the session already holds are named by their serials."""
    made: list[MadeMessage] = []
    serials = []
    for entry in entries:
        if entry.serial is None:
            serial, is_other = session.archive.next_serial + len(made), entry.view.role == "other"
            made.append(
                {"serial": serial, "message": entry.message, "isOther": is_other, "origin": entry.original.serial}
            )
        serials.append(made[-1]["serial"] if entry.serial is None else entry.serial)
    return {"type": "rewritten", "made": made, "serials": serials, "compaction": compaction}


def from_draft(session: Session, draft: Draft, *, compaction: bool) -> Rewrite:
    event = rewrite(session, [drafted.entry for drafted in draft.live()], compaction=compaction)
    before = session.conversation.frame
    if (draft.frame.fields, draft.frame.system) != (before.fields, before.system):
        event |= {"fields": draft.frame.fields, "system": draft.frame.system}
    return event | {"foldsSections": draft.frame.sections != before.sections, "tokensAfter": draft.tokens}


def without_thinking(session: Session, entries: list[Entry], start: int) -> list[Entry]:
    """`entries`, less the signed thinking from `start` on."""
    conversation, rules = session.conversation, choose_token_rules({"counter": "ratio"}, None, "")
    uncounted = Sizer(RunningCount(rules, format_of(conversation)), conversation, session.model)
    copies = {replace(entry, counted=None): entry for entry in entries}  # the real ones keep their counts
    draft = Draft(replace(conversation, entries=list(copies)), uncounted)
    thinking.strip(draft, draft.messages[start:])
    for drafted in draft.live():
        if drafted.before and drafted.entry is not drafted.before:
            drafted.entry.origin = copies[drafted.before].original
    return [copies.get(drafted.entry, drafted.entry) for drafted in draft.live()]


def undone(session: Session) -> Rewrite:
    session.archive.check_can_undo()
    if not session.archive.undo_points:
        raise NotFound("The session has no compaction to take back.")
    point, conversation = session.archive.undo_points[-1], session.conversation
    frame, restored = conversation.frame, list(point.entries)
    has_replaced_prompt = (
        point.frame.system is None and frame.system is not None and format_of(conversation).system_key is None
    )
    if has_replaced_prompt and restored and restored[0].view.role == "system":
        del restored[0]
    tools_in = format_of(conversation).tools_in
    is_same_frame = frame.system == point.frame.system and tools_in(frame.fields) == tools_in(point.frame.fields)
    # Later replies were signed over the compacted history.
    entries = [*restored, *session.archive.originals[point.originals :]]
    entries = without_thinking(session, entries, len(restored) if is_same_frame else 0)
    return rewrite(session, entries) | {"undo": True}


def entry_at(conversation: Conversation, index: int) -> Entry | None:
    """`index` is into the request's messages. None for a system prompt that the format put among them."""
    first, count = first_index(conversation), len(conversation.entries)
    position = index - first if index >= 0 else count + index
    if not -first <= position < count:
        raise InvalidParams(f"There is no message {index}: the request has {first + count}.")
    return conversation.entries[position] if position >= 0 else None


def pinned(session: Session, index: int, is_pinned: bool) -> Pinned:
    entry = entry_at(session.conversation, index)
    return {"type": "pinned", "serial": entry.original.serial if entry else None, "pinned": is_pinned}
