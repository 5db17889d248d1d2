"""What a session still has to tell its model.

A note joins the conversation when a request is handed out, not when it falls due. Otherwise a section set during a
model call would land before a reply that never saw it, and void that reply's thinking signature.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from ullage_protocol.base import JsonObject
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.editing.sizer import NoteRoom, Sizer
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.content import join_text
from ullage_server.engine.messages import marks
from ullage_server.engine.session.events import Delivered, Mark
from ullage_server.engine.session.reminders import Moment
from ullage_server.engine.session.sections import describe_changes
from ullage_server.engine.session.state import Session


def moment_of(reading: Reading, turn: int) -> Moment:
    return Moment(turn, reading.conversation.compactions, reading.running_count.used, reading.limit())


def _due(session: Session, reading: Reading) -> dict[str, Mark]:
    return (
        session.reminders.in_requests.due(session.reminders.rules, moment_of(reading, session.turns.count))
        if session.reminders.rules
        else {}
    )


def _note(session: Session, rule_ids: Iterable[str]) -> JsonObject | None:
    changes = (
        describe_changes(session.sections.known or {}, session.sections.current)
        if session.sections.prompt_is_fixed
        else []
    )
    text = join_text(*changes, *(session.reminders.rules[rule_id].content for rule_id in rule_ids))
    return format_of(session.conversation).user_message(marks.enclose(marks.NOTE, marks.defuse(text))) if text else None


def delivery(session: Session, reading: Reading) -> Delivered | None:
    """The event to store before a request is handed out, if any."""
    if session.turns.open_calls or not session.conversation.entries:
        return None  # nothing may come between calls and their results
    fired = _due(session, reading)
    note = _note(session, fired)
    sections_are_known = session.sections.prompt_is_fixed or session.sections.known == session.sections.current
    if not fired and not note and sections_are_known:
        return None
    event: Delivered = {"type": "delivered", "note": note, "serial": session.archive.next_serial, "marks": fired}
    if note:
        message_format, last = format_of(session.conversation), session.conversation.entries[-1].view
        view = message_format.entry(note).view
        if last.role == "assistant" and message_format.bridge(view, view, reading.model):
            return None  # the user's message comes next, and could not follow the note
        if bridge := message_format.bridge(last, view, reading.model):
            event["bridge"] = bridge
    return event


def messages_of(event: Delivered | None) -> list[JsonObject]:
    return [each for each in (event.get("bridge"), event["note"]) if each] if event else []


def room_for_notes(session: Session, reading: Reading) -> NoteRoom:
    sizer, due = Sizer(reading.running_count, session.conversation), _due(session, reading)
    later = [
        rule_id for rule_id, rule in session.reminders.rules.items() if rule_id in due or rule.trigger != "everyNTurns"
    ]
    now, then = (_note(session, rule_ids) for rule_ids in (due, later))

    def room(note: JsonObject | None) -> int:
        if note is None:
            return 0
        message_format, last = format_of(session.conversation), session.conversation.entries[-1:]
        entry = message_format.entry(note)
        bridge = message_format.bridge(last[0].view, entry.view, reading.model) if last else None
        entries = [entry, *([message_format.entry(bridge)] if bridge else [])]
        return math.ceil(sum(sizer.entry(each).padded_tokens for each in entries))

    return NoteRoom(room(now), room(then))


def with_upcoming(session: Session, reading: Reading) -> Reading:
    """With what the next request will carry too: a note, and a reply that has been observed."""
    entries = map(format_of(session.conversation).entry, messages_of(delivery(session, reading)))
    upcoming = sum(map(reading.running_count.tokens, entries))
    early = session.turns.early_usage
    observed = early.output if early and reading.running_count.anchored else 0
    return replace(reading, upcoming=upcoming, observed_reply=observed) if upcoming or observed else reading
