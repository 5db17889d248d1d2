"""Pushes a new snapshot when a session or a file changes."""

import asyncio
import itertools
from collections.abc import Callable
from contextvars import Context, ContextVar

from ullage_protocol.context import Changed, Snapshot, Subscribed, SubscribeParams, Unsubscribed, UnsubscribeParams
from ullage_protocol.errors import LimitReached, NotFound, UllageError
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases.context import snapshot

# Polling sees other daemons' writes and network file systems too, and costs one stat when nothing has changed.
_SECONDS_BETWEEN_LOOKS = 0.25
_MOST = 64


class Subscriptions:
    """One client's."""

    def __init__(self, push: Callable[[Changed], None]) -> None:
        self._push = push
        self._ids = itertools.count(1)
        self._watches: dict[str, asyncio.Task[None]] = {}

    async def add(self, workspace: Workspace, params: SubscribeParams) -> Subscribed:
        first = await snapshot(workspace, params)
        if len(self._watches) >= _MOST:
            raise LimitReached(f"A connection has at most {_MOST} subscriptions. End one first.")
        name = f"subscription-{next(self._ids)}"
        # In a context of its own, so that it reports no progress for a request that has ended.
        self._watches[name] = asyncio.create_task(self._watch(workspace, params, name, first), context=Context())
        return Subscribed(subscription_id=name, snapshot=first)

    def remove(self, name: str) -> None:
        if name not in self._watches:
            raise NotFound("This connection has no such subscription.")
        self._watches.pop(name).cancel()

    def close(self) -> None:
        for name in list(self._watches):
            self.remove(name)

    async def _watch(self, workspace: Workspace, params: SubscribeParams, name: str, first: Snapshot) -> None:
        last = Changed(subscription_id=name, snapshot=first, error=None)
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            try:
                now = Changed(subscription_id=name, snapshot=await snapshot(workspace, params), error=None)
            except UllageError as error:
                now = Changed(subscription_id=name, snapshot=None, error=error.message)
            if now != last:
                self._push(last := now)


# Those of the client whose request is being served.
current: ContextVar[Subscriptions] = ContextVar("subscriptions")


async def subscribe(workspace: Workspace, params: SubscribeParams) -> Subscribed:
    return await current.get().add(workspace, params)


async def unsubscribe(workspace: Workspace, params: UnsubscribeParams) -> Unsubscribed:
    current.get().remove(params.subscription_id)
    return Unsubscribed(subscription_id=params.subscription_id)
