"""Counting, the snapshot and the report."""

from ullage_protocol.base import JsonObject
from ullage_protocol.bill import Advice, Cost
from ullage_protocol.context import Count, CountParams, Snapshot
from ullage_protocol.prompt import PromptOptions
from ullage_protocol.report import Report, ReportParams
from ullage_protocol.settings import SourceParams
from ullage_server.engine.billing.advice import advise
from ullage_server.engine.billing.calls import past_calls
from ullage_server.engine.billing.cost import RunningBill, build_cost
from ullage_server.engine.billing.misses import find_misses
from ullage_server.engine.counting.choice import choose_token_rules
from ullage_server.engine.messages.conversation import SubAgent
from ullage_server.engine.report import build_report
from ullage_server.engine.transcripts.base import spend_with
from ullage_server.runtime.core.workspace import Opened, Workspace
from ullage_server.runtime.usecases.observing import reading_of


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
    if (session_id := params.session_id) is None:
        return await workspace.with_source(params, lambda opened: opened.reading.snapshot())

    def of_session() -> Snapshot:
        if workspace.windows.follows(session_id):
            return reading_of(workspace, session_id, params.chosen()).snapshot()
        return workspace.snapshot_of(workspace.sessions.get(session_id), params.chosen())

    return await workspace.run(of_session, session_id)


async def report(workspace: Workspace, params: ReportParams) -> Report:
    def build(opened: Opened) -> Report:
        session = opened.session
        options = params.prompt_options or PromptOptions.model_validate(
            session.options.prompt_options if session else {}
        )
        sections = [*(session.options.provider_sections if session else []), *(params.provider_sections or [])]
        sub_agents = {} if params.path is None else workspace.transcripts.sub_agent_calls(params.path, opened.counts)
        built = build_report(
            opened.reading,
            options,
            sections,
            params.cwd or opened.reading.conversation.cwd,
            *_bill(workspace, opened, sub_agents),
        )
        if session:
            built.problems += session.store_problems
        built.sub_agents = spend_with(built.sub_agents, sub_agents)
        return built

    return await workspace.with_source(params, build)


def _bill(workspace: Workspace, opened: Opened, sub_agents: dict[str, SubAgent]) -> tuple[Cost, list[Advice]]:
    reading, preferences = opened.reading, workspace.preferences()
    calls = past_calls(reading)
    misses = list(find_misses(calls, reading.conversation))
    cost = build_cost(reading, misses, sub_agents, _running_bill(opened), preferences.rates_of)
    return cost, advise(reading, calls, misses, preferences.rates_of, preferences.tool_roles)


def _running_bill(opened: Opened) -> RunningBill | None:
    if opened.session:
        return RunningBill(opened.session.bill.total, list(opened.session.bill.calls.values()))
    imported = opened.reading.conversation.imported
    return RunningBill(imported.spend) if imported and imported.spend else None
