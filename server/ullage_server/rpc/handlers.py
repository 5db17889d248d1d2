"""Which use case answers which method of the table."""

from collections.abc import Awaitable, Callable
from typing import Any

from ullage_protocol import methods
from ullage_server.runtime.agents.runs import Runs
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases import (
    charging,
    context,
    fitting,
    guards,
    observing,
    preparing,
    reminders,
    replaying,
    sessions,
    showing,
    subscriptions,
)

USE_CASES: dict[str, Callable[[Workspace, Any], Awaitable[Any]]] = {
    methods.SESSION_CREATE.name: sessions.create,
    methods.SESSION_APPEND.name: sessions.append,
    methods.SESSION_GET.name: sessions.get,
    methods.SESSION_UPDATE.name: sessions.update,
    methods.SESSION_SAVE.name: sessions.save,
    methods.SESSION_LOAD.name: sessions.load,
    methods.SESSION_LIST.name: sessions.list_all,
    methods.CONTEXT_COUNT.name: context.count,
    methods.CONTEXT_SNAPSHOT.name: context.snapshot,
    methods.CONTEXT_REPORT.name: context.report,
    methods.CONTEXT_SUBSCRIBE.name: subscriptions.subscribe,
    methods.CONTEXT_UNSUBSCRIBE.name: subscriptions.unsubscribe,
    methods.CONTEXT_DIGEST.name: fitting.digest,
    methods.CONTEXT_LINT.name: fitting.lint,
    methods.CONTEXT_FIT.name: fitting.fit,
    methods.CONTEXT_PREPARE.name: preparing.prepare,
    methods.CONTEXT_OBSERVE.name: observing.observe,
    methods.CONTEXT_UNFITTED.name: charging.unfitted,
    methods.CONTEXT_SEEN.name: showing.seen,
    methods.CONTEXT_REPLAY.name: replaying.replay,
    methods.RECALL_TOOL.name: preparing.tool_for_recall,
    methods.RECALL_ANSWER.name: preparing.answer_recall,
    methods.CONTEXT_COMPACT.name: fitting.compact,
    methods.CONTEXT_PIN.name: fitting.pin,
    methods.CONTEXT_RECALL.name: fitting.recall,
    methods.SESSION_COPY.name: sessions.copy,
    methods.SESSION_UNDO.name: fitting.undo,
    methods.SECTION_SET.name: reminders.set_section,
    methods.SECTION_REMOVE.name: reminders.remove_section,
    methods.SECTION_RENDER.name: reminders.render_sections,
    methods.INJECT_ADD.name: reminders.add_rule,
    methods.INJECT_REMOVE.name: reminders.remove_rule,
    methods.INJECT_CHECK.name: reminders.check_rules,
    methods.GUARD_CHECK.name: guards.check,
}

OF_RUNS: dict[str, Callable[[Runs, Any], Awaitable[Any]]] = {
    methods.SESSION_DELETE.name: Runs.delete_session,
    methods.TOOL_REGISTER.name: Runs.register_tool,
    methods.HOOK_REGISTER.name: Runs.register_hook,
    methods.AGENT_REGISTER.name: Runs.register,
    methods.AGENT_LIST.name: Runs.list_agents,
    methods.AGENT_RUN.name: Runs.run,
    methods.AGENT_RUN_MANY.name: Runs.run_many,
    methods.AGENT_STATUS.name: Runs.status,
    methods.AGENT_SIGNAL.name: Runs.signal,
    methods.AGENT_CANCEL.name: Runs.cancel,
    methods.AGENT_RESUME.name: Runs.resume,
}
