"""The client at the other end of a connection."""

import itertools
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ullage_protocol.agents import HookParams, ToolParams
from ullage_protocol.base import JsonObject
from ullage_server.runtime.core.tasks import Task
from ullage_server.runtime.core.work import Reporter


@dataclass
class Peer:
    """A connected client: how to reach it, and what it has registered or subscribed to."""

    ask: Callable[[str, JsonObject], Awaitable[Any]]
    notify: Callable[[str, JsonObject], None]
    tools: dict[str, ToolParams] = field(default_factory=dict)
    hooks: dict[str, HookParams] = field(default_factory=dict)
    subscriptions: dict[str, Task[None]] = field(default_factory=dict)
    subscription_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    report: Reporter | None = None
    has_left: Callable[[], bool] = lambda: False  # it can still be answered, but no longer asked
    is_dismissed: Callable[[], bool] = lambda: False  # the server is stopping
    is_missed: bool = False  # a run has needed it since it left


# The client whose request is being served.
current_peer: ContextVar[Peer] = ContextVar("peer")
