"""The life of a session."""

import secrets
from collections.abc import Iterator
from dataclasses import replace

from ullage_protocol.base import JsonObject, Params, Problem
from ullage_protocol.errors import InvalidParams, LimitReached, NotFound, UllageError, Unreadable, Unwritable
from ullage_protocol.guards import MessageFinding
from ullage_protocol.sessions import (
    Appended,
    AppendParams,
    CreateParams,
    GetParams,
    Saved,
    SessionContents,
    SessionList,
    SessionState,
    Summary,
    UpdateParams,
)
from ullage_protocol.settings import SessionParams, check_session_id
from ullage_server.engine.formats import evident_format
from ullage_server.engine.session import events
from ullage_server.engine.session.delivery import delivery
from ullage_server.engine.session.state import Record, Session
from ullage_server.runtime.guards import Checker, screen
from ullage_server.runtime.hot_sessions import fold, now, record_for
from ullage_server.runtime.work import checkpoint, mark_committed
from ullage_server.runtime.workspace import Workspace


async def create(workspace: Workspace, params: CreateParams) -> Summary:
    def work() -> Summary:
        records, own_id = _forked(workspace, params) if params.fork_of else _imported(workspace, params)
        session = fold(Session(params.session_id or own_id or secrets.token_hex(8)), records)
        for event in _opening_events(workspace, session, params):
            records.append(record_for(session, event, session.revision))
            session.apply(records[-1])
        workspace.sessions.create(session, records)
        return session.summary()

    return await workspace.run(work, params.session_id, params.fork_of, path=params.path)


def _opening_events(workspace: Workspace, session: Session, params: CreateParams) -> Iterator[JsonObject]:
    """Each is applied before the next is made."""
    yield events.updated(session, params)
    if params.preset is not None:
        presets = workspace.preferences().presets
        if params.preset not in presets:
            raise NotFound(f"The config has no preset {params.preset[:60]!r}. It has: {', '.join(presets) or 'none'}.")
        preset = presets[params.preset]
        yield from (events.section_set(session, label, content) for label, content in preset.sections.items())
        yield from (events.rule_added(session, rule) for rule in preset.reminders)


def _imported(workspace: Workspace, params: CreateParams) -> tuple[list[Record], str | None]:
    source = workspace.read_outside(params.path, params.request, params).conversation
    own_id = source.imported.session_id if source.imported and params.session_id is None else None
    try:
        if own_id is not None:
            check_session_id(own_id)
    except ValueError as error:
        raise InvalidParams(f"The file's own id cannot be used: {error}. Give a sessionId.") from None
    is_named = source.kind != "request" or "format" in workspace.preferences().settings
    is_evident = (
        params.request != [] and evident_format(source.request(), [e.message for e in source.entries]) is not None
    )
    at = now()
    made = events.imported(source, format_is_known=is_named or is_evident)
    records = [Record(sequence, 1, at, event) for sequence, event in enumerate(made, 1)]
    _screen_imported(workspace, params, [record.event for record in records])
    return records, own_id


def _screen_imported(workspace: Workspace, params: CreateParams, made: list[JsonObject]) -> None:
    appends = [event for event in made if event["type"] == "appended"]
    rewritten = [each for event in made for each in event.get("made", ())]
    messages = [*(event["messages"][0] for event in appends), *(each["message"] for each in rewritten)]
    screened, _ = _screened(workspace, params.to_wire(), messages)
    has_changed = False
    for event, message in zip(appends, screened, strict=False):
        if has_changed:
            event["voidedAfter"] = event["first"] - 1
        has_changed |= message != event["messages"][0]
        event["messages"] = [message]
    for each, message in zip(rewritten, screened[len(appends) :], strict=True):
        each["message"] = message


def _forked(workspace: Workspace, params: CreateParams) -> tuple[list[Record], None]:
    stored = (workspace.store.salvage if params.salvage else workspace.store.read)(params.fork_of or "")
    records = [replace(record, sequence=sequence) for sequence, record in enumerate(stored.records, 1)]
    if not records:
        raise Unreadable(f"Nothing in session {params.fork_of} is readable.")
    losses = [problem.to_wire() for problem in stored.problems] if params.salvage else []
    return [
        *records,
        Record(len(records) + 1, records[-1].revision + 1, now(), {"type": "forked", "problems": losses}),
    ], None


def _screened(
    workspace: Workspace, guarding: JsonObject, messages: list[JsonObject]
) -> tuple[list[JsonObject], list[MessageFinding]]:
    preferences = workspace.preferences()
    mode = guarding.get("guardAppends") or preferences.guard_appends
    if mode == "off":
        return messages, []
    return screen(Checker(preferences, guarding.get("guards")), messages, redacts=mode == "redact")


async def append(workspace: Workspace, params: AppendParams) -> Appended:
    def work() -> Appended:
        guarding = workspace.sessions.get(params.session_id).guarding
        messages, warnings = _screened(workspace, guarding, params.messages)

        def plan(session: Session) -> JsonObject | None:
            is_repeat = events.earlier_revision(session, params, messages) is not None
            return None if is_repeat else events.appended(session, params, messages)

        session = workspace.sessions.commit(params.session_id, plan)
        revision = events.earlier_revision(session, params, messages) or session.revision
        return Appended(revision=revision, snapshot=workspace.measure_session(session).snapshot(), warnings=warnings)

    return await workspace.run(work, params.session_id)


def deliver(workspace: Workspace, session_id: str, settings: JsonObject | None = None) -> Session:
    """The session, with whatever its model has still to be told."""
    planned: JsonObject | None = None

    def plan(session: Session) -> JsonObject | None:
        nonlocal planned
        planned = delivery(session, workspace.measure_session(session, settings))
        return planned

    try:
        return workspace.sessions.commit(session_id, plan, revises=False)
    except (LimitReached, Unwritable):
        if not planned or planned["marks"] or planned["note"]:
            raise
        # Only the fact that a request went out is unrecorded, which must not stop a full disk from being read.
        return workspace.sessions.get(session_id)


async def get(workspace: Workspace, params: GetParams) -> SessionContents:
    def work() -> SessionContents:
        session = workspace.sessions.get(params.session_id) if params.peek else deliver(workspace, params.session_id)
        conversation = session.conversation
        pins = session.pinned_entries()
        state = SessionState(
            pinned=[n for n, entry in enumerate(conversation.entries, conversation.first_index) if entry in pins],
            cwd=conversation.cwd,
            token_usage=session.spend,
            event_count=session.event_count,
            custom=session.custom,
        )
        return SessionContents(
            **dict(session.summary()), request=conversation.request(), state=state, settings=session.settings
        )

    return await workspace.run(work, params.session_id)


async def update(workspace: Workspace, params: UpdateParams) -> Summary:
    return await workspace.change(params.session_id, lambda session: events.updated(session, params))


async def save(workspace: Workspace, params: SessionParams) -> Saved:
    def work() -> Saved:
        workspace.sessions.get(params.session_id, afresh=True)
        path = workspace.store.save(params.session_id)
        return Saved(**dict(workspace.sessions.get(params.session_id).summary()), path=path)

    return await workspace.run(work, params.session_id)


async def load(workspace: Workspace, params: SessionParams) -> Summary:
    def work() -> Summary:
        return workspace.sessions.get(params.session_id, afresh=True).summary()

    return await workspace.run(work, params.session_id)


async def delete(workspace: Workspace, params: SessionParams) -> Summary:
    def work() -> Summary:
        try:
            summary = workspace.sessions.get(params.session_id).summary()
        except Unreadable as damage:
            summary = Session(params.session_id).summary()
            summary.problems = [Problem(message=damage.message, session_id=params.session_id)]
        checkpoint()
        workspace.store.delete(params.session_id)
        mark_committed()
        workspace.sessions.forget(params.session_id)
        return summary

    return await workspace.run(work, params.session_id)


async def list_all(workspace: Workspace, params: Params) -> SessionList:
    def work() -> SessionList:
        found: list[Summary] = []
        problems: list[Problem] = []
        ids = workspace.store.ids()
        for done, session_id in enumerate(ids):
            checkpoint("Listing sessions", done, len(ids))
            try:
                # Read apart from the hot sessions, which other requests may be using.
                stored = workspace.store.read(session_id)
                found.append(fold(Session(session_id), stored.records).summary())
                found[-1].problems += stored.problems
                problems += stored.problems
            except NotFound:
                continue
            except UllageError as error:
                problems.append(Problem(message=error.message, session_id=session_id))
        return SessionList(
            sessions=sorted(found, key=lambda summary: summary.updated_at, reverse=True), problems=problems
        )

    await workspace.turns.wait_for_all()
    return await workspace.run(work)
