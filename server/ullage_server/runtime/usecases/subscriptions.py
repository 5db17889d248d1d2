"""Pushes a new snapshot when a session or a file changes."""

import anyio

from ullage_protocol.context import Changed, Snapshot, Subscribed, SubscribeParams, Unsubscribed, UnsubscribeParams
from ullage_protocol.errors import LimitReached, NotFound, UllageError
from ullage_protocol.methods import CONTEXT_CHANGED
from ullage_server.runtime.core.peer import current_peer
from ullage_server.runtime.core.tasks import Task
from ullage_server.runtime.core.work import reporter
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases.context import snapshot

# Polling sees other daemons' writes and network file systems too, and costs one stat when nothing has changed.
_SECONDS_BETWEEN_LOOKS = 0.25
_MOST = 64


async def subscribe(workspace: Workspace, params: SubscribeParams) -> Subscribed:
    peer, first = current_peer.get(), await snapshot(workspace, params)
    if len(peer.subscriptions) >= _MOST:
        raise LimitReached(f"A connection has at most {_MOST} subscriptions. End one first.")
    name = f"subscription-{next(peer.subscription_numbers)}"
    peer.subscriptions[name] = Task(lambda: _watch(workspace, params, name, first))
    return Subscribed(subscription_id=name, snapshot=first)


async def unsubscribe(workspace: Workspace, params: UnsubscribeParams) -> Unsubscribed:
    watch = current_peer.get().subscriptions.pop(params.subscription_id, None)
    if watch is None:
        raise NotFound("This connection has no such subscription.")
    watch.cancel()
    return Unsubscribed(subscription_id=params.subscription_id)


async def _watch(workspace: Workspace, params: SubscribeParams, name: str, first: Snapshot) -> None:
    reporter.set(None)  # the request that asked for progress has ended
    peer, last = current_peer.get(), Changed(subscription_id=name, snapshot=first, error=None)
    while True:
        await anyio.sleep(_SECONDS_BETWEEN_LOOKS)
        try:
            now = Changed(subscription_id=name, snapshot=await snapshot(workspace, params), error=None)
        except UllageError as error:
            now = Changed(subscription_id=name, snapshot=None, error=error.message)
        if now != last and name in peer.subscriptions:
            peer.notify(CONTEXT_CHANGED.name, now.to_wire())
        last = now
