"""Work that runs by itself. Never use asyncio's `Task.cancel` or `timeout` on it: they abandon a thread at work."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")


class Task(Generic[T]):
    """Cancelled through a scope, and then its result is None. In no task group, so that a failure ends nothing else."""

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        self._scope = anyio.CancelScope()
        self.future = asyncio.create_task(self._run(work))

    async def _run(self, work: Callable[[], Awaitable[T]]) -> T | None:
        with self._scope:
            await anyio.lowlevel.checkpoint_if_cancelled()
            return await work()
        return None

    def cancel(self) -> None:
        self._scope.cancel()

    def outcome(self) -> T | None:
        """Once it has ended."""
        return None if self.future.cancelled() else self.future.result()

    async def result(self) -> T | None:
        """A caller that is cancelled, even by asyncio, cancels the task."""
        try:
            return await asyncio.shield(self.future)
        finally:
            self.cancel()
