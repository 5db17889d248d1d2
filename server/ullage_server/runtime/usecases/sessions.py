"""The life of a session."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from ullage_protocol.base import JsonObject, Params, Problem
from ullage_protocol.errors import (
    AlreadyExists,
    InvalidParams,
    LimitReached,
    NotFound,
    UllageError,
    Unavailable,
    Unreadable,
    Unwritable,
)
from ullage_protocol.sessions import (
    Appended,
    AppendParams,
    Copied,
    CopyParams,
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
from ullage_server.engine.formats.requests import first_index, request_of
from ullage_server.engine.session import commands
from ullage_server.engine.session.delivery import delivery
from ullage_server.engine.session.events import Delivered, Event, Record
from ullage_server.engine.session.state import Session
from ullage_server.runtime.core import followed
from ullage_server.runtime.core.ports import Stale
from ullage_server.runtime.core.session_cache import fold, now, record_for
from ullage_server.runtime.core.windows import TIP
from ullage_server.runtime.core.work import report_and_check_cancel
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases.guards import append_mode, screen

# For each agent that it has spawned, a run's state has a key of this and the child session's id.
SPAWNED = "spawned:"


async def create(workspace: Workspace, params: CreateParams, more: Sequence[Event] = ()) -> Summary:
    def work() -> Summary:
        records, own_id = _forked(workspace, params) if params.fork_of else _imported(workspace, params)
        has_changed, guarding = False, params.to_wire()
        is_guarded = append_mode(workspace.preferences(), guarding) != "off"
        for position, record in enumerate(records if is_guarded else ()):
            passed = _screened(workspace, guarding, record.event, follows_a_change=has_changed)
            records[position], has_changed = replace(record, event=passed), has_changed or passed != record.event
        session = fold(Session(params.session_id or own_id or secrets.token_hex(8)), records)
        for event in chain(_opening_events(workspace, session, params), more):
            records.append(record_for(session, event, session.version.revision))
            session.apply(records[-1])
        workspace.sessions.create(session, records)
        return session.summary()

    return await workspace.run(work, params.session_id, params.fork_of, path=params.path)


def _updated(workspace: Workspace, session: Session, params: CreateParams | UpdateParams) -> Event:
    return _screened(workspace, session.options.guarding | params.to_wire(), commands.updated(session, params))


def _opening_events(workspace: Workspace, session: Session, params: CreateParams) -> Iterator[Event]:
    """Each is applied before the next is made."""
    yield _updated(workspace, session, params)
    yield from preset_events(workspace, session, params.preset)


def preset_events(workspace: Workspace, session: Session, name: str | None) -> Iterator[Event]:
    if name is not None:
        presets = workspace.preferences().presets
        if name not in presets:
            raise NotFound(f"The config has no preset {name[:60]!r}. It has: {', '.join(presets) or 'none'}.")
        yield from (commands.section_set(session, label, text) for label, text in presets[name].sections.items())
        yield from (commands.rule_added(session, rule) for rule in presets[name].reminders)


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
        params.request != [] and evident_format(request_of(source), [e.message for e in source.entries]) is not None
    )
    at = now()
    made = commands.imported(source, format_is_known=is_named or is_evident)
    records = [Record(sequence, 1, at, event) for sequence, event in enumerate(made, 1)]
    return records, own_id


def _screened(workspace: Workspace, guarding: JsonObject, event: Event, *, follows_a_change: bool = False) -> Event:
    """With the system prompt and the messages as the guards let them through."""
    preferences, event = workspace.preferences(), event.copy()
    if (event["type"] == "updated" or event["type"] == "framed" or event["type"] == "rewritten") and event.get(
        "system"
    ):
        event["system"] = screen(preferences, guarding, event["system"], "system")[0]
    if event["type"] == "appended":
        given, event["messages"] = event["messages"], screen(preferences, guarding, event["messages"])[0]
        if follows_a_change or event["messages"][:-1] != given[:-1]:
            event["voidedAfter"] = event["first"] - 1
    if event["type"] == "rewritten":
        passed = screen(preferences, guarding, [each["message"] for each in event["made"]])[0]
        event["made"] = [each | {"message": new} for each, new in zip(event["made"], passed, strict=True)]
    return event


def _forked(workspace: Workspace, params: CreateParams) -> tuple[list[Record], None]:
    if workspace.windows.follows(source_id := params.fork_of or ""):
        sent = workspace.sessions.get(source_id).conversation
        request = CreateParams.model_validate({"request": request_of(sent), "format": sent.format_name})
        return _imported(workspace, request)[0], None
    salvaged = workspace.store.salvage(params.fork_of or "") if params.salvage else None
    source = salvaged.records if salvaged else workspace.sessions.records_of(params.fork_of or "")
    records = [replace(record, sequence=sequence) for sequence, record in enumerate(source, 1)]
    if not records:
        raise Unreadable(f"Nothing in session {params.fork_of} is readable.")
    losses = [problem.to_wire() for problem in salvaged.problems] if salvaged else []
    forked = Record(len(records) + 1, records[-1].revision + 1, now(), {"type": "forked", "problems": losses})
    return [*records, forked], None


async def append(workspace: Workspace, params: AppendParams) -> Appended:
    def work() -> Appended:
        guarding = workspace.sessions.get(params.session_id).options.guarding
        messages, warnings = screen(workspace.preferences(), guarding, params.messages)

        earlier: int | None = None

        def plan(session: Session) -> Event | None:
            nonlocal earlier
            earlier = commands.earlier_revision(session, params, messages)
            return None if earlier else commands.appended(session, params, messages)

        session = workspace.sessions.commit(params.session_id, plan)
        revision = earlier or session.version.revision
        return Appended(revision=revision, snapshot=workspace.snapshot_of(session, {}), warnings=warnings)

    return await workspace.run(work, params.session_id)


def deliver(workspace: Workspace, session_id: str, settings: JsonObject | None = None) -> Session:
    """The session, with whatever its model has still to be told."""
    planned: Delivered | None = None

    def plan(session: Session) -> Event | None:
        nonlocal planned
        planned = delivery(session, workspace.measure_session(session, settings))
        return planned

    try:
        return workspace.sessions.commit(session_id, plan, revises=False)
    except (LimitReached, Unwritable):
        if not planned or planned["marks"] or planned["note"] or "rewrite" in planned:
            raise
        # Only the fact that a request went out is unrecorded, which must not stop a full disk from being read.
        return workspace.sessions.get(session_id)


async def get(workspace: Workspace, params: GetParams) -> SessionContents:
    def work() -> SessionContents:
        session = workspace.sessions.get(params.session_id) if params.peek else deliver(workspace, params.session_id)
        conversation = session.conversation
        pins = session.pinned_entries()
        state = SessionState(
            pinned=[n for n, entry in enumerate(conversation.entries, first_index(conversation)) if entry in pins],
            cwd=conversation.cwd,
            token_usage=session.bill.tokens,
            event_count=session.version.event_count,
            custom=session.options.custom,
        )
        return SessionContents(
            **dict(session.summary()), request=request_of(conversation), state=state, settings=session.options.settings
        )

    return await workspace.run(work, params.session_id)


async def update(workspace: Workspace, params: UpdateParams) -> Summary:
    return await workspace.change(params.session_id, lambda session: _updated(workspace, session, params))


async def save(workspace: Workspace, params: SessionParams) -> Saved:
    def work() -> Saved:
        if workspace.windows.follows(params.session_id):
            return Saved(**dict(followed.summary_of(workspace.windows, params.session_id)), path=None)
        path = workspace.sessions.save(params.session_id)
        return Saved(**dict(workspace.sessions.get(params.session_id).summary()), path=path)

    return await workspace.run(work, params.session_id)


async def load(workspace: Workspace, params: SessionParams) -> Summary:
    def work() -> Summary:
        if workspace.windows.follows(params.session_id):
            return followed.summary_of(workspace.windows, params.session_id)
        return workspace.sessions.get(params.session_id, afresh=True).summary()

    return await workspace.run(work, params.session_id)


def delete(workspace: Workspace, session_id: str) -> Summary:
    """It blocks, and its caller has waited for the session's turn."""
    if workspace.windows.follows(session_id):
        summary = followed.summary_of(workspace.windows, session_id)
        workspace.windows.delete(session_id)
        return summary
    try:
        session = workspace.sessions.get(session_id)
    except Unreadable as damage:
        session = Session(session_id)
        session.store_problems = [Problem(message=damage.message, session_id=session_id)]
    report_and_check_cancel()
    _delete_with_spawned(workspace, session)
    return session.summary()


def _delete_with_spawned(workspace: Workspace, session: Session) -> None:
    """The spawned agents' sessions go first, so that a failure leaves a session to delete again."""
    for child_id in (key.removeprefix(SPAWNED) for key in session.run if key.startswith(SPAWNED)):
        with suppress(NotFound):
            try:
                child = workspace.sessions.read_apart(child_id)
            except Unreadable:
                child = Session(child_id)
            _delete_with_spawned(workspace, child)
    workspace.sessions.delete(session.id)


async def list_all(workspace: Workspace, params: Params) -> SessionList:
    def work() -> SessionList:
        found, problems, ids = list[Summary](), list[Problem](), workspace.store.ids()
        try:
            for row in workspace.windows.rows.named(TIP):
                with suppress(NotFound):
                    found.append(followed.summary_of(workspace.windows, row.session_id))
        except Unwritable as error:
            problems.append(Problem(message=error.message))
        for done, session_id in enumerate(ids):
            report_and_check_cancel("Listing sessions", done, len(ids))
            try:
                session = workspace.sessions.read_apart(session_id)
                found.append(session.summary())
                problems += session.store_problems
            except NotFound:
                continue
            except Unavailable:
                raise
            except UllageError as error:
                problems.append(Problem(message=error.message, session_id=session_id))
        return SessionList(
            sessions=sorted(found, key=lambda summary: summary.updated_at, reverse=True), problems=problems
        )

    await workspace.queues.wait_for_all()
    return await workspace.run(work)


async def copy(workspace: Workspace, params: CopyParams) -> Copied:
    if "postgres" not in workspace.stores:
        raise NotFound("There is no PostgreSQL store. Set `url` under [store] in the config.")
    source, target = workspace.stores["files" if params.to == "postgres" else "postgres"], workspace.stores[params.to]

    def work() -> Copied:
        done, ids = Copied(copied=[], problems=[]), [params.session_id] if params.session_id else source.ids()
        for position, session_id in enumerate(ids):
            report_and_check_cancel("Copying sessions", position, len(ids))
            try:
                records = list(source.read(session_id).records)
                with suppress(AlreadyExists):
                    target.create(session_id, records)
                # A copy that was made earlier is brought up to date, unless it has gone its own way.
                there = target.read(session_id)
                if list(there.records) != records[: len(there.records)]:
                    raise Stale
                for record in records[len(there.records) :]:
                    there = target.append(session_id, there.cursor, record)
                done.copied.append(session_id)
            except (Stale, Unreadable) as error:
                message = str(error) or f"The {params.to} store has other changes to this session, and was left alone."
                done.problems.append(Problem(message=message, session_id=session_id))
        return done

    return await workspace.run(work, params.session_id)
