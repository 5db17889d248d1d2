"""The one table of methods. Dispatch, the typed clients, OpenRPC and the reference page all come from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, cast

from ullage_protocol import (
    agents,
    context,
    daemon,
    fitting,
    guards,
    preparing,
    reminders,
    replay,
    report,
    seen,
    sessions,
)
from ullage_protocol.base import JsonObject, Params, Result
from ullage_protocol.errors import (
    AlreadyExists,
    Cancelled,
    CannotFit,
    Conflict,
    LimitReached,
    ModelError,
    NotFound,
    Terminated,
    TooLarge,
    Tripwire,
    UllageError,
    Unavailable,
    Unreadable,
    Unwritable,
)
from ullage_protocol.settings import SessionParams, SourceParams

P = ParamSpec("P")
R = TypeVar("R", bound=Result)

METHODS: dict[str, "Method[..., Any]"] = {}
# Those that the server sends to a client.
CLIENT_METHODS: dict[str, "Method[..., Any]"] = {}


@dataclass(frozen=True)
class Method(Generic[P, R]):
    name: str
    # Typed as the model's constructor, so that clients get its keyword arguments checked.
    params: Callable[P, Params]
    result: type[R]  # `Result` itself for a notification, which has no answer
    summary: str
    errors: tuple[type[UllageError], ...]
    # A test sends the examples to one server, in table order.
    example: JsonObject
    to_client: bool = False

    def __post_init__(self) -> None:
        (CLIENT_METHODS if self.to_client else METHODS)[self.name] = self

    @property
    def params_model(self) -> type[Params]:
        return cast(type[Params], self.params)


_READ = (NotFound, Unreadable, Unavailable)
_READ_SOURCE = (*_READ, TooLarge)
_WRITE = (*_READ, LimitReached, Unwritable)
_DEMO = {"sessionId": "demo"}

SESSION_CREATE = Method(
    "session/create",
    sessions.CreateParams,
    sessions.Summary,
    "Start a session: empty, from a request or a file, or as a fork.",
    (AlreadyExists, TooLarge, Tripwire, *_WRITE),
    {**_DEMO, "model": "claude-sonnet-4-5", "system": "Be brief."},
)
SESSION_APPEND = Method(
    "session/append",
    sessions.AppendParams,
    sessions.Appended,
    "Add messages. They are on disk before the answer comes.",
    (Conflict, Tripwire, *_WRITE),
    {
        **_DEMO,
        "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}],
        "usage": {"input_tokens": 12, "output_tokens": 6},
    },
)
SESSION_GET = Method(
    "session/get",
    sessions.GetParams,
    sessions.SessionContents,
    "The request to send next, with changed sections and due reminders appended.",
    _WRITE,
    _DEMO,
)
SESSION_UPDATE = Method(
    "session/update",
    sessions.UpdateParams,
    sessions.Summary,
    "Change a session's settings, system prompt, tools or custom values.",
    _WRITE,
    {**_DEMO, "contextWindow": 100000, "custom": {"ticket": 17}},
)
SESSION_SAVE = Method(
    "session/save",
    SessionParams,
    sessions.Saved,
    "Write a snapshot: a second copy, in one file. Durability does not depend on it.",
    _WRITE,
    _DEMO,
)
SESSION_LOAD = Method(
    "session/load", SessionParams, sessions.Summary, "Read a session afresh from the store, and check it.", _READ, _DEMO
)
SESSION_LIST = Method(
    "session/list", Params, sessions.SessionList, "Every session, and every one that is damaged.", (Unreadable,), {}
)
CONTEXT_COUNT = Method(
    "context/count",
    context.CountParams,
    context.Count,
    "Count a text or a conversation. A counter other than `auto` ignores reported usage.",
    _READ_SOURCE,
    {"text": "Hello, world!", "model": "gpt-5"},
)
CONTEXT_SNAPSHOT = Method(
    "context/snapshot", SourceParams, context.Snapshot, "How full the window is.", _READ_SOURCE, _DEMO
)
CONTEXT_REPORT = Method(
    "context/report",
    report.ReportParams,
    report.Report,
    "What fills the window, and what it cost.",
    _READ_SOURCE,
    _DEMO,
)
CONTEXT_SUBSCRIBE = Method(
    "context/subscribe",
    context.SubscribeParams,
    context.Subscribed,
    "The snapshot now, and `context/changed` whenever it changes, until the connection ends.",
    (LimitReached, *_READ_SOURCE),
    _DEMO,
)
CONTEXT_UNSUBSCRIBE = Method(
    "context/unsubscribe",
    context.UnsubscribeParams,
    context.Unsubscribed,
    "End a subscription.",
    (NotFound,),
    {"subscriptionId": "subscription-1"},
)
CONTEXT_DIGEST = Method(
    "context/digest",
    fitting.DigestParams,
    fitting.Digest,
    "One text that stands in for a whole conversation, task included, for a host that compacts by itself.",
    _READ_SOURCE,
    {**_DEMO, "budget": 2000},
)
CONTEXT_LINT = Method(
    "context/lint", fitting.LintParams, fitting.Linted, "What a provider would reject.", _READ_SOURCE, _DEMO
)
CONTEXT_FIT = Method(
    "context/fit",
    fitting.FitParams,
    fitting.Fitted,
    "The request to send next: valid, and within the budget. A session keeps the edits. Without one, it defeats the "
    "prompt cache in a loop; use `context/prepare` there.",
    (CannotFit, TooLarge, *_WRITE),
    {**_DEMO, "budget": 20000},
)
CONTEXT_PREPARE = Method(
    "context/prepare",
    preparing.PrepareParams,
    preparing.Prepared,
    "Takes an agent's whole request on every call, and returns what to send. Earlier text changes only rarely.",
    (CannotFit, Tripwire, TooLarge, *_WRITE),
    {"request": {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}, "budget": 20000},
)
CONTEXT_OBSERVE = Method(
    "context/observe",
    preparing.ObserveParams,
    preparing.Observed,
    "Takes the provider's answer. It corrects the count, and recognises a prompt that was too large.",
    _WRITE,
    {**_DEMO, "usage": {"input_tokens": 1200, "output_tokens": 6}},
)
CONTEXT_UNFITTED = Method(
    "context/unfitted",
    preparing.UnfittedParams,
    preparing.Unfitted,
    "Takes the answer to a call that was sent without `context/prepare`, so that the account has every call.",
    (),
    {"model": "gpt-4o", "response": {"status": 200, "body": '{"usage": {"prompt_tokens": 1200}}'}},
)
CONTEXT_SEEN = Method(
    "context/seen",
    seen.SeenParams,
    seen.Seen,
    "What the model sees of a history that goes through `context/prepare`, and what has gone.",
    _READ_SOURCE,
    {"sessionId": "auto-5f0c2a7e91b34d68c0aa"},
)
CONTEXT_REPLAY = Method(
    "context/replay",
    replay.ReplayParams,
    replay.Replay,
    "What a conversation's input would have cost through `context/prepare`. It stores nothing, and calls no model.",
    _READ_SOURCE,
    {**_DEMO, "budget": 20000},
)
RECALL_TOOL = Method(
    "recall/tool",
    preparing.RecallToolParams,
    preparing.RecallTool,
    "The definition of a tool with which a model gets back what was removed.",
    (),
    {"format": "anthropic"},
)
RECALL_ANSWER = Method(
    "recall/answer",
    preparing.RecallAnswerParams,
    preparing.RecallAnswers,
    "Runs a reply's calls to that tool, and gives their results as messages.",
    _READ,
    {**_DEMO, "messages": []},
)
CONTEXT_PIN = Method(
    "context/pin",
    fitting.PinParams,
    sessions.Summary,
    "Keep a message through every compaction, or stop doing so.",
    _WRITE,
    {**_DEMO, "index": 0},
)
CONTEXT_COMPACT = Method(
    "context/compact",
    fitting.CompactParams,
    fitting.Compacted,
    "Run one strategy. The result need not fit, and is not repaired.",
    (ModelError, Conflict, TooLarge, *_WRITE),
    {**_DEMO, "strategy": {"kind": "slidingWindow", "windowSize": 0, "maxTokens": 10}},
)
CONTEXT_RECALL = Method(
    "context/recall",
    fitting.RecallParams,
    fitting.RecallPage,
    "Get back what a compaction removed.",
    _READ,
    {**_DEMO, "query": "hello"},
)
SESSION_UNDO = Method(
    "session/undo",
    SessionParams,
    sessions.Summary,
    "Take back the last compaction, and keep the messages that came after it.",
    _WRITE,
    _DEMO,
)
SECTION_SET = Method(
    "section/set",
    reminders.SectionParams,
    sessions.Summary,
    "Add or replace a section of the system prompt.",
    _WRITE,
    {**_DEMO, "label": "Rules", "content": "Never push to main."},
)
SECTION_RENDER = Method(
    "section/render", SessionParams, reminders.Rendered, "The sections as they stand now, as text.", _READ, _DEMO
)
SECTION_REMOVE = Method(
    "section/remove",
    reminders.SectionLabelParams,
    sessions.Summary,
    "Remove a section.",
    _WRITE,
    {**_DEMO, "label": "Rules"},
)
INJECT_ADD = Method(
    "inject/add",
    reminders.AddRuleParams,
    reminders.RuleId,
    "Add a reminder rule to a session.",
    _WRITE,
    {**_DEMO, "rule": {"trigger": "everyNTurns", "value": 5, "content": "Run the tests."}},
)
INJECT_CHECK = Method(
    "inject/check",
    reminders.CheckRulesParams,
    reminders.Reminders,
    "The reminders that came due since a session's last check, or those of `rules` that match.",
    _WRITE,
    {"rules": [{"trigger": "tokenThreshold", "value": 50000, "content": "Wrap up."}], "turn": 6, "tokenCount": 50000},
)
INJECT_REMOVE = Method(
    "inject/remove",
    reminders.RemoveRuleParams,
    reminders.RuleId,
    "Remove a reminder rule.",
    _WRITE,
    {**_DEMO, "ruleId": "rule-1"},
)
GUARD_CHECK = Method(
    "guard/check",
    guards.GuardParams,
    guards.GuardResult,
    "Check a text against guards. All warnings are collected, and a tripwire wins.",
    _READ,
    {"text": "Update the task-list.", "direction": "input"},
)
SESSION_COPY = Method(
    "session/copy",
    sessions.CopyParams,
    sessions.Copied,
    "Copy sessions between the files and the PostgreSQL store.",
    _WRITE,
    {"to": "postgres"},
)
_RUN = (ModelError, Tripwire, Terminated, Cancelled, CannotFit, *_WRITE)
_FIRST_RUN = {"runId": "first"}
TOOL_REGISTER = Method(
    "tool/register",
    agents.ToolParams,
    agents.Registered,
    "Offer a tool that this connection runs, through `client/tool`.",
    (),
    {"name": "read", "description": "Read a file.", "inputSchema": {"type": "object"}},
)
AGENT_REGISTER = Method(
    "agent/register",
    agents.AgentParams,
    agents.Registered,
    "Add or replace a sub-agent, for as long as this server runs.",
    (NotFound, ModelError),
    {"name": "reader", "model": "local", "systemPrompt": "Answer in a paragraph.", "tools": ["read"]},
)
AGENT_LIST = Method("agent/list", Params, agents.AgentList, "The registered sub-agents.", (), {})
AGENT_RUN = Method(
    "agent/run",
    agents.RunParams,
    agents.RunResult,
    "Run a sub-agent to its answer. The error of a run that had started has its `usage` in `data`.",
    (AlreadyExists, *_RUN),
    {**_DEMO, **_FIRST_RUN, "name": "reader", "message": "What do the notes say?"},
)
AGENT_RUN_MANY = Method(
    "agent/runMany",
    agents.RunManyParams,
    agents.Outcomes,
    "Run several, eight at a time. One failure does not stop the rest.",
    (),
    {"runs": [{"name": "reader", "message": "And the plan?"}]},
)
AGENT_STATUS = Method("agent/status", agents.RunIdParams, agents.RunStatus, "What a run is doing.", _READ, _FIRST_RUN)
AGENT_SIGNAL = Method(
    "agent/signal",
    agents.SignalParams,
    agents.RunStatus,
    "Approve or refuse the call that a run is waiting on.",
    (Conflict, *_READ),
    {**_FIRST_RUN, "callId": "3f2a", "approved": True},
)
AGENT_CANCEL = Method(
    "agent/cancel", agents.RunIdParams, agents.RunStatus, "Stop a run, in whichever process it is.", _WRITE, _FIRST_RUN
)
AGENT_RESUME = Method(
    "agent/resume",
    agents.ResumeParams,
    agents.RunResult,
    "Take over a durable run whose process has died, or get a finished run's outcome again.",
    (Conflict, *_RUN),
    _FIRST_RUN,
)
HOOK_REGISTER = Method(
    "hook/register",
    agents.HookParams,
    agents.Registered,
    "Have `client/hook` called on these events, in the runs that this connection starts.",
    (),
    {"name": "audit", "events": ["PreToolExecution"]},
)
SESSION_DELETE = Method(
    "session/delete", SessionParams, sessions.Summary, "Delete a session and its files.", (NotFound, Unwritable), _DEMO
)
DAEMON_STATUS = Method("daemon/status", Params, daemon.DaemonStatus, "Describe this server process.", (), {})
DAEMON_STOP = Method("daemon/stop", Params, daemon.Stopping, "Finish the work in flight, then exit.", (), {})

CLIENT_COMPLETE = Method(
    "client/complete",
    fitting.CompleteParams,
    fitting.Completion,
    "Sent by the server when the summarizer is `client`. Answer it with your own model.",
    (),
    {"system": "Summarise.", "messages": [{"role": "user", "content": "The record."}], "maxTokens": 1024},
    to_client=True,
)
CONTEXT_CHANGED = Method(
    "context/changed",
    context.Changed,
    Result,
    "A notification from the server: a subscription's snapshot has changed.",
    (),
    {"subscriptionId": "subscription-1", "snapshot": None, "error": "There is no session demo."},
    to_client=True,
)
_TOOL_CALL = {**_FIRST_RUN, "callId": "3f2a", "name": "read", "arguments": {"path": "a"}, "idempotencyKey": "3f2a"}
CLIENT_TOOL = Method(
    "client/tool",
    agents.ToolCall,
    agents.ToolOutput,
    "Sent by the server to run a tool of the client's.",
    (),
    _TOOL_CALL,
    to_client=True,
)
CLIENT_HOOK = Method(
    "client/hook",
    agents.HookCall,
    agents.HookAnswer,
    "Sent by the server for each event that a hook of the client's has asked for.",
    (),
    {**_FIRST_RUN, "name": "audit", "event": "LoopIteration", "payload": {"turn": 0}},
    to_client=True,
)
AGENT_WAITING = Method(
    "agent/waiting",
    agents.ToolCall,
    Result,
    "A notification from the server: this call needs `agent/signal`.",
    (),
    _TOOL_CALL,
    to_client=True,
)
