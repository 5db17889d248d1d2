"""A session's live state as plain data. With the events after it, it gives what a replay of all events would.

It leaves out the messages that have left the window. It can always be made again from the journal, so a release that
changes its shape only has to change `_SHAPE`.
"""

import json
import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.report import SubAgents
from ullage_protocol.settings import FormatName
from ullage_server.engine.counting.saved_count import SavedCount
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages.conversation import Answered, Change, Entry, Frame, Reframed
from ullage_server.engine.session.archive import Archive
from ullage_server.engine.session.bookkeeping import Bill, LearntLimits, Options, Receipts, TurnState, Version
from ullage_server.engine.session.reminders import ReminderState
from ullage_server.engine.session.sections import SectionState
from ullage_server.engine.session.state import Session

_SHAPE = 4
_LARGE_MEDIA = re.compile(r'"(?:data:[^",]{0,100},)?[\w+/=-]{4000,}"', re.ASCII)


@dataclass
class _Message:
    serial: int
    message: Any
    is_other: bool
    origin: "_Message | None" = None


@dataclass
class _Conversation:
    format_name: FormatName
    frame: Frame
    model: str | None
    window: int | None
    cwd: str | None
    compactions: int
    hides_frame: bool
    starts_midway: bool
    sub_agents: SubAgents | None
    hidden: int
    problems: list[Problem]


@dataclass
class _Parts:
    """Those of a session that are plain data already."""

    version: Version
    options: Options
    format_is_known: bool
    turns: TurnState
    bill: Bill
    sections: SectionState
    reminders: ReminderState
    receipts: Receipts
    limits: LearntLimits
    run: JsonObject


@dataclass
class _Checkpoint:
    shape: int
    parts: _Parts
    conversation: _Conversation
    messages: list[_Message]
    last_usage: tuple[int, Answered] | None  # and how many messages came before it
    counts: list[SavedCount]
    next_serial: int
    pins: set[int | None]
    voided: list[int]
    taken_back: set[int]


@cache
def _adapter() -> TypeAdapter[_Checkpoint]:
    return TypeAdapter(_Checkpoint)


def _copied(kind: Any, source: object) -> Any:
    return kind(**{name: getattr(source, name) for name in kind.__dataclass_fields__})


def checkpoint_of(session: Session) -> JsonObject:
    """The caller has counted the session, so that its counts are saved too."""
    conversation, archive = session.conversation, session.archive
    parts: _Parts = _copied(_Parts, session)
    parts.receipts = session.receipts.condensed()
    checkpoint = _Checkpoint(
        _SHAPE,
        parts,
        _copied(_Conversation, conversation),
        list(map(_saved, conversation.entries)),
        _last_usage(conversation.history, len(conversation.entries)),
        session.counts.saved(),
        archive.next_serial,
        archive.pins,
        [entry.serial or 0 for entry in conversation.entries if entry in archive.voided],
        archive.taken_back,
    )
    return dict(_adapter().dump_python(checkpoint, by_alias=True, warnings=False))


def _saved(entry: Entry) -> _Message:
    saved = _Message(entry.serial or 0, entry.message, entry.view.role == "other")
    if entry.origin:
        saved.origin = _saved(entry.origin)
        if any(part.media for part in entry.origin.view.parts):  # only recall needs the bytes, and it reads the journal
            saved.origin.message = json.loads(_LARGE_MEDIA.sub('""', json.dumps(entry.origin.message)))
    return saved


def _entry_of(saved: _Message, message_format: Format) -> Entry:
    entry = message_format.entry(saved.message)
    entry.serial, entry.origin = saved.serial, _entry_of(saved.origin, message_format) if saved.origin else None
    entry.view.role = "other" if saved.is_other else entry.view.role
    return entry


def _last_usage(history: list[Change], count: int) -> tuple[int, Answered] | None:
    """For token rules that the session has not been counted with so far."""
    for change in reversed(history):
        if isinstance(change, Answered):
            return count, replace(change, is_of_reply=False, in_message=False)
        if not isinstance(change, Entry):
            break
        count -= 1
    return None


def restored(session_id: str, data: JsonObject) -> Session | None:
    """None if another release wrote it."""
    try:
        checkpoint = _adapter().validate_python(data) if data.get("shape") == _SHAPE else None
    except ValueError:
        return None
    if checkpoint is None:
        return None
    session = Session(session_id)
    conversation = session.conversation
    vars(session).update(vars(checkpoint.parts))
    vars(conversation).update(vars(checkpoint.conversation))

    entries = conversation.entries = [_entry_of(each, format_of(conversation)) for each in checkpoint.messages]
    conversation.history = [Reframed(conversation.frame), *entries]
    if checkpoint.last_usage:
        conversation.history.insert(checkpoint.last_usage[0] + 1, checkpoint.last_usage[1])
    session.counts.start_from(checkpoint.counts)
    by_serial = {each.serial or 0: each for entry in entries for each in (entry.original, entry)}
    session.archive = Archive(
        by_serial=by_serial,
        next_serial=checkpoint.next_serial,
        pins=checkpoint.pins,
        voided={entry for entry in entries if entry.serial in checkpoint.voided},
        taken_back=checkpoint.taken_back,
        first_held=checkpoint.next_serial,
    )
    return session
