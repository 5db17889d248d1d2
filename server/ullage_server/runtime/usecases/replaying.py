"""`context/replay`: a conversation's calls go through `context/prepare` again, and nothing is stored."""

from dataclasses import replace
from functools import partial

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams
from ullage_protocol.preparing import ObserveParams, PrepareParams
from ullage_protocol.replay import Replay, ReplayParams
from ullage_protocol.settings import MAX_TOKENS
from ullage_server.engine.billing.calls import PastCall
from ullage_server.engine.billing.comparison import Comparison
from ullage_server.engine.billing.fitted_sizes import FittedSizes
from ullage_server.engine.billing.script import Script, Sent
from ullage_server.engine.formats import usage_report
from ullage_server.engine.messages.loose_json import as_object
from ullage_server.runtime.core.followed import latest_seen, tip_of
from ullage_server.runtime.core.work import reporter
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases.observing import observe
from ullage_server.runtime.usecases.preparing import prepare

_TRIES = 3
_NO_COMPACTION = ("repair", "stripThinking", "carry", "note", "restore")


async def replay(workspace: Workspace, params: ReplayParams) -> Replay:
    if params.session_id:
        params = await workspace.run(partial(_with_the_agents_history, workspace, params), params.session_id)
    script = await workspace.with_source(params, lambda opened: Script(opened.reading))
    client, prices = _Client(workspace, params, script), workspace.preferences().rates_of
    budget = None if params.budget == "window" else params.budget
    comparison = await workspace.run(lambda: Comparison(script, budget, prices))
    report, shown = reporter.get(), None
    silenced = reporter.set(None)  # each call's own progress would hide that of the whole
    try:
        for done, call in enumerate(script.calls):
            if report and (percentage := 100 * done // len(script.calls)) != shown:
                report(f"Call {done + 1:,} of {len(script.calls):,}", shown := percentage)
            request = script.request(done)
            comparison.add(request, await client.send(call, request))
    finally:
        reporter.reset(silenced)
    return comparison.result(client.limit if params.budget == "window" else budget)


def _with_the_agents_history(workspace: Workspace, params: ReplayParams) -> ReplayParams:
    """As a session, an agent's conversation shows what was sent, which is already compacted."""
    windows, session_id = workspace.windows, params.session_id or ""
    if not windows.follows(session_id) or not (
        seen := latest_seen(windows, session_id, tip := tip_of(windows, session_id)[0])
    ):
        return params
    request = seen.history.format.compose(seen.passed_frame, [entry.message for entry in seen.history.entries])
    given = {"session_id": None, "request": request, "format": tip.format, "model": params.model or tip.model}
    return params.model_copy(update=given)


class _Client:
    """Does what a real client does: prepares each request, and reports the usage that the provider would have given."""

    def __init__(self, workspace: Workspace, params: ReplayParams, script: Script) -> None:
        # Guards are off: one could refuse a call that was in fact made, and redacting stores a key.
        preferences = replace(workspace.preferences(), guard_appends="off")
        new_store, own = workspace.new_memory_store, lambda: preferences
        self._workspace = Workspace(new_store(), {}, workspace.transcripts, own, own, None, new_store)
        self._params, self._script, self._sizes = params, script, FittedSizes(script)
        self._at = next((call.at for call in script.calls if call.at is not None), None)
        self._why_over = "Their latest messages are too large for the budget."
        self.limit: int | None = None  # the budget that applied to the latest call

    async def send(self, call: PastCall, request: JsonObject) -> Sent:
        script, self._at = self._script, self._at if call.at is None else call.at
        chosen = {key: value for key, value in self._params.chosen().items() if value is not None}
        settings = {"model": call.model, "contextWindow": script.window, **chosen, "format": script.format.name}
        settings |= {"budget": self._params.budget, "at": self._at}
        asked = PrepareParams.model_validate({**settings, "request": request})
        compacted = False
        for _ in range(_TRIES):
            try:
                prepared = await prepare(self._workspace, asked)
            except InvalidParams as error:
                return Sent(script.messages_in(request), call.tokens, problem=error.message)
            notes = dict(zip(prepared.note_codes, prepared.notes, strict=True))
            self._why_over = notes.get("overBudget", self._why_over)
            sent, is_cut = as_object(prepared.request), any(edit.kind not in _NO_COMPACTION for edit in prepared.edits)
            compacted |= is_cut
            if call.usage is None:
                tokens = prepared.tokens_after if prepared.original_tokens > prepared.tokens_after else call.tokens
                break
            tokens = self._sizes.of(call, request, sent, is_compacted=is_cut)
            usage = usage_report(tokens, call.usage.output, call.usage.reasoning)
            await observe(self._workspace, ObserveParams(session_id=prepared.session_id, usage=usage))
            # Text that the log leaves out shows only in the usage. A real request would have held it, and been fitted.
            if not prepared.tokens_after <= prepared.budget < tokens:
                break
        self.limit = prepared.budget if prepared.budget < MAX_TOKENS else None
        problem = self._why_over if tokens > prepared.budget else None
        return Sent(script.messages_in(sent), tokens, compacted, problem)
