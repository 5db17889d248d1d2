"""What a session still has to tell its model.

A note joins the conversation when a request is handed out, not when it falls due. Otherwise a section set during a
model call would land before a reply that never saw it, and void that reply's thinking signature.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.editing.order import with_note
from ullage_server.engine.editing.sizer import NoteRoom, Size, Sizer
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.content import join_text
from ullage_server.engine.messages import marks
from ullage_server.engine.session import auto_recall
from ullage_server.engine.session.events import Delivered, Mark
from ullage_server.engine.session.passages import Passages
from ullage_server.engine.session.reminders import Moment
from ullage_server.engine.session.rewrites import rewrite
from ullage_server.engine.session.sections import describe_changes
from ullage_server.engine.session.state import Session

_MOST_TO_SEARCH = 4000  # messages, when a session has just been opened


def moment_of(reading: Reading, turn: int) -> Moment:
    return Moment(turn, reading.conversation.compactions, reading.running_count.used, reading.limit())


def _due(session: Session, reading: Reading) -> dict[str, Mark]:
    return (
        session.reminders.in_requests.due(session.reminders.rules, moment_of(reading, session.turns.count))
        if session.reminders.rules
        else {}
    )


def _note(session: Session, rule_ids: Iterable[str]) -> str | None:
    changes = (
        describe_changes(session.sections.known or {}, session.sections.current)
        if session.sections.prompt_is_fixed
        else []
    )
    text = join_text(*changes, *(session.reminders.rules[rule_id].content for rule_id in rule_ids))
    return marks.enclose(marks.NOTE, marks.defuse(text)) if text else None


def delivery(session: Session, reading: Reading) -> Delivered | None:
    """The event to store before a request is handed out, if any."""
    if session.turns.open_calls or not session.conversation.entries:
        return None  # nothing may come between calls and their results
    fired = _due(session, reading)
    note = _note(session, fired)
    sections_are_known = session.sections.prompt_is_fixed or session.sections.known == session.sections.current
    if not fired and not note and sections_are_known:
        return None
    event: Delivered = {"type": "delivered", "note": None, "serial": session.archive.next_serial, "marks": fired}
    return _carrying(event, note, session, reading) if note else event


def recall_for(session: Session, reading: Reading, room: float) -> str | None:
    """A note with what the user's new message is about, of all that was said and removed."""
    if room <= 0 or not may_recall(session, reading):
        return None
    archive, entries, rules = session.archive, session.conversation.entries, reading.running_count.token_rules
    passages = archive.passages = archive.passages or Passages()
    first = (passages.entries[-1].serial or 0) + 1 if passages.entries else archive.next_serial - _MOST_TO_SEARCH
    replies = (entry.original.serial for entry in reversed(entries) if entry.view.role == "assistant")
    passages.add(archive.originals_between(max(0, first), next(replies, None) or 0))
    del passages.entries[:-1]  # they would keep every old result in memory
    query, room = auto_recall.new_words(entries), room / (1 + rules.margin)
    numbers = auto_recall.choose(passages, query, entries, room, rules.estimate)
    return auto_recall.note_of(passages.all, numbers) if numbers else None


def may_recall(session: Session, reading: Reading) -> bool:
    is_on = session.conversation.compactions and reading.settings.get("autoRecall", True)
    return bool(is_on and not session.turns.open_calls and auto_recall.new_words(session.conversation.entries))


def recalling(session: Session, reading: Reading, room: float) -> Delivered | None:
    event: Delivered = {"type": "delivered", "note": None, "serial": session.archive.next_serial, "marks": {}}
    note = recall_for(session, reading, room)
    return _carrying(event, note, session, reading) if note else None


def _carrying(event: Delivered, note: str, session: Session, reading: Reading) -> Delivered | None:
    message_format, entries = format_of(session.conversation), session.conversation.entries
    noted = with_note(message_format, entries, note, reading.model)
    if noted[:-1] != entries:
        event["rewrite"] = rewrite(session, noted)
        return event
    view = noted[-1].view
    if entries[-1].view.role == "assistant" and message_format.between(view, view, (reading.model or "").lower()):
        return None  # the user's message comes next, and could not follow the note
    return event | {"note": noted[-1].message}


def note_in(session: Session, event: Delivered | None) -> str | None:
    """Of an event that has yet to be applied."""
    return _note(session, event["marks"]) if event else None


def tokens_of(note: str | None, reading: Reading) -> Size:
    message_format, sizer = format_of(reading.conversation), Sizer(reading.running_count, reading.conversation)
    return sizer.entry(message_format.entry(message_format.user_message(note))) if note else Size(0, 0)


def room_for_notes(session: Session, reading: Reading) -> NoteRoom:
    due = _due(session, reading)
    later = [
        rule_id for rule_id, rule in session.reminders.rules.items() if rule_id in due or rule.trigger != "everyNTurns"
    ]
    return NoteRoom(*(math.ceil(tokens_of(_note(session, each), reading).padded_tokens) for each in (due, later)))


def with_upcoming(session: Session, reading: Reading) -> Reading:
    """With what the next request will carry too: a note, and a reply that has been observed."""
    upcoming = tokens_of(note_in(session, delivery(session, reading)), reading).tokens
    early = session.turns.early_usage
    observed = early.output if early and reading.running_count.anchored else 0
    return replace(reading, upcoming=upcoming, observed_reply=observed) if upcoming or observed else reading
