"""What a session still has to tell its model.

A note joins the conversation when a request is handed out, not when it falls due. Otherwise a section set during a
model call would land before a reply that never saw it, and void that reply's thinking signature.
"""

from dataclasses import replace

from ullage_protocol.base import JsonObject
from ullage_server.engine.capacity import Reading
from ullage_server.engine.conversation import Entry
from ullage_server.engine.formats.base import NOTE_OPENING, join_text
from ullage_server.engine.reminders import Mark, Moment
from ullage_server.engine.sections import describe_changes
from ullage_server.engine.session.state import Session


def due_rules(session: Session, reading: Reading, schedule: str) -> dict[str, Mark]:
    if not session.rules:
        return {}
    now = Moment(session.turns, session.conversation.compactions, reading.gauge.used, reading.limit())
    return session.schedules[schedule].due(session.rules, now)


def delivery(session: Session, reading: Reading) -> JsonObject | None:
    """The event to store before a request is handed out, if any."""
    if session.open_calls or not session.conversation.entries:
        return None  # nothing may come between calls and their results
    marks = due_rules(session, reading, "request")
    texts = [session.rules[rule_id].content for rule_id in marks]
    if session.prompt_is_fixed:
        texts = describe_changes(session.known_sections or {}, session.sections) + texts
    if not texts and (session.prompt_is_fixed or session.known_sections == session.sections):
        return None
    text = join_text(*texts)
    note = session.conversation.format.user_message(f"{NOTE_OPENING}\n{text}\n</system-reminder>") if text else None
    return {"type": "delivered", "note": note, "serial": session.next_serial, "marks": marks}


def with_upcoming_note(session: Session, reading: Reading) -> Reading:
    event = delivery(session, reading)
    if event is None or event["note"] is None:
        return reading
    return replace(reading, upcoming=reading.gauge.tokens(Entry.of(session.conversation.format, event["note"])))
