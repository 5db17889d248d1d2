"""The shared server on a Unix socket: finding it, starting it, and replacing it after an upgrade."""

import json
import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ullage_client.transport import SERVER_COMMAND, Disconnected, Transport, describe_exit
from ullage_protocol import jsontext, locations
from ullage_protocol.errors import from_wire

if TYPE_CHECKING:
    from subprocess import Popen

SUPPORTED = hasattr(socket, "AF_UNIX")
_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.01
_MAX_LOG_BYTES = 1 << 20
# The daemon's own model calls follow these. Under `ullage run` they name a proxy, which a daemon would outlive.
_BASE_URLS = ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL")
_BEFORE_RUN = "ULLAGE_BEFORE_RUN_"


class DaemonSocket:
    def __init__(self, path: str) -> None:
        self._path = path
        self._socket = socket.socket(socket.AF_UNIX)
        self._lines = self._socket.makefile("rb")

    def greet(self, method: str) -> dict[str, Any] | None:
        """Connects and makes a first call. None, with the socket released, if no daemon is there or it is leaving."""
        try:
            self._socket.settimeout(_PATIENCE_SECONDS)
            self._socket.connect(self._path)
            self.write(jsontext.dumps({"jsonrpc": "2.0", "id": 0, "method": method}) + b"\n")
            line = self.read_line()
            self._socket.settimeout(None)
        except TimeoutError:
            self.release()
            raise Disconnected(f"The daemon at {self._path} does not answer. Try --no-daemon.") from None
        except OSError:
            line = b""
        reply = json.loads(line) if line.endswith(b"\n") else {}
        result: dict[str, Any] | None = reply.get("result")
        if result is None:
            self.release()
        if "error" in reply:
            raise from_wire(reply["error"])
        return result

    def read_line(self) -> bytes:
        return self._lines.readline()

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def end_writing(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def explain_loss(self) -> str:
        return f"The daemon closed the connection. Its log is {_log_path(self._path)}."

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        self._lines.close()
        self._socket.close()


def ask_if_running(method: str) -> dict[str, Any] | None:
    """The daemon's answer to a method without parameters, or None. Never starts one."""
    if not SUPPORTED:
        return None
    daemon = DaemonSocket(locations.socket_path())
    try:
        return daemon.greet(method)
    finally:
        daemon.release()


def attach_or_spawn(*, no_daemon: bool = False, may_replace: bool = True) -> Transport:
    """The warm daemon, or a private server where there can be none or the user wants none.

    A daemon of another install of ullage is replaced. Without `may_replace` it is left, and a private server is used.
    """
    wants_daemon = SUPPORTED and not no_daemon and os.environ.get("ULLAGE_NO_DAEMON", "") in ("", "0")
    if wants_daemon and (daemon := _attach(may_replace)):
        return daemon
    from ullage_client.private_server import PrivateServer

    return PrivateServer()


def _attach(may_replace: bool) -> DaemonSocket | None:
    path = locations.socket_path()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    launch: _Launch | None = None
    while time.monotonic() < deadline:
        daemon = DaemonSocket(path)
        if status := daemon.greet("daemon/status"):
            # Our own child is as new as a daemon can be, even if files changed while it started.
            if launch and launch.process.pid == status["pid"]:
                return daemon
            if status["build"] == locations.build_id():
                if launch:  # It lost the race. Left to finish starting, it could take over after a `daemon stop`.
                    launch.process.terminate()
                return daemon
            daemon.release()
            if not may_replace:
                return None
            ask_if_running("daemon/stop")
        # A child that exited with 0 gave way to another daemon, which has since left.
        elif launch is None or launch.process.returncode == 0:
            launch = _Launch(_log_path(path))
        elif launch.process.returncode is not None:
            raise Disconnected(f"The daemon did not start. It {launch.explain_exit()}")
        time.sleep(_POLL_SECONDS)
    raise Disconnected(f"The daemon did not start in {_PATIENCE_SECONDS} s. See {_log_path(path)}, or try --no-daemon.")


def _log_path(socket_path: str) -> str:
    return os.path.join(os.path.dirname(socket_path), "daemon.log")


def saved_base_urls(replacements: Mapping[str, str]) -> dict[str, str]:
    """Variables to set beside `replacements`, so that a daemon that starts among them gets the user's own values."""
    names = (name for name in _BASE_URLS if name in replacements and _BEFORE_RUN + name not in os.environ)
    return {_BEFORE_RUN + name: os.environ.get(name, "") for name in names}


def _daemon_environment() -> dict[str, str]:
    environment = dict(os.environ)
    for name in _BASE_URLS:
        if saved := environment.pop(_BEFORE_RUN + name, None):
            environment[name] = saved
        elif saved is not None:
            environment.pop(name, None)
    home = locations.ullage_home()
    return environment | {"ULLAGE_HOME": home} if home else environment


class _Launch:
    """A daemon that holds nothing of its parent's: no terminal, pipe or folder."""

    def __init__(self, log_path: str) -> None:
        import subprocess

        self._log_path = log_path
        with open(log_path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
            self._log_start = log.tell() if log.tell() < _MAX_LOG_BYTES else log.truncate(0)
            self.process: Popen[bytes] = subprocess.Popen(
                [*SERVER_COMMAND, "--listen"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
                env=_daemon_environment(),
                start_new_session=True,
            )
        # Sets `returncode`, and leaves a long-lived parent no zombie.
        threading.Thread(target=self.process.wait, name="ullage-reaper", daemon=True).start()

    def explain_exit(self) -> str:
        with open(self._log_path, "rb") as log:
            log.seek(self._log_start)
            return describe_exit(self.process.returncode, log.read())
