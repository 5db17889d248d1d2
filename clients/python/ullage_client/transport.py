"""What the two ways to a server, a private process and the warm daemon's socket, have in common."""

import sys
from typing import Protocol

from ullage_protocol.errors import UllageError

# -P keeps the current folder, which may be an untrusted checkout, off the import path.
SERVER_COMMAND = (sys.executable, "-P", "-m", "ullage_server")


class Disconnected(UllageError):
    """The server did not start or has gone, or the client is closed. A write in flight may have been stored."""

    # Never on the wire. It needs a code of its own, or `from_wire` would take it for an internal error.
    code = -32099


class Transport(Protocol):
    """Blocking. One thread reads while another writes."""

    def read_line(self) -> bytes:
        """A line that does not end in a newline marks the end of input."""

    def write(self, data: bytes) -> None: ...

    def end_writing(self) -> None: ...

    def explain_loss(self) -> str:
        """Why the input ended."""

    def hang_up(self) -> None:
        """Makes blocked reads and writes return."""

    def release(self) -> None:
        """Frees descriptors, once nothing reads or writes."""


def describe_exit(status: int, stderr: bytes) -> str:
    """How a server process ended. The last line of its stderr usually holds the cause."""
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    cause = stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"{how}: {cause}" if cause else f"{how}."
