"""Counting, the snapshot and the report."""

from weakref import WeakKeyDictionary

from ullage_protocol.base import JsonObject
from ullage_protocol.context import Count, CountParams, Snapshot
from ullage_protocol.prompt import PromptOptions
from ullage_protocol.report import Report, ReportParams
from ullage_protocol.settings import SourceParams
from ullage_server.engine.counting.choice import choose_tariff
from ullage_server.engine.report import build_report
from ullage_server.engine.session.state import Session
from ullage_server.runtime.ports import Preferences
from ullage_server.runtime.workspace import Opened, Workspace


def count_text(workspace: Workspace, text: str, chosen: JsonObject) -> int:
    settings = {
        **workspace.preferences().settings,
        **{key: value for key, value in chosen.items() if value is not None},
    }
    tariff = choose_tariff(
        settings.get("counter"), settings.get("charsPerToken"), settings.get("model"), settings.get("format", "")
    )
    return round(tariff.text(text) * tariff.ratio)


async def count(workspace: Workspace, params: CountParams) -> Count:
    def of_text() -> Count:
        return Count(tokens=count_text(workspace, params.text or "", params.chosen()))

    def of_source(opened: Opened) -> Count:
        reading = opened.reading
        return Count(tokens=reading.used if reading.gauge.tariff.adapts else reading.gauge.shown + reading.upcoming)

    return await (workspace.with_source(params, of_source) if params.text is None else workspace.run(of_text))


# Each session's last snapshot, and what it depended on. Status lines ask far more often than anything changes.
_remembered: WeakKeyDictionary[Session, tuple[int, JsonObject, Preferences, Snapshot]] = WeakKeyDictionary()


async def snapshot(workspace: Workspace, params: SourceParams) -> Snapshot:
    chosen, session_id = params.chosen(), params.session_id
    session = workspace.sessions.if_current(session_id) if session_id and workspace.turns.is_free(session_id) else None
    if (
        session
        and (last := _remembered.get(session))
        and last[:2] == (session.sequence, chosen)
        and last[2] is workspace.preferences()
    ):
        return last[3]

    def take(opened: Opened) -> Snapshot:
        preferences, taken = workspace.preferences(), opened.reading.snapshot()
        if opened.session:
            _remembered[opened.session] = opened.session.sequence, chosen, preferences, taken
        return taken

    return await workspace.with_source(params, take)


async def report(workspace: Workspace, params: ReportParams) -> Report:
    def build(opened: Opened) -> Report:
        session = opened.session
        options = params.prompt_options or PromptOptions.model_validate(session.prompt_options if session else {})
        sections = [*(session.provider_sections if session else []), *(params.provider_sections or [])]
        built = build_report(opened.reading, options, sections, params.cwd or opened.reading.conversation.cwd)
        if session:
            built.problems += session.problems
        if params.path is not None:
            built.sub_agents = workspace.transcripts.sub_agents(params.path, opened.meter)
        return built

    return await workspace.with_source(params, build)
