"""Which server a typed client talks to."""

from collections.abc import Sequence

from ullage_client.private_server import PrivateServer
from ullage_client.transport import SERVER_COMMAND, Transport
from ullage_client.warm_daemon import attach_or_spawn


def open_transport(*, daemon: bool, memory: bool, command: Sequence[str] | None) -> Transport:
    if not daemon:
        return PrivateServer([*(command or SERVER_COMMAND), *(["--memory"] if memory else [])])
    if memory or command:
        raise ValueError("memory and command describe a private server, so they cannot go with daemon=True")
    return attach_or_spawn()
