"""Counting, the snapshot and the report."""

from dataclasses import replace
from itertools import pairwise

from ullage_protocol.base import JsonObject
from ullage_protocol.bill import Advice, Cost
from ullage_protocol.context import Count, CountParams, Snapshot
from ullage_protocol.prompt import PromptOptions
from ullage_protocol.report import Compaction, Report, ReportParams
from ullage_protocol.settings import SourceParams
from ullage_server.engine.billing.advice import advise
from ullage_server.engine.billing.calls import past_calls
from ullage_server.engine.billing.cost import RunningBill, build_cost
from ullage_server.engine.billing.misses import find_misses
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.choice import choose_token_rules
from ullage_server.engine.messages.conversation import SubAgent
from ullage_server.engine.report import build_report
from ullage_server.engine.transcripts.base import spend_with
from ullage_server.runtime.core.followed import latest_seen, session_of
from ullage_server.runtime.core.workspace import Opened, Workspace
from ullage_server.runtime.usecases.showing import Watched, watched

_OF_THE_LOG = ("timeline", "growth_per_call", "compactions", "sub_agents", "source", "problems")
_ASSUME_ALL_WAS_SENT = ("repeatedRead", "largeResult")


def count_text(workspace: Workspace, text: str, chosen: JsonObject) -> int:
    settings = workspace.preferences().settings | {key: value for key, value in chosen.items() if value is not None}
    return choose_token_rules(settings, settings.get("model"), settings.get("format", "")).estimate(text)


async def count(workspace: Workspace, params: CountParams) -> Count:
    def of_text() -> Count:
        return Count(tokens=count_text(workspace, params.text or "", params.chosen()))

    def of_source(opened: Opened) -> Count:
        reading = opened.reading
        return Count(
            tokens=reading.used
            if reading.running_count.token_rules.adapts
            else reading.running_count.shown + reading.upcoming
        )

    return await (workspace.with_source(params, of_source) if params.text is None else workspace.run(of_text))


async def snapshot(workspace: Workspace, params: SourceParams) -> Snapshot:
    if known := workspace.at_hand(params):
        return known[1].snapshot

    def work() -> Snapshot:
        counts = None if params.session_id else workspace.read_outside(params.path, params.request, params)
        found = watched(workspace, params, counts.conversation if counts else None)
        if found and found.is_active:
            return found.shown_in(found.reading.snapshot())
        if counts is None:
            return workspace.snapshot_of(workspace.sessions.get(params.session_id or ""), params.chosen())
        own = workspace.measure(counts, params.chosen()).snapshot()
        return found.shown_in(own) if found else own

    return await workspace.run(work, params.session_id, path=params.path)


async def report(workspace: Workspace, params: ReportParams) -> Report:
    def build(opened: Opened) -> Report:
        session, reading = opened.session, opened.reading
        found = watched(workspace, params, reading.conversation)
        options = params.prompt_options or PromptOptions.model_validate(
            session.options.prompt_options if session else {}
        )
        sections = [*(session.options.provider_sections if session else []), *(params.provider_sections or [])]
        sub_agents = {} if params.path is None else workspace.transcripts.sub_agent_calls(params.path, opened.counts)
        compactions, cwd = found.compactions if found else [], params.cwd or reading.conversation.cwd
        bill = _bill(workspace, opened, sub_agents, {each.tokens_after for each in compactions})
        built = build_report(reading, options, sections, cwd, *bill)
        if found and found.is_active and not session:
            sent = build_report(_as_sent(workspace, found, reading, params.chosen()), options, sections, cwd, *bill)
            built = sent.model_copy(update={name: getattr(built, name) for name in _OF_THE_LOG})
        if session:
            built.problems += session.store_problems
        built.sub_agents = spend_with(built.sub_agents, sub_agents)
        return _with_compactions(found.shown_in(built), compactions) if found else built

    return await workspace.with_source(params, build)


def _as_sent(workspace: Workspace, found: Watched, log: Reading, chosen: JsonObject) -> Reading:
    """The log still holds all that ullage has removed. It has to do where this daemon has not seen the request."""
    session_id = found.standing.session_id
    if latest_seen(workspace.windows, session_id, found.standing.tip):
        return workspace.measure_session(session_of(workspace.windows, session_id, needs_messages=False), chosen)
    return replace(log, settings=found.reading.settings)


def _with_compactions(built: Report, compactions: list[Compaction]) -> Report:
    sizes = {each.tokens_after for each in compactions}
    for before, call in pairwise(built.timeline):
        if call.prompt_tokens in sizes and call.prompt_tokens < before.prompt_tokens:
            call.compacted, call.growth = True, None
    built.compactions += compactions
    built.compacted |= bool(compactions)
    if built.growth_per_call and built.headroom_tokens is not None:
        built.calls_left = built.headroom_tokens // built.growth_per_call
    return built


def _bill(
    workspace: Workspace, opened: Opened, sub_agents: dict[str, SubAgent], compacted_to: set[int]
) -> tuple[Cost, list[Advice]]:
    """A log does not show ullage's compactions, so the calls that follow them are told by their measured sizes."""
    reading, preferences = opened.reading, workspace.preferences()
    calls = past_calls(reading)
    misses = [
        miss._replace(cause="ullageCompaction") if miss.usage.prompt in compacted_to and miss.cause != "pause" else miss
        for miss in find_misses(calls, reading.conversation)
    ]
    cost = build_cost(reading, misses, sub_agents, _running_bill(opened), preferences.rates_of)
    advice = advise(reading, calls, misses, preferences.rates_of, preferences.tool_roles)
    return cost, [each for each in advice if not (compacted_to and each.kind in _ASSUME_ALL_WAS_SENT)]


def _running_bill(opened: Opened) -> RunningBill | None:
    if opened.session:
        return RunningBill(opened.session.bill.total, list(opened.session.bill.calls.values()))
    imported = opened.reading.conversation.imported
    return RunningBill(imported.spend) if imported and imported.spend else None
