"""Sections and reminder rules."""

from ullage_protocol.reminders import (
    AddRuleParams,
    CheckRulesParams,
    Reminders,
    RemoveRuleParams,
    Rendered,
    RuleId,
    SectionLabelParams,
    SectionParams,
)
from ullage_protocol.sessions import Summary
from ullage_protocol.settings import SessionParams, Settings
from ullage_server.engine.session import commands, sections
from ullage_server.engine.session.delivery import moment_of
from ullage_server.engine.session.events import Event
from ullage_server.engine.session.reminders import matches
from ullage_server.engine.session.state import Session
from ullage_server.runtime.core.workspace import Workspace


async def set_section(workspace: Workspace, params: SectionParams) -> Summary:
    return await workspace.change(
        params.session_id, lambda s: commands.section_set(s, params.label, params.content, params.priority)
    )


async def remove_section(workspace: Workspace, params: SectionLabelParams) -> Summary:
    return await workspace.change(params.session_id, lambda s: commands.section_set(s, params.label, None))


async def render_sections(workspace: Workspace, params: SessionParams) -> Rendered:
    def work() -> Rendered:
        session = workspace.sessions.commit(params.session_id, lambda session: None)
        return Rendered(text=sections.render(session.sections.current))

    return await workspace.run(work, params.session_id)


async def add_rule(workspace: Workspace, params: AddRuleParams) -> RuleId:
    def work() -> RuleId:
        session = workspace.sessions.commit(params.session_id, lambda s: commands.rule_added(s, params.rule))
        return RuleId(rule_id=next(reversed(session.reminders.rules)))

    return await workspace.run(work, params.session_id)


async def remove_rule(workspace: Workspace, params: RemoveRuleParams) -> RuleId:
    await workspace.change(params.session_id, lambda s: commands.rule_removed(s, params.rule_id))
    return RuleId(rule_id=params.rule_id)


async def check_rules(workspace: Workspace, params: CheckRulesParams) -> Reminders:
    session_id = params.session_id
    if session_id is None:
        return Reminders(reminders=[rule.content for rule in params.rules or [] if matches(rule, params)])
    due = Reminders(reminders=[])

    def plan(session: Session) -> Event | None:
        if params.path is None:
            now = moment_of(workspace.measure_session(session), session.turns.count)
        else:
            counts = workspace.read_outside(params.path, None, Settings())
            hosts_own = {"contextWindow": params.context_window, "reserveTokens": params.reserve_tokens}
            reading = workspace.measure(counts, session.options.settings, hosts_own)
            now = moment_of(reading, len(reading.running_count.calls))
        schedule = session.reminders.in_checks
        marks = schedule.due(session.reminders.rules, now)
        due.reminders = [session.reminders.rules[rule_id].content for rule_id in marks]
        # A transcript shrinks without the session's knowing, so its fall below a threshold is recorded here.
        has_fallen = params.path is not None and any(
            mark.get("tokens", 0) > now.tokens for mark in schedule.marks.values()
        )
        return {"type": "checked", "marks": marks, "tokens": now.tokens} if marks or has_fallen else None

    await workspace.run(
        lambda: workspace.sessions.commit(session_id, plan, revises=False), session_id, path=params.path
    )
    return due
