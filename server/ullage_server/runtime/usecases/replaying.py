"""`context/replay`: a conversation's calls go through `context/prepare` again, and nothing is stored."""

from dataclasses import replace

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import CannotFit, InvalidParams
from ullage_protocol.preparing import ObserveParams, PrepareParams
from ullage_protocol.replay import Replay, ReplayParams
from ullage_server.engine.billing.calls import PastCall
from ullage_server.engine.billing.comparison import Comparison, Sent
from ullage_server.engine.billing.script import Script
from ullage_server.engine.formats import usage_report
from ullage_server.engine.messages.loose_json import as_object
from ullage_server.runtime.core.work import reporter
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases.preparing import observe, prepare

_TRIES = 3


async def replay(workspace: Workspace, params: ReplayParams) -> Replay:
    script = await workspace.with_source(params, lambda opened: Script(opened.reading))
    # Guards are off: one could refuse a call that was in fact made, and redacting stores a key.
    preferences = replace(workspace.preferences(), keep_days=0, guard_appends="off")
    # A store of its own, since with `keep_days=0` the expiry would empty one that is in use.
    scratch = Workspace(
        workspace.new_memory_store(), {}, workspace.transcripts, lambda: preferences, workspace.new_memory_store
    )
    comparison = await workspace.run(lambda: Comparison(script, params.budget, preferences.rates_of))
    report, shown = reporter.get(), None
    silenced = reporter.set(None)  # each call's own progress would hide that of the whole
    try:
        for done, call in enumerate(script.calls):
            if report and (percentage := 100 * done // len(script.calls)) != shown:
                report(f"Call {done + 1:,} of {len(script.calls):,}", shown := percentage)
            request = script.request(done)
            comparison.add(call, request, await _send(scratch, params, script, call, request))
    finally:
        reporter.reset(silenced)
    return comparison.result()


async def _send(scratch: Workspace, params: ReplayParams, script: Script, call: PastCall, request: JsonObject) -> Sent:
    """Does what a client does: prepares the request, and reports the usage that the provider would have given."""
    of_source = {"model": call.model, "contextWindow": script.window}
    settings = of_source | {key: value for key, value in params.chosen().items() if value is not None}
    asked = PrepareParams.model_validate(
        {**settings, "format": script.format.name, "request": request, "budget": params.budget}
    )
    compacted = False
    for _ in range(_TRIES):
        try:
            prepared = await prepare(scratch, asked)
        except (CannotFit, InvalidParams) as error:
            return Sent(request, call.tokens, refusal=error.message)
        compacted |= any(edit.kind not in ("repair", "stripThinking", "note") for edit in prepared.edits)
        removed = prepared.original_tokens - prepared.tokens_after
        tokens = max(call.tokens - removed, min(call.tokens, script.frame_tokens))
        if call.usage is None:
            tokens = prepared.tokens_after if prepared.changed else call.tokens
            break
        usage = usage_report(tokens, call.usage.output, call.usage.reasoning)
        await observe(scratch, ObserveParams(session_id=prepared.session_id, usage=usage))
        # Text that the log leaves out shows only in the usage. A real request would have held it, and been fitted.
        if tokens <= params.budget:
            break
    return Sent(as_object(prepared.request), tokens, compacted)
