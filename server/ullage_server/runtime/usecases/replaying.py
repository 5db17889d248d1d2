"""`context/replay`: a conversation's calls go through `context/prepare` again, and nothing is stored."""

from dataclasses import replace

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import CannotFit, InvalidParams
from ullage_protocol.preparing import ObserveParams, PrepareParams
from ullage_protocol.replay import Replay, ReplayParams
from ullage_server.engine.billing.calls import PastCall
from ullage_server.engine.billing.comparison import Comparison, Sent
from ullage_server.engine.billing.fitted_sizes import FittedSizes
from ullage_server.engine.billing.script import Script
from ullage_server.engine.formats import usage_report
from ullage_server.engine.messages.loose_json import as_object
from ullage_server.runtime.core.work import reporter
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases.observing import observe
from ullage_server.runtime.usecases.preparing import prepare

_TRIES = 3
_NO_COMPACTION = ("repair", "stripThinking", "carry", "note", "restore")


async def replay(workspace: Workspace, params: ReplayParams) -> Replay:
    script = await workspace.with_source(params, lambda opened: Script(opened.reading))
    client, prices = _Client(workspace, params, script), workspace.preferences().rates_of
    comparison = await workspace.run(lambda: Comparison(script, params.budget, prices))
    report, shown = reporter.get(), None
    silenced = reporter.set(None)  # each call's own progress would hide that of the whole
    try:
        for done, call in enumerate(script.calls):
            if report and (percentage := 100 * done // len(script.calls)) != shown:
                report(f"Call {done + 1:,} of {len(script.calls):,}", shown := percentage)
            request = script.request(done)
            comparison.add(call, request, await client.send(call, request))
    finally:
        reporter.reset(silenced)
    return comparison.result()


class _Client:
    """Does what a real client does: prepares each request, and reports the usage that the provider would have given."""

    def __init__(self, workspace: Workspace, params: ReplayParams, script: Script) -> None:
        # Guards are off: one could refuse a call that was in fact made, and redacting stores a key.
        preferences = replace(workspace.preferences(), guard_appends="off")
        new_store, own = workspace.new_memory_store, lambda: preferences
        self._workspace = Workspace(new_store(), {}, workspace.transcripts, own, own, None, new_store)
        self._params, self._script, self._sizes = params, script, FittedSizes()

    async def send(self, call: PastCall, request: JsonObject) -> Sent:
        script, budget = self._script, self._params.budget
        chosen = {key: value for key, value in self._params.chosen().items() if value is not None}
        settings = {"model": call.model, "contextWindow": script.window, **chosen, "format": script.format.name}
        asked = PrepareParams.model_validate({**settings, "request": request, "budget": budget})
        compacted = False
        for _ in range(_TRIES):
            try:
                prepared = await prepare(self._workspace, asked)
            except (CannotFit, InvalidParams) as error:
                return Sent(request, call.tokens, refusal=error.message)
            compacted |= any(edit.kind not in _NO_COMPACTION for edit in prepared.edits)
            tokens = self._sizes.of(call, prepared)
            if call.usage is None:
                break
            usage = usage_report(tokens, call.usage.output, call.usage.reasoning)
            await observe(self._workspace, ObserveParams(session_id=prepared.session_id, usage=usage))
            # Text that the log leaves out shows only in the usage. A real request would have held it, and been fitted.
            if tokens <= budget:
                break
        return Sent(as_object(prepared.request), tokens, compacted)
