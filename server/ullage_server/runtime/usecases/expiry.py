"""Deletes what `context/prepare` has stored about a conversation, once that has been idle for long enough."""

import re
import time
from contextlib import suppress
from functools import partial

from ullage_protocol.errors import UllageError
from ullage_server.runtime.core.windows import ID_PREFIX
from ullage_server.runtime.core.workspace import Workspace

_SECONDS_BETWEEN_SWEEPS = 3600
_SECONDS_IN_A_DAY = 86_400
# In format 2, it stored each conversation as a whole session.
_STORED_WHOLE = re.compile(f"{ID_PREFIX}[0-9a-f]{{32}}")


async def remove_idle_sessions(workspace: Workspace) -> None:
    """Never fails, since the call that it comes before must go on."""
    if time.time() >= workspace.windows.next_sweep:
        with suppress(UllageError):
            await _sweep(workspace)


async def _sweep(workspace: Workspace) -> None:
    windows, preferences = workspace.windows, workspace.preferences()
    idle_seconds = preferences.keep_days * _SECONDS_IN_A_DAY
    windows.next_sweep = time.time() + min(_SECONDS_BETWEEN_SWEEPS, idle_seconds or _SECONDS_BETWEEN_SWEEPS)
    if preferences.problem:
        return  # the broken file may have asked for more days

    def is_idle(session_id: str) -> bool:
        with suppress(UllageError):  # another daemon has removed it
            return workspace.store.written_at(session_id) < time.time() - idle_seconds
        return False

    def remove(session_id: str) -> None:
        with suppress(UllageError):
            if is_idle(session_id):
                workspace.sessions.delete(session_id)

    ids = await workspace.run(lambda: list(filter(is_idle, filter(_STORED_WHOLE.fullmatch, workspace.store.ids()))))
    for session_id in ids:
        await workspace.run(partial(remove, session_id), session_id)
    if store := windows.store:
        await workspace.run(lambda: store.expire(time.time() - idle_seconds))
