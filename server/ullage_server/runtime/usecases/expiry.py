"""Deletes the sessions that `context/prepare` made, once they have been idle for long enough."""

import re
import time
from contextlib import suppress
from functools import partial

from ullage_protocol.errors import UllageError
from ullage_server.engine.session.identity import ID_PREFIX
from ullage_server.runtime.core.workspace import Workspace

_SECONDS_BETWEEN_SWEEPS = 3600
_SECONDS_IN_A_DAY = 86_400
_MADE_BY_PREPARE = re.compile(f"{ID_PREFIX}[0-9a-f]{{32}}")


async def remove_idle_sessions(workspace: Workspace) -> None:
    if time.time() < workspace.next_sweep:
        return
    idle_seconds = workspace.preferences().keep_days * _SECONDS_IN_A_DAY
    workspace.next_sweep = time.time() + min(_SECONDS_BETWEEN_SWEEPS, idle_seconds or _SECONDS_BETWEEN_SWEEPS)

    def is_idle(session_id: str) -> bool:
        with suppress(UllageError):  # another daemon has removed it
            return workspace.store.written_at(session_id) < time.time() - idle_seconds
        return False

    def remove(session_id: str) -> None:
        with suppress(UllageError):
            if is_idle(session_id):
                workspace.sessions.delete(session_id)

    ids = await workspace.run(lambda: list(filter(is_idle, filter(_MADE_BY_PREPARE.fullmatch, workspace.store.ids()))))
    for session_id in ids:
        await workspace.run(partial(remove, session_id), session_id)
