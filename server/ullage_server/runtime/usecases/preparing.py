"""`context/prepare`: a stable, small request for an agent that keeps its own history."""

import copy
import secrets
import time
from dataclasses import replace

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams
from ullage_protocol.guards import MessageFinding
from ullage_protocol.preparing import (
    Prepared,
    PrepareParams,
    RecallAnswerParams,
    RecallAnswers,
    RecallTool,
    RecallToolParams,
)
from ullage_protocol.recall_tool import NAME as RECALL_TOOL
from ullage_protocol.routes import WARNING_CODES
from ullage_protocol.settings import MAX_TOKENS
from ullage_server.engine.billing.prices import cache_terms
from ullage_server.engine.compaction.attempt import Note, SummaryWanted
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.choice import choose_token_rules, on_a_local_server
from ullage_server.engine.formats import FORMATS, check_messages, counting_routes, format_of
from ullage_server.engine.formats.requests import read_url, split_request
from ullage_server.engine.messages import hosts
from ullage_server.engine.messages.conversation import Entry, Frame
from ullage_server.engine.session import auto_recall, recall_tool
from ullage_server.engine.session.bookkeeping import Bill
from ullage_server.engine.session.state import Session
from ullage_server.engine.window import lineage, local_servers
from ullage_server.engine.window.gauge import Gauge, GaugedCount
from ullage_server.engine.window.history import digest_of
from ullage_server.engine.window.noting import noted
from ullage_server.engine.window.preparing import Aim, Outcome, Preparing, ceiling_of
from ullage_server.engine.window.records import Call, Cut, Guidance, Tip, Told
from ullage_server.engine.window.sending import Sender
from ullage_server.runtime.core import accounts
from ullage_server.runtime.core.ports import Row
from ullage_server.runtime.core.session_cache import record_for
from ullage_server.runtime.core.windows import BILL, GUIDANCE, ID_PREFIX, TIP, Seen, name_of
from ullage_server.runtime.core.work import in_thread, mark_committed, report_and_check_cancel
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases import expiry
from ullage_server.runtime.usecases.fitting import notes_on
from ullage_server.runtime.usecases.guards import append_mode, screen, screen_fields
from ullage_server.runtime.usecases.sessions import preset_events
from ullage_server.runtime.usecases.summaries import Summarising, find_model

# Lower than a session's, so that a history that only just outgrows the budget still costs less.
_LOW_WATER_PERCENT = 60
_GIVEN_ONCE = set(WARNING_CODES) - {"noSummary"}  # each failed summary is a new loss
_SERVER_CUT = (
    "The model's server dropped the start of an earlier prompt in silence. Its window seems to be {:,} tokens, "
    "so ullage now stays within that. Give the server a larger window, or set contextWindow (--context-window)."
)


async def prepare(workspace: Workspace, params: PrepareParams) -> Prepared:
    workspace = workspace.steady()
    if params.summarizer is not None:
        find_model(workspace, params.summarizer)
    await expiry.remove_idle_sessions(workspace)
    summarising = Summarising(workspace, is_dry_run=params.dry_run)
    call = _Call(workspace, params, summarising)
    return await summarising.until_done(lambda: in_thread(call.work))


class _Call:
    """One call of `context/prepare`."""

    def __init__(self, workspace: Workspace, params: PrepareParams, summarising: Summarising) -> None:
        self._workspace, self._windows, self._params = workspace, workspace.windows, params
        self._preferences, self._summarising = workspace.preferences(), summarising
        self._budget = None if params.budget == "window" else params.budget
        mode = append_mode(self._preferences, {"guardAppends": params.guard_appends})
        self._guarding = {"guardAppends": mode, "guards": params.guards}
        self._warnings: list[tuple[int, MessageFinding]] = []  # each with the position of its message

    def work(self) -> Prepared | SummaryWanted:
        self._read()
        self._find_the_last_call()
        params, history, windows = self._params, self._history, self._windows
        rules = choose_token_rules(self._settings, self._model, self._format.name)
        rules = on_a_local_server(rules) if (self._model or "") in self._last.served else rules
        sender = Sender(history, self._memo, self._frame, self._model, rules)
        sender.roles, sender.offers_recall = (
            self._preferences.tool_roles,
            recall_tool.is_callable(self._format, self._frame),
        )
        cut = windows.load(Cut, self._source, self._last.cut)
        told = windows.load(Told, self._source, self._told_name) or Told()
        guidance = self._guidance(told)
        preparing = Preparing(
            sender, self._last if cut else replace(self._last, cut=""), self._replies_then, cut, told, guidance
        )
        preparing.frame_changes = self._frame_changes
        reading = self._reading(sender, self._last.gauge)
        budget, preparing.limit = reading.budget(self._budget), reading.limit()
        # With no window to go by, the provider's first overflow will set one.
        low_water = self._settings.get("lowWaterPercent", _LOW_WATER_PERCENT) / 100
        aim = Aim(
            MAX_TOKENS if budget is None else budget,
            ceiling_of(reading),
            low_water,
            params.summarizer,
            self._summarising.summaries,
            self._is_aside,
            now=time.time() if params.at is None else params.at,
        )
        if self._settings.get("autoRecall", True) and not self._is_aside:
            preparing.recall_room = auto_recall.room_in(aim.budget)
        before = preparing.as_it_stands(repairs=not reading.lacks_history)
        self._summarising.window = reading.window()[0]
        if params.budget is None:
            rates = self._preferences.rates_of(self._model or "", before.tokens, aim.now)
            aim = replace(aim, terms=cache_terms(rates, sender.cache_seconds()))
        outcome = before if reading.lacks_history else preparing.within(aim, before, name_of)
        if isinstance(outcome, SummaryWanted):
            return outcome
        notes = [*notes_on(reading, self._budget, budget), *outcome.notes, *self._summarising.notes]
        notes += [Note("serverCut", _SERVER_CUT.format(reading.learnt_window or 0))] if self._last.was_cut else []
        codes = [note.code for note in notes]
        outcome.call = noted(sender, aim, before, outcome, codes, self._summarising.paid(params.summarizer))
        if not params.dry_run:
            report_and_check_cancel()
            notes = self._store(outcome, guidance, reading, notes)
            mark_committed()
            windows.remember(
                self._session_id,
                Seen(history, self._options, self._memo, self._given, self._passed, outcome.frame, outcome.entries),
            )
        return self._result(sender, before, outcome, aim.budget, notes)

    def _read(self) -> None:
        params, preferences, salt = self._params, self._preferences, self._windows.rows.salt()
        named, model = read_url(params.url or "")
        request = counting_routes.request_in(params.request, params.url)
        self._format, frame, messages = split_request(request, params.format or named, params.model or model)
        self._given, messages = self._format.with_preamble(frame, messages)
        if not messages:
            raise InvalidParams("The request has no messages to prepare.")
        chosen = {key: value for key, value in params.chosen().items() if value is not None and key != "format"}
        self._model = params.model or model or self._format.model_in(frame.fields) or preferences.settings.get("model")
        self._served_window = self._format.served_window(frame, params.server_window)
        if self._served_window and not params.model:
            self._model = local_servers.name_on_a_server(self._model)
        self._chosen = chosen | ({"model": self._model} if self._model else {})
        if "contextWindow" not in chosen and (
            window := self._format.window_in(frame, params.headers or {}, self._model)
        ):
            self._chosen["contextWindow"] = window
        self._settings: JsonObject = preferences.settings | self._chosen
        if self._windows.store and self._windows.store.is_shared:  # each machine has its own key
            self._preferences = replace(preferences, redaction_key=salt.encode)
        seed = digest_of(salt, self._format.name, params.conversation_id)
        # What was read under one guard is not sent under another.
        guards = preferences.guards if self._guarding["guardAppends"] != "off" else None
        can_recall = params.recall and not self._format.has_history_at_provider(frame)
        is_lent = can_recall and recall_tool.is_lent(self._format, self._given)
        options = self._guarding, guards, is_lent or (params.recall and bool(self._format.tools_in(frame.fields)))
        known = self._windows.closest(seed, options, self._format, messages)
        self._options, self._memo = options, copy.copy(known.memo)
        self._passed = known.passed_frame if known.given_frame == self._given else self._screened_frame()
        self._frame = recall_tool.with_tool(self._format, self._passed) if can_recall and not is_lent else self._passed
        adds_tool = self._frame is not self._passed
        self._serves_recall = adds_tool or is_lent
        self._frame_changes = ["recall"] * adds_tool + ["redacted"] * (self._passed != self._given)
        self._history = known.history.followed_by(messages, self._screened)
        last = self._history.entries[-1]
        self._is_aside = self._format.asks_for_a_summary(frame, last.message) or (
            last.view.is_users_side and hosts.asks_for_a_summary(last.view.text)
        )

    def _screened_frame(self) -> Frame:
        frame = self._given
        system, found = screen(self._preferences, self._guarding, frame.system, "system")
        preamble, more = screen(self._preferences, self._guarding, list(frame.preamble))
        fields, rest = screen_fields(self._preferences, self._guarding, self._format, frame.fields)
        self._warnings += [(-1, each) for each in (*found, *more, *rest)]
        return Frame(fields, system, "", tuple(preamble))

    def _screened(self, message: JsonObject, earlier: list[Entry]) -> tuple[JsonObject, bool]:
        answered = recall_tool.with_answers(self._format, message, earlier) if self._serves_recall else message
        index = len(earlier) + len(self._given.preamble)
        (passed,), found = screen(self._preferences, self._guarding, [answered], first_index=index)
        self._warnings += [(len(earlier), each) for each in found]
        return passed, answered is not message

    def _find_the_last_call(self) -> None:
        """And the session: that call's, or a new one for a history that leaves it."""
        windows, history = self._windows, self._history
        self._opening = digest_of(history.points[0].key, self._given.system, self._given.preamble)
        found, row = windows.earlier_call(history, self._opening) or (None, None)
        self._last = self._on_its_server(windows.decoded(Call, row) or Call())
        self._source, self._told_name = found.session_id if found else "", self._last.told
        self._replies_then = found.replies if found else None
        self._goes_on = bool(found and lineage.goes_on(found, history, is_answered=self._last.is_answered))
        if found and (self._goes_on or self._is_aside):
            self._session_id = found.session_id
        else:
            # The same on every daemon, as long as no other conversation has opened alike.
            self._session_id = ID_PREFIX + digest_of(history.points[0].key)
            if found or windows.follows(self._session_id):
                self._session_id = ID_PREFIX + secrets.token_hex(10)
        if found and not self._goes_on and not found.is_exact and found.replies == history.replies:
            self._told_name = self._last.told_before  # that call had messages which this history lacks
        if self._is_aside and (retried := windows.load(Call, self._session_id, history.name_at(len(history.entries)))):
            self._last, self._replies_then = self._on_its_server(retried), history.replies

    def _on_its_server(self, call: Call) -> Call:
        return local_servers.with_served_window(call, self._model or "", self._served_window)

    def _guidance(self, told: Told) -> Guidance:
        if self._goes_on:
            return self._windows.load(Guidance, self._session_id, GUIDANCE) or told.guidance
        if self._told_name:
            return told.guidance
        session = Session("preset")
        for event in preset_events(self._workspace, session, self._params.preset):
            session.apply(record_for(session, event, 1))
        return Guidance(session.sections.current, session.reminders)

    def _reading(self, sender: Sender, gauge: Gauge) -> Reading:
        count = GaugedCount(sender.sizer.token_rules, self._format, gauge, self._model)
        conversation = sender.conversation(self._frame, [])
        return Reading(
            conversation,
            count,
            self._settings,
            self._model,
            self._preferences.window_of,
            learnt_window=self._last.windows.get(self._model or ""),
            cap=self._last.cap,
        )

    def _store(self, outcome: Outcome, guidance: Guidance, reading: Reading, notes: list[Note]) -> list[Note]:
        """Gives the notes, with those on the store and the config, and without those that were given before."""
        windows, history, session_id, last = self._windows, self._history, self._session_id, self._last
        point, name = history.points[-1], history.name_at(len(history.entries))
        told = name_of(outcome.told) if outcome.told != Told() else ""
        is_retry = self._replies_then == history.replies
        call = replace(outcome.call, told=told, told_before=last.told_before if is_retry else self._told_name)
        is_new = session_id != self._source
        rows = [
            windows.row(session_id, own, record)
            for own, record, was in ((call.cut, outcome.cut, last.cut), (told, outcome.told, last.told))
            if own and (is_new or own != was)
        ]
        if is_new:
            conversation_id = self._params.conversation_id
            rows.append(accounts.new_row(windows, session_id, conversation_id, has_replies=bool(history.replies)))
        if is_new and guidance != Guidance():
            rows.append(windows.row(session_id, GUIDANCE, guidance))
        if spent := self._summarising.spent:
            bill = windows.load(Bill, session_id, BILL) or Bill()
            for usage in spent:
                bill.add(usage)
            rows.append(windows.row(session_id, BILL, bill))
        if outcome.cut and self._replies_then is None and not self._is_aside:
            rows += self._row_at_the_cut(outcome.cut, call)
        old_row = None if is_new else windows.rows.get(session_id, TIP)
        old = windows.decoded(Tip, old_row)
        tip = Tip(
            name,
            self._format.name,
            self._model,
            self._chosen,
            reading.asked_output,
            len(outcome.entries),
            history.replies,
            old.revision + 1 if old else 1,
            old.created_at if old else time.time(),
        )
        # The agent goes on from its summary or from its last call, and never from its request for that summary.
        keys = (None, None) if self._is_aside else (point.key, point.loose_key or self._opening)
        rows.append(
            windows.row(
                session_id, TIP, tip, *((old_row.key, old_row.loose_key) if old_row and self._is_aside else keys)
            )
        )
        # A one-off request leaves nothing behind. A large first call may decide the size of the second.
        is_lasting = bool(history.replies or call.changes) or 2 * outcome.tokens > (
            reading.budget(self._budget) or MAX_TOKENS
        )
        call = replace(call, is_lasting=is_lasting)
        for _ in range(2):  # again if the store has only now failed, so that the record shows the warning as given
            troubles = _troubles(windows.rows.failure, self._preferences.problem)
            fresh = [note for note in (*notes, *troubles) if note.code not in last.warned]
            call = replace(
                call, warned=sorted({*last.warned, *(note.code for note in fresh if note.code in _GIVEN_ONCE)})
            )
            call = replace(call, troubles=sorted({*call.troubles, *(note.code for note in troubles)}))
            failure = windows.rows.failure
            windows.rows.put([*rows, windows.row(session_id, name, call, *keys)], is_lasting=is_lasting)
            if failure or not windows.rows.failure:
                break
        return fresh

    def _row_at_the_cut(self, cut: Cut, call: Call) -> list[Row]:
        """A history that was first seen late has no earlier calls, from which a branch could take its cut."""
        later = (point for point in self._history.points[1:-1] if point.start >= cut.plan.end)
        anchor = replace(call, changes="unknown", earlier_changes="unknown", told="", gauge=Gauge())
        return [self._windows.row(self._session_id, "0-cut", anchor, point.key) for point in list(later)[:1]]

    def _result(self, sender: Sender, before: Outcome, outcome: Outcome, budget: int, notes: list[Note]) -> Prepared:
        history, gauge = self._history, outcome.call.gauge
        is_changed = outcome.frame != self._given or outcome.entries != history.entries or bool(outcome.call.changes)
        unseen = history.end_of(self._replies_then) if self._replies_then is not None else 0
        request = sender.request(outcome.frame, outcome.entries) if is_changed else None
        request = request and counting_routes.body_with(request, self._params.request, self._params.url)
        return Prepared(
            request=request or (None if self._params.if_changed else self._params.request),
            changed=is_changed,
            tokens_before=before.tokens,
            tokens_after=outcome.tokens,
            edits=outcome.edits,
            cached_tokens_lost=0 if outcome is before else before.cached_tokens_lost(outcome, sender, unseen),
            budget=budget,
            margin=outcome.margin,
            revision=None,
            headers=self._format.needed_headers(outcome.frame),
            notes=[note.text for note in notes],
            note_codes=[note.code for note in notes],
            session_id=self._session_id,
            call_id=f"{history.name_at(len(history.entries))}.{gauge.estimate}",
            original_tokens=outcome.tokens + outcome.call.baseline.left_out,
            warnings=[each for n, each in self._warnings if n >= min(unseen, history.points[-1].start) or n < 0],
        )


def _troubles(store: str | None, config: str | None) -> list[Note]:
    """Takes the cause of each failure, if there is one."""
    notes = []
    if store is not None:
        notes.append(
            Note("storeFailed", f"{store} ullage goes on in memory, so a restart will miss the prompt cache once.")
        )
    if config is not None:
        notes.append(Note("configBroken", f"{config} ullage goes on with the settings that it had."))
    return notes


async def tool_for_recall(workspace: Workspace, params: RecallToolParams) -> RecallTool:
    return RecallTool(name=RECALL_TOOL, tool=recall_tool.definition(FORMATS[params.format]))


async def answer_recall(workspace: Workspace, params: RecallAnswerParams) -> RecallAnswers:
    def work() -> RecallAnswers:
        session = workspace.sessions.get(params.session_id)
        message_format = format_of(session.conversation)
        check_messages(message_format, params.messages)
        results = [
            recall_tool.answer(call, session.archive) for call in recall_tool.calls_in(message_format, params.messages)
        ]
        return RecallAnswers(messages=message_format.result_messages(results) if results else [])

    return await workspace.run(work, params.session_id)
