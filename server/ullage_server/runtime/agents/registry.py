"""What has been registered: agents for the whole process, tools and hooks for one client."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ullage_protocol.agents import AgentParams, HookParams, ToolParams
from ullage_protocol.base import Input, JsonObject
from ullage_server.runtime.core.work import Reporter

SPAWN = "spawn"


@dataclass
class Host:
    """A connected client."""

    ask: Callable[[str, JsonObject], Awaitable[Any]]
    notify: Callable[[str, JsonObject], None]
    tools: dict[str, ToolParams] = field(default_factory=dict)
    hooks: dict[str, HookParams] = field(default_factory=dict)
    report: Reporter | None = None
    has_left: Callable[[], bool] = lambda: False  # it can still be answered, but no longer asked
    is_dismissed: Callable[[], bool] = lambda: False  # the server is stopping
    is_missed: bool = False  # a run has needed it since it left


# The client whose request is being served.
current_host: ContextVar[Host] = ContextVar("host")


class Job(Input):
    """All that a run needs, as data, so that another process can take it over."""

    run_id: str
    name: str
    parent: str | None
    depth: int
    queue: bool
    durable: bool
    deadline: float
    agents: dict[str, AgentParams]
    client_tools: dict[str, ToolParams]
    hooks: list[str]


class Tally(Input):
    """How far a run has come."""

    turns: int = 0
    tool_calls: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
