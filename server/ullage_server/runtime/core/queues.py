"""Requests about one thing run in the order in which they came. Other requests do not wait."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager


class RequestQueues:
    """Not anyio's locks: a request cannot join the queues of several of those without waiting in between."""

    def __init__(self) -> None:
        self._last: dict[Hashable, asyncio.Future[None]] = {}

    @asynccontextmanager
    async def take(self, *keys: Hashable) -> AsyncIterator[None]:
        """Joins every key's queue at once, before any wait, so that two takers cannot deadlock."""
        ahead = {self._last[key] for key in keys if key in self._last}
        mine: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._last.update(dict.fromkeys(keys, mine))

        try:
            if ahead:
                await asyncio.wait(ahead)
            yield
        finally:
            self._leave(mine, ahead, keys)

    def _leave(self, mine: asyncio.Future[None], ahead: set[asyncio.Future[None]], keys: tuple[Hashable, ...]) -> None:
        # A request that is cancelled while it waits must not let those behind it overtake.
        if waiting := next((turn for turn in ahead if not turn.done()), None):
            waiting.add_done_callback(lambda _: self._leave(mine, ahead, keys))
            return
        mine.set_result(None)
        for key in keys:
            if self._last.get(key) is mine:
                del self._last[key]

    def is_free(self, key: Hashable) -> bool:
        return key not in self._last

    async def wait_for_all(self) -> None:
        if self._last:
            await asyncio.wait(set(self._last.values()))
