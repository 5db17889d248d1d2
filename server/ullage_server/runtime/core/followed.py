"""Shows a conversation that `context/prepare` follows as a session, so that the methods for sessions work on it."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import Conflict, NotFound
from ullage_protocol.sessions import Summary
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.choice import choose_token_rules
from ullage_server.engine.formats import FORMATS
from ullage_server.engine.messages.conversation import Answered, Change, Conversation
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.session.archive import Archive
from ullage_server.engine.session.bookkeeping import Bill, Version
from ullage_server.engine.session.events import Event, Record
from ullage_server.engine.session.sections import SectionState
from ullage_server.engine.session.state import Session
from ullage_server.engine.window.gauge import GaugedCount
from ullage_server.engine.window.records import Call, Cut, Guidance, Tip
from ullage_server.runtime.core.ports import Preferences, Row, no_such_session
from ullage_server.runtime.core.windows import BILL, GUIDANCE, TIP, Seen, Windows

_GUIDING = ("sectionSet", "ruleSet", "pinned", "checked")


def _as_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def tip_of(windows: Windows, session_id: str) -> tuple[Tip, Row]:
    row = windows.rows.get(session_id, TIP)
    if row is None or (tip := windows.decoded(Tip, row)) is None:
        raise no_such_session(session_id)
    return tip, row


def reading_at(preferences: Preferences, tip: Tip, call: Call, overrides: JsonObject) -> Reading:
    """It needs none of the conversation's text."""
    gauge = call.gauge
    settings = (
        preferences.settings | tip.settings | {key: value for key, value in overrides.items() if value is not None}
    )
    model = settings.get("model")
    return Reading(
        Conversation(tip.format, "session", compactions=call.compactions),
        GaugedCount(choose_token_rules(settings, model, tip.format), FORMATS[tip.format], gauge, model),
        settings,
        model,
        preferences.window_of,
        observed_reply=gauge.output if call.is_answered and gauge.replies_then == call.replies else 0,
        learnt_window=call.windows.get(model or ""),
        cap=call.cap,
        output_cap=tip.output_cap,
    )


def latest_seen(windows: Windows, session_id: str, tip: Tip) -> Seen | None:
    """None if this daemon lacks the history, or if another has had a later call."""
    seen = windows.seen(session_id)
    return seen if seen and seen.history.name_at(len(seen.history.entries)) == tip.call else None


def summary_of(windows: Windows, session_id: str) -> Summary:
    tip, row = tip_of(windows, session_id)
    call = windows.load(Call, session_id, tip.call) or Call()
    cut, guidance = windows.load(Cut, session_id, call.cut), windows.load(Guidance, session_id, GUIDANCE) or Guidance()
    texts = {"summary": cut and cut.summary, "sections": guidance.sections, "reminders": guidance.reminders.rules}
    return Summary(
        session_id=session_id,
        revision=tip.revision,
        format=tip.format,
        message_count=tip.messages,
        created_at=_as_time(tip.created_at),
        updated_at=_as_time(row.at),
        problems=[],
        stored_text=[name for name, held in texts.items() if held],
    )


def session_of(windows: Windows, session_id: str, *, needs_messages: bool) -> Session:
    tip, row = tip_of(windows, session_id)
    seen = latest_seen(windows, session_id, tip)
    if needs_messages and seen is None:
        raise NotFound(
            f"This daemon has not seen the latest call of {session_id}, and no text of it is stored. "
            "Try again after the agent's next call, or give the path of the agent's own transcript."
        )
    call = windows.load(Call, session_id, tip.call) or Call()
    guidance = windows.load(Guidance, session_id, GUIDANCE) or Guidance()
    session = Session(session_id)
    session.version = Version(tip.revision, tip.revision, tip.revision - 1, _as_time(tip.created_at), _as_time(row.at))
    session.format_is_known, session.options.settings, session.turns.count = True, tip.settings, tip.replies
    session.bill, session.reminders = windows.load(Bill, session_id, BILL) or Bill(), guidance.reminders
    session.sections = SectionState(guidance.sections, dict(guidance.sections), prompt_is_fixed=True)
    session.limits.windows, session.limits.cap = call.windows, call.cap
    conversation, gauge = session.conversation, call.gauge
    conversation.format_name, conversation.model, conversation.compactions = tip.format, tip.model, call.compactions
    session.archive = Archive.of(seen.history.entries if seen else [])
    session.archive.pins = set(guidance.pins)
    if seen:
        conversation.extend([FORMATS[tip.format].reframed(seen.frame), *seen.entries])
    if gauge.prompt or not seen:
        measured: Change = Answered(Usage(gauge.tokens, 0), tip.model, at=row.at)
        conversation.apply(measured)
    return session


def commit(windows: Windows, session_id: str, plan: Callable[[Session], Event | None]) -> Session:
    session = session_of(windows, session_id, needs_messages=False)
    event = plan(session)
    if event is None or event["type"] == "delivered":  # only `context/prepare` hands out its requests
        return session
    if event["type"] not in _GUIDING:
        raise Conflict(
            f"Session {session_id} follows an agent's own history, so only that agent can change its messages. "
            "To work on a copy, call session/create with forkOf."
        )
    session.apply(Record(session.version.sequence + 1, session.version.revision + 1, _as_time(0), event))
    guidance = Guidance(session.sections.current, session.reminders, sorted(filter(None, session.archive.pins)))
    tip, row = tip_of(windows, session_id)
    revised = windows.row(session_id, TIP, replace(tip, revision=tip.revision + 1), row.key, row.loose_key)
    windows.rows.put([windows.row(session_id, GUIDANCE, guidance), revised])
    session.version.updated_at = _as_time(revised.at)
    return session
