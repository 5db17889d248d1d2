"""Lint, fit and compact, and what takes a compaction back."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ullage_protocol.errors import CannotFit, Conflict, InvalidParams, LimitReached, Unwritable
from ullage_protocol.fitting import (
    Compacted,
    CompactParams,
    Digest,
    DigestParams,
    Edit,
    FitParams,
    Fitted,
    Linted,
    LintParams,
    PinParams,
    RecallPage,
    RecallParams,
    ShrinkParams,
)
from ullage_protocol.sessions import Summary as SessionSummary
from ullage_protocol.settings import SessionParams, Settings
from ullage_server.engine.compaction import fit as fitting
from ullage_server.engine.compaction import strategies
from ullage_server.engine.compaction.asking_again import has_a_stub
from ullage_server.engine.compaction.attempt import Attempt, FitInput, Note, Summary, SummaryWanted
from ullage_server.engine.compaction.whole_digest import digest_of_everything
from ullage_server.engine.counting.capacity import AT_PROVIDER_NOTE, Reading
from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.editing.order import with_note
from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.requests import Request, first_index, request_of
from ullage_server.engine.messages.calls import ToolRoles
from ullage_server.engine.session import auto_recall, delivery, rewrites, sections
from ullage_server.engine.session import recall as recalling
from ullage_server.engine.session.events import Event
from ullage_server.engine.session.state import Session
from ullage_server.runtime.core.work import report_and_check_cancel
from ullage_server.runtime.core.workspace import Opened, Workspace
from ullage_server.runtime.usecases.sessions import deliver
from ullage_server.runtime.usecases.summaries import Summarising, find_model

_LOW_WATER_PERCENT = 70
_MOST_TO_LOOK_BACK = 4000  # messages, for the original of a result that says only "unchanged"
# Linting more than this at once could hold up other requests.
_MOST_TOKENS_TO_LINT_ON_THE_LOOP = 20_000

# Makes an attempt, and gives the budget that it aimed at.
Planner = Callable[[FitInput, Reading, Session | None], tuple[Attempt, int]]


def input_for(reading: Reading, session: Session | None, pinned: list[int], roles: ToolRoles) -> FitInput:
    conversation = reading.conversation
    pins = frozenset(filter(None, (rewrites.entry_at(conversation, index) for index in pinned)))
    if session:
        sizer, archive = Sizer(reading.running_count, conversation, reading.model), session.archive
        return FitInput(
            conversation,
            sizer,
            pins | session.pinned_entries(),
            sections.render(session.sections.current),
            session.archive.voided,
            tool_roles=roles,
            originals=lambda: archive.originals_between(archive.next_serial - _MOST_TO_LOOK_BACK, archive.next_serial),
        )
    # Counted from its content alone, so that the result counts the same when it is sent back.
    if conversation.kind == "request" and len(conversation.history) == len(conversation.entries) + 1:
        return FitInput(conversation, Sizer(reading.running_count, conversation, reading.model), pins, tool_roles=roles)
    content = conversation.without_usage()
    running_count = RunningCount(reading.running_count.token_rules, format_of(content))
    running_count.catch_up(content, lambda done, total: report_and_check_cancel("Counting", done, total))
    return FitInput(content, Sizer(running_count, content, reading.model), pins, tool_roles=roles)


def _budget(given: int | None, reading: Reading, name: str) -> int:
    limit = reading.budget(given)
    if limit is None:
        raise InvalidParams(f"The model's window is not known. Give {name}, or contextWindow.")
    return limit


def notes_on(reading: Reading, given: int | None, budget: int | None) -> list[Note]:
    notes = [Note("sourceProblem", problem.message) for problem in reading.conversation.problems]
    if given is None and (window_note := reading.window()[1]):
        notes.append(Note("windowInferred", f"{window_note}."))
    elif given is not None and budget is not None and budget < given:
        text = f"The budget is {budget:,}, because the model takes no more input beside this request's reply."
        notes.append(Note("budgetLowered", text))
    return notes + ([Note("historyAtProvider", f"{AT_PROVIDER_NOTE}.")] if reading.lacks_history else [])


async def lint(workspace: Workspace, params: LintParams) -> Linted:
    def check(opened: Opened) -> Linted:
        attempt = Attempt(input_for(opened.reading, opened.session, [], workspace.preferences().tool_roles))
        return Linted(problems=attempt.problems, request=attempt.draft.request() if params.repair else None)

    return await workspace.with_source(params, check)


async def fit(workspace: Workspace, params: FitParams) -> Fitted:
    if params.summarizer is not None:
        find_model(workspace, params.summarizer)  # a wrong name shows now, not hours later
    if fitted := _if_known_to_fit(workspace, params):
        return fitted
    return await _Shrinking(Summarising(workspace, params.dry_run), params, _fit_planner(params)).run()


def _fit_planner(params: FitParams) -> Planner:
    def planner(fit_input: FitInput, reading: Reading, session: Session | None) -> tuple[Attempt, int]:
        low_water = reading.settings.get("lowWaterPercent", _LOW_WATER_PERCENT if session else 100) / 100
        goal = fitting.Goal(
            _budget(params.budget, reading, "budget"), low_water=low_water, summarizer=params.summarizer
        )
        if session:
            goal = replace(
                goal,
                policy=session.options.policy,
                note_room=delivery.room_for_notes(session, reading),
            )
            if recalled := delivery.recall_for(session, reading, auto_recall.room_in(goal.budget)):
                needed = math.ceil(delivery.tokens_of(recalled, reading).padded_tokens)
                with suppress(CannotFit):  # then it gets whatever room is left
                    return fitting.fit(fit_input, replace(goal, budget=goal.budget - needed)), goal.budget
        return fitting.fit(fit_input, goal), goal.budget

    return planner


async def compact(workspace: Workspace, params: CompactParams) -> Compacted:
    def planner(fit_input: FitInput, reading: Reading, session: Session | None) -> tuple[Attempt, int]:
        strategy = params.strategy or (session.options.policy if session else None)
        if strategy is None:
            raise InvalidParams("Give a strategy, or set the session's policy.")
        limit = _budget(strategy.max_tokens, reading, "the strategy's maxTokens")
        # No repairs: a call without a result may still be running.
        attempt = Attempt(fit_input, repairs=False)
        if params.force or fit_input.sizer.tokens > limit:
            strategies.run(attempt, strategy, limit, keep_task=False, force=params.force)
        if attempt.draft.edits and not attempt.wanted:
            attempt.settle()
        return attempt, limit

    result = await _Shrinking(Summarising(workspace, params.dry_run, must_succeed=True), params, planner).run()
    return Compacted(**dict(result), fits=result.tokens_after <= result.budget)


@dataclass
class _Shrinking:
    """One fit or compaction. The session's turn is given up while a model writes, and it is planned again after."""

    summarising: Summarising
    params: ShrinkParams
    planner: Planner
    _opened: tuple[FitInput, Reading] | None = None
    _serials: list[int | None] = field(default_factory=list)  # of the session as the model was shown it

    @property
    def workspace(self) -> Workspace:
        return self.summarising.workspace

    async def run(self) -> Fitted:
        params = self.params
        work = self._outside if params.session_id is None else self._in_session
        return await self.summarising.until_done(lambda: self.workspace.run(work, params.session_id, path=params.path))

    def _input_for(self, reading: Reading, session: Session | None) -> FitInput:
        fit_input = input_for(reading, session, self.params.pinned, self.workspace.preferences().tool_roles)
        fit_input.summaries, self.summarising.window = self.summarising.summaries, reading.window()[0]
        return fit_input

    def _outside(self) -> Fitted | SummaryWanted:
        if self._opened is None:
            reading = self.workspace.open(self.params).reading
            self._opened = self._input_for(reading, None), reading
        fit_input, reading = self._opened
        attempt, budget = self.planner(fit_input, reading, None)
        return attempt.wanted or self._result(attempt, reading, budget)

    def _in_session(self) -> Fitted | SummaryWanted:
        workspace, params, session_id = self.workspace, self.params, self.params.session_id or ""
        result: Fitted | SummaryWanted | None = None

        def make_event(session: Session) -> Event | None:
            nonlocal result
            reading = workspace.measure_session(session, params.chosen())
            self._check_unchanged(session)
            if isinstance(params, FitParams) and not self.summarising.summaries:
                result = _if_it_plainly_fits(session, reading, params)
                if result:
                    return None
            fit_input = self._input_for(reading, session)
            attempt, budget = self.planner(fit_input, reading, session)
            if result := attempt.wanted:
                self._serials = _serials(session)
                return None
            upcoming = delivery.delivery(session, reading) if params.dry_run and not attempt.draft.edits else None
            result = self._result(attempt, reading, budget)
            if note := delivery.note_in(session, upcoming):
                conversation = session.conversation
                noted = with_note(format_of(conversation), conversation.entries, note, reading.model)
                _add_note(
                    result, delivery.tokens_of(note, reading).tokens, request_of(replace(conversation, entries=noted))
                )
            if attempt.repairs and not attempt.draft.edits:
                session.linted.mark_valid(session.conversation)
            if params.dry_run or not attempt.draft.edits:
                return None
            event = rewrites.from_draft(session, attempt.draft, compaction=attempt.is_compaction)
            event["spend"] = [usage.stored() for usage in self.summarising.spent]
            return event

        session = workspace.sessions.commit(session_id, make_event)
        assert result is not None
        if isinstance(result, SummaryWanted):
            return result
        if not params.dry_run and (session.reminders.rules or session.sections.known != session.sections.current):
            held, known = session.archive.next_serial, session.sections.known
            session = deliver(workspace, session_id, params.chosen())
            if session.archive.next_serial > held or (session.sections.current and session.sections.known != known):
                sizer = Sizer(workspace.measure_session(session, params.chosen()).running_count, session.conversation)
                added = sizer.tokens - result.tokens_after if session.archive.next_serial > held else 0
                _add_note(result, added, request_of(session.conversation))
        if isinstance(params, FitParams) and not params.dry_run and session.conversation.compactions:
            session = self._with_recall(session, result)
        result.revision = session.version.revision
        return result

    def _with_recall(self, session: Session, result: Fitted) -> Session:
        workspace, settings, held = self.workspace, self.params.chosen(), session.archive.next_serial
        room = min(auto_recall.room_in(result.budget), result.budget - result.tokens_after - result.margin)
        with suppress(LimitReached, Unwritable):  # the request is good without it
            session = workspace.sessions.commit(
                session.id,
                lambda held: delivery.recalling(held, workspace.measure_session(held, settings), room),
                revises=False,
            )
        if session.archive.next_serial > held:
            sizer = Sizer(workspace.measure_session(session, settings).running_count, session.conversation)
            _add_note(result, sizer.tokens - result.tokens_after, request_of(session.conversation))
        return session

    def _check_unchanged(self, session: Session) -> None:
        if self._serials and _serials(session)[: len(self._serials)] != self._serials:
            if self.summarising.must_succeed:
                raise Conflict(
                    "Earlier messages changed while the summary was written. Nothing was changed; try again."
                )
            summarising, note = self.summarising, "No summary was used: earlier messages changed while it was written."
            summarising.notes.append(Note("noSummary", note))
            summarising.summaries, self._serials = [Summary(None)] * len(summarising.summaries), []

    def _result(self, attempt: Attempt, reading: Reading, budget: int) -> Fitted:
        draft, sizer, edits = attempt.draft, attempt.fit_input.sizer, attempt.draft.edits
        given = self.params.budget if isinstance(self.params, FitParams) else budget
        notes = [*notes_on(reading, given, budget), *attempt.notes, *self.summarising.notes]
        return Fitted(
            request=draft.request() if edits or not self.params.if_changed else None,
            changed=bool(edits),
            tokens_before=sizer.tokens,
            tokens_after=draft.tokens if edits else sizer.tokens,
            edits=edits,
            cached_tokens_lost=draft.cached_tokens_lost() if edits else 0,
            budget=budget,
            margin=draft.margin if edits else sizer.margin,
            revision=None,
            headers=draft.format.needed_headers(draft.frame),
            notes=[note.text for note in notes],
            note_codes=[note.code for note in notes],
        )


def _if_known_to_fit(workspace: Workspace, params: FitParams) -> Fitted | None:
    """The usual turn again, straight after its append: nothing is left to count or to store."""
    if not params.if_changed or (known := workspace.at_hand(params)) is None:
        return None
    session, reading = known[0], known[1].reading
    added = session.linted.added(session.conversation)
    if added is None or sum(map(reading.running_count.tokens, added)) > _MOST_TOKENS_TO_LINT_ON_THE_LOOP:
        return None
    if delivery.may_recall(session, reading):
        return None
    if delivery.delivery(session, reading) or (result := _if_it_plainly_fits(session, reading, params)) is None:
        return None
    result.revision = session.version.revision
    return result


def _if_it_plainly_fits(session: Session, reading: Reading, params: FitParams) -> Fitted | None:
    """The usual turn, without a look at the history. None if a whole plan is needed to tell."""
    conversation, sizer = session.conversation, Sizer(reading.running_count, session.conversation, reading.model)
    added, budget = session.linted.added(conversation), _budget(params.budget, reading, "budget")
    trigger = session.options.policy.max_tokens if session.options.policy else None
    if added is None or params.dry_run or params.pinned or (trigger is not None and sizer.tokens > trigger):
        return None
    if sizer.padded_tokens + delivery.room_for_notes(session, reading).without_compaction > budget:
        return None
    if any(map(has_a_stub, added)) or delivery.recall_for(session, reading, auto_recall.room_in(budget)):
        return None
    if not session.archive.voided.isdisjoint(added) or not session.linted.are_valid(added, conversation, sizer):
        return None
    session.linted.mark_valid(conversation)
    return _unchanged(reading, params, budget)


def _unchanged(reading: Reading, params: FitParams, budget: int) -> Fitted:
    notes = notes_on(reading, params.budget, budget)
    conversation, sizer = reading.conversation, Sizer(reading.running_count, reading.conversation)
    return Fitted(
        request=None if params.if_changed else request_of(conversation),
        changed=False,
        tokens_before=sizer.tokens,
        tokens_after=sizer.tokens,
        edits=[],
        cached_tokens_lost=0,
        budget=budget,
        margin=sizer.margin,
        revision=None,
        headers=format_of(conversation).needed_headers(conversation.frame),
        notes=[note.text for note in notes],
        note_codes=[note.code for note in notes],
    )


def _serials(session: Session) -> list[int | None]:
    return [first_index(session.conversation), *(entry.serial for entry in session.conversation.entries)]


def _add_note(result: Fitted, tokens: int, request: Request) -> None:
    result.edits.append(Edit(kind="note", index=None, tokens_saved=-tokens, handle=None, rule=None))
    result.changed, result.tokens_after, result.request = True, result.tokens_after + tokens, request


async def pin(workspace: Workspace, params: PinParams) -> SessionSummary:
    return await workspace.change(
        params.session_id, lambda session: rewrites.pinned(session, params.index, params.pinned)
    )


async def undo(workspace: Workspace, params: SessionParams) -> SessionSummary:
    return await workspace.change(params.session_id, rewrites.undone)


async def recall(workspace: Workspace, params: RecallParams) -> RecallPage:
    def work() -> RecallPage:
        if params.session_id is None:
            transcript = workspace.read_outside(params.path, None, Settings()).conversation
            return recalling.recall(*recalling.archive_of(transcript), params)
        session = workspace.sessions.get(params.session_id)
        return recalling.recall(session.archive, set(session.conversation.entries), params)

    return await workspace.run(work, params.session_id, path=params.path)


async def digest(workspace: Workspace, params: DigestParams) -> Digest:
    def write(opened: Opened) -> Digest:
        text = digest_of_everything(
            input_for(opened.reading, opened.session, [], workspace.preferences().tool_roles), params.budget
        )
        return Digest(text=text, tokens=opened.reading.running_count.token_rules.estimate(text))

    return await workspace.with_source(params, write)
