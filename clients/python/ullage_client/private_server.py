"""A server process that belongs to one client, over its stdin and stdout."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from ullage_client.transport import SERVER_COMMAND, Disconnected, describe_exit

_EXIT_SECONDS = 5
_STDERR_TAIL_BYTES = 2000


class PrivateServer:
    def __init__(self, command: Sequence[str] = SERVER_COMMAND) -> None:
        # A file, because a pipe that nobody drains would block the server.
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                # Out of reach of Ctrl-C, which should cancel one call and leave the client usable.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            self._stderr.close()
            raise Disconnected(f"Cannot start the server {command[0]}: {error.strerror}.") from None
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout

    def read_line(self) -> bytes:
        return self._output.readline()

    def write(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def end_writing(self) -> None:
        with suppress(OSError):
            self._input.close()

    def explain_loss(self) -> str:
        status = self._wait_or_kill()
        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES))
        return f"The server {describe_exit(status, self._stderr.read())}"

    def hang_up(self) -> None:
        self._wait_or_kill()

    def release(self) -> None:
        self._output.close()
        self._stderr.close()

    def _wait_or_kill(self) -> int:
        """Killing is safe: whatever the server has acknowledged is already on disk."""
        try:
            return self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()
