"""What the blocking client and the asyncio client share."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ullage_client.connection import OnProgress
from ullage_client.private_server import PrivateServer
from ullage_client.tools import Tool
from ullage_client.transport import SERVER_COMMAND, Transport
from ullage_client.typed_methods import TypedMethods
from ullage_client.warm_daemon import attach_or_spawn
from ullage_protocol.errors import UllageError

_log = logging.getLogger("ullage_client")


class BaseClient(TypedMethods):
    def __init__(
        self,
        *,
        daemon: bool = False,
        memory: bool = False,
        command: Sequence[str] | None = None,
        on_progress: OnProgress | None = None,
        handlers: Mapping[str, Callable[[Any], object]] | None = None,
    ) -> None:
        self._daemon, self._memory, self._command = daemon, memory, command
        self._on_progress = on_progress
        self._handlers = dict(handlers or {})
        self._tools: dict[str, Tool] = {}
        self._set_up()

    @abstractmethod
    def _set_up(self) -> None: ...

    def _open_transport(self) -> Transport:
        if not self._daemon:
            return PrivateServer([*(self._command or SERVER_COMMAND), *(["--memory"] if self._memory else [])])
        if self._memory or self._command:
            raise ValueError("memory and command describe a private server, so they cannot go with daemon=True")
        return attach_or_spawn()


def failure_to_send(method: str, error: BaseException) -> UllageError:
    """An unexpected exception is logged here, and only named to the server: its text may hold a key or a prompt."""
    if isinstance(error, UllageError):
        return error
    _log.error("The handler of %s failed", method, exc_info=error)
    return UllageError(f"The client's handler of {method} raised {type(error).__name__}.")
