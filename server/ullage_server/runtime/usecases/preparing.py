"""`context/prepare` and what goes with it: a session's stable prefix, for an agent that keeps its own history."""

from dataclasses import replace

from ullage_protocol.errors import Conflict, InvalidParams, NotFound
from ullage_protocol.fitting import FitParams, Fitted
from ullage_protocol.guards import MessageFinding
from ullage_protocol.preparing import (
    Observed,
    ObserveParams,
    Prepared,
    PrepareParams,
    RecallAnswerParams,
    RecallAnswers,
    RecallTool,
    RecallToolParams,
)
from ullage_protocol.settings import MAX_TOKENS
from ullage_server.engine.compaction.attempt import SummaryWanted
from ullage_server.engine.formats import FORMATS, check_messages, format_of, read_usage
from ullage_server.engine.formats.body_keys import BodyKeys
from ullage_server.engine.formats.requests import read_url, split_request
from ullage_server.engine.formats.responses import Answer, read_answer
from ullage_server.engine.session import events, observing, recall_tool, reconcile
from ullage_server.engine.session.identity import Chain
from ullage_server.engine.session.state import Session
from ullage_server.runtime.core.work import in_thread
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases import expiry
from ullage_server.runtime.usecases.branches import BranchSearch
from ullage_server.runtime.usecases.fitting import Shrinking, fit_planner, unchanged
from ullage_server.runtime.usecases.guards import append_mode, screen
from ullage_server.runtime.usecases.summaries import find_model

_MOST_ATTEMPTS = 100
# Lower than a session's, so that a history that only just outgrows the budget still costs less. See docs/bill.md.
_LOW_WATER_PERCENT = 60


async def prepare(workspace: Workspace, params: PrepareParams) -> Prepared:
    if params.summarizer is not None:
        find_model(workspace, params.summarizer)
    await expiry.remove_idle_sessions(workspace)
    call = await in_thread(lambda: _Call(workspace, params))
    for _ in range(_MOST_ATTEMPTS):
        # One turn in the queue covers both the append and the fit, so no other branch can come between them.
        result = await call.shrinking.with_summaries(lambda: workspace.run(call.work, call.search.session_id))
        if result is not None:
            return result
    raise Conflict("Other calls kept changing this conversation's session. Try again.")


class _Call:
    """One call of `context/prepare`."""

    def __init__(self, workspace: Workspace, params: PrepareParams) -> None:
        self.workspace, self.params, preferences = workspace, params, workspace.preferences()
        named, model = read_url(params.url or "")
        self.format, self.frame, messages = split_request(params.request, params.format or named, params.model or model)
        self.frame, messages = self.format.with_preamble(self.frame, messages)
        # The fields are stored unchecked. Where a lone message was given as a string, they hold a copy of it.
        fields = {name: value for name, value in self.frame.fields.items() if name != self.format.messages_key}
        self.keys = BodyKeys()
        self.frame = replace(self.frame, fields=self.keys.take_from(fields))
        self.settings = params.chosen() | ({"model": model} if model and not params.model else {})
        self.settings.pop("format", None)
        self.guarding = {key: value for key, value in params.to_wire().items() if key in ("guardAppends", "guards")}
        # What was stored under one guard is not sent under another. A secret must not be guessed from its hash.
        mode = append_mode(preferences, self.guarding)
        secret = preferences.redaction_key().hex() if mode == "redact" else ""
        salt = repr((params.conversation_id, mode, params.guards, secret, params.recall))
        self.chain: Chain = workspace.chains.of(self.format, messages, salt)
        if not messages:
            raise InvalidParams("The request has no messages to prepare.")
        self.search = BranchSearch(workspace, self.chain, self.format.name, params.preset)
        self.warnings: list[MessageFinding] = []
        self.fit_params = FitParams(
            session_id="any", budget=params.budget, summarizer=params.summarizer, if_changed=True
        )
        self.shrinking = Shrinking(
            workspace, self.fit_params, fit_planner(self.fit_params, _LOW_WATER_PERCENT), needs_summary=False
        )

    def work(self) -> Prepared | SummaryWanted | None:
        """None if it has to be tried again, in the turn of the session that the search then names."""
        session = self.search.step()
        try:
            return self._prepare_in(session.id) if session else None
        except NotFound:
            if self.search.session_id in self.workspace.sessions.ids():
                raise
            return None  # it was deleted meanwhile, or was only in memory and had to make room

    def _prepare_in(self, session_id: str) -> Prepared | SummaryWanted | None:
        session = self.workspace.sessions.commit(session_id, self._reconciled)
        if not reconcile.can_continue(session, self.chain):  # another daemon took it elsewhere
            return None
        own = session.given.frame, session.given.settings
        fitted = self._fit(session)
        if isinstance(fitted, SummaryWanted):
            return fitted
        session = self.workspace.sessions.get(session_id)
        given = session.given
        if (given.hashes[-1:], given.frame, given.settings) != (self.chain.hashes[-1:], *own):
            return None  # another daemon has put its own caller's request there
        self.chain.session_id = session.id
        self.workspace.chains.remember(self.chain)
        request = reconcile.request_to_send(session, self.chain, self.frame)
        fitted.changed, fitted.request = request is not None, None
        prepared = Prepared(
            **dict(fitted),
            session_id=session.id,
            original_tokens=fitted.tokens_after + session.given.tokens_removed,
            warnings=self.warnings,
        )
        if request:
            prepared.request = self.keys.put_into(request)
        elif not self.params.if_changed:
            prepared.request = self.params.request
        return prepared

    def _reconciled(self, session: Session) -> events.Prepared | None:
        given, preferences = session.given, self.workspace.preferences()
        if not reconcile.can_continue(session, self.chain):
            return None
        keeps = given.shared_with(self.chain.hashes)
        event: events.Prepared = {"type": "prepared", "keeps": keeps, "hashes": self.chain.hashes[keeps:]}
        can_recall = self.params.recall and not self.format.has_history_at_provider(self.frame)
        frame = recall_tool.with_tool(self.format, self.frame) if can_recall else self.frame
        serves_recall = frame is not self.frame
        if (frame.system, frame.preamble) != (given.frame.system, given.frame.preamble):
            system, found = screen(preferences, self.guarding, frame.system, "system")
            preamble, more = screen(preferences, self.guarding, list(frame.preamble))
            frame, self.warnings = replace(frame, system=system, preamble=tuple(preamble)), [*found, *more]
        if change := reconcile.frame_change(given.frame, frame):
            event["frame"] = change
        if self.settings != given.settings:
            event["settings"] = self.settings
        if added := [self.format.without_cache_marks(each) for each in self.chain.messages[keeps:]]:
            check_messages(self.format, added)
            served = recall_tool.with_answers(session, added, keeps) if serves_recall else added
            event["messages"], found = screen(
                preferences, self.guarding, served, first_index=keeps + len(frame.preamble)
            )
            self.warnings += found
            event["first"] = session.archive.next_serial
            if altered := [n for n, each in enumerate(event["messages"]) if each != added[n]]:
                event["altered"] = altered
            # Replies that this session did not ask for were signed over a request without its edits.
            is_new_frame = not given.hashes and (frame != self.frame or bool(session.sections.current))
            if is_new_frame or self.search.lost_edits or keeps < given.edited_at:
                event["voidedFrom"] = 0
            elif altered:
                event["voidedFrom"] = altered[0] + 1
        return event if event.keys() - {"type", "keeps", "hashes"} else None

    def _fit(self, session: Session) -> Fitted | SummaryWanted:
        params, reading = self.fit_params, self.workspace.measure_session(session)
        budget = reading.budget(self.params.budget)
        # With no window to go by, the provider's first overflow will set one.
        params.session_id, params.budget = session.id, MAX_TOKENS if budget is None else self.params.budget
        return (
            unchanged(reading, params, budget or MAX_TOKENS) if reading.lacks_history else self.shrinking.in_session()
        )


async def observe(workspace: Workspace, params: ObserveParams) -> Observed:
    def work() -> Observed:
        if params.response:
            answer = read_answer(params.response.status, params.response.body)
        elif usage := read_usage(params.usage):
            answer = Answer(usage)
        else:
            raise InvalidParams("usage needs a prompt size, such as input_tokens, prompt_tokens or promptTokenCount.")
        planned: events.Observed | None = None

        def plan(session: Session) -> events.Observed | None:
            nonlocal planned
            planned = observing.observed(session, workspace.measure_session(session), answer)
            return planned

        session = workspace.sessions.commit(params.session_id, plan)
        return Observed(overflow=planned is not None and "cap" in planned, snapshot=workspace.snapshot_of(session, {}))

    return await workspace.run(work, params.session_id)


async def tool_for_recall(workspace: Workspace, params: RecallToolParams) -> RecallTool:
    return RecallTool(name=recall_tool.NAME, tool=recall_tool.definition(FORMATS[params.format]))


async def answer_recall(workspace: Workspace, params: RecallAnswerParams) -> RecallAnswers:
    def work() -> RecallAnswers:
        session = workspace.sessions.get(params.session_id)
        message_format = format_of(session.conversation)
        check_messages(message_format, params.messages)
        calls = recall_tool.calls_in(message_format, params.messages)
        results = [recall_tool.answer(session, call, session.archive) for call in calls]
        return RecallAnswers(messages=message_format.result_messages(results) if results else [])

    return await workspace.run(work, params.session_id)
