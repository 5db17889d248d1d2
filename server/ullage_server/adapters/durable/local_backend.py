"""Runs that last as long as the process: each step is simply called."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams, NotFound, Unavailable
from ullage_server.runtime.core.ports import Workflow

_SECONDS_TO_WAIT_OUT_AN_OUTAGE = 30
_REMEDY = "Set `url` under [durable] in the config."


async def despite_outages(work: Callable[[], Awaitable[JsonObject]], seconds: float) -> JsonObject:
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        with suppress(Unavailable):
            return await work()
        await anyio.sleep(0.5)
    return await work()


class _Context:
    """Calls each step of a run, and records nothing."""

    def __init__(self) -> None:
        self.signals: dict[str, asyncio.Queue[JsonObject]] = defaultdict(asyncio.Queue)

    async def step(self, name: str, work: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        return await despite_outages(work, _SECONDS_TO_WAIT_OUT_AN_OUTAGE)

    async def wait_for_signal(self, name: str, seconds: float) -> JsonObject | None:
        with anyio.move_on_after(seconds):
            return await self.signals[name].get()
        return None

    async def now(self) -> float:
        return time.time()

    def should_continue_as_new(self) -> bool:
        return False


class LocalBackend:
    is_durable = False

    def __init__(self) -> None:
        self._running: dict[str, _Context] = {}

    def serve(self, workflow: Workflow) -> None:
        self._workflow = workflow

    async def ready(self, *, queue: bool = False) -> None:
        if queue:
            raise InvalidParams(f"There is no queue without durable runs. {_REMEDY}")

    async def run(self, run_id: str, spec: JsonObject, *, queue: bool) -> JsonObject:
        self._running[run_id] = _Context()
        try:
            return await self._workflow(self._running[run_id], spec, {})
        finally:
            del self._running[run_id]

    async def resume(self, run_id: str, *, queue: bool, wait_only: bool) -> JsonObject:
        raise NotFound(f"Only durable runs can be resumed; the run's session is still there. {_REMEDY}")

    async def signal(self, run_id: str, name: str, value: JsonObject) -> None:
        if run_id not in self._running:
            raise NotFound("The run is not in this server, and only durable runs can be reached from another.")
        self._running[run_id].signals[name].put_nowait(value)

    async def forget(self, run_id: str) -> None:
        """It keeps nothing."""

    async def close(self) -> None:
        pass
