"""The life of the server process: on stdio, or as the warm daemon on a private socket."""

import asyncio
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio
from filelock import FileLock, Timeout

from ullage_protocol import VERSION, methods
from ullage_protocol.base import Params
from ullage_protocol.daemon import DaemonStatus, Stopping
from ullage_protocol.errors import Conflict, Unreadable
from ullage_protocol.locations import build_id, socket_path
from ullage_server.rpc.connection import Connection
from ullage_server.rpc.dispatch import Handler
from ullage_server.rpc.handlers import OF_RUNS, USE_CASES
from ullage_server.rpc.stdio import CHUNK_BYTES, stdio_streams
from ullage_server.runtime.agents.runs import Runs
from ullage_server.runtime.core.tasks import Task
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases.expiry import remove_idle_sessions

_SECONDS_TO_WAIT_FOR_A_RIVAL = 30


class Process:
    """Holds the connections, and decides when the server stops."""

    def __init__(self, workspace: Workspace, runs: Runs, config_path: str) -> None:
        self._runs = runs
        self._workspace = workspace
        self._config_path = config_path
        self._started = time.monotonic()
        self._build = build_id()
        self._connections: set[Connection] = set()
        self._is_stopping = False
        self._exit_status = 0
        self._changed = asyncio.Event()
        self._stop_listening: Callable[[], None] = lambda: None
        self._handlers: dict[str, Handler] = {name: partial(use, workspace) for name, use in USE_CASES.items()}
        self._handlers |= {name: partial(use, runs) for name, use in OF_RUNS.items()}
        self._handlers |= {methods.DAEMON_STATUS.name: self._status, methods.DAEMON_STOP.name: self._stop_request}

    async def serve_stdio(self, output: int) -> int:
        self._stop_on_signals()
        sweep = Task(partial(remove_idle_sessions, self._workspace))
        async with stdio_streams(output) as (reader, writer):
            await self._serve(reader, writer)
        await sweep.result()
        await self._runs.backend.close()
        return self._exit_status

    async def work(self) -> int:
        """A run that is under way at the end stays pending, for `agent/resume`."""
        self._stop_on_signals()
        await self._runs.prepare_to_work()
        print("ullage: serving queued runs", file=sys.stderr, flush=True)
        await self._changed.wait()
        os._exit(0)  # at once, as a crash would: cancelling its runs' steps could be recorded as their outcome

    async def listen(self, idle_seconds: float) -> int:
        path = socket_path()
        lock = FileLock(f"{path}.lock", mode=0o600)
        if not await _win(lock, path):
            return 0
        with suppress(FileNotFoundError):
            os.unlink(path)
        server = await asyncio.start_unix_server(self._serve, path, limit=CHUNK_BYTES)
        os.chmod(path, 0o600)

        def stop_listening() -> None:
            # At once, so that a successor can start while this process finishes its work.
            with suppress(FileNotFoundError):
                os.unlink(path)
            server.close()
            lock.release()

        self._stop_listening = stop_listening
        self._stop_on_signals()
        sweep = Task(partial(remove_idle_sessions, self._workspace))
        while self._connections or not self._is_stopping:
            self._changed.clear()
            with anyio.move_on_after(None if self._connections else idle_seconds):
                await self._changed.wait()
            if not self._connections and not self._changed.is_set():
                self._stop()
        await sweep.result()
        await self._runs.backend.close()
        return 0

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(reader, writer, self._handlers, self._workspace)
        self._connections.add(connection)
        if self._is_stopping:
            connection.stop()
        try:
            self._exit_status = await connection.run()
        finally:
            self._connections.remove(connection)
            self._changed.set()

    def _stop_on_signals(self) -> None:
        with suppress(NotImplementedError):  # Windows
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal)

    def _on_signal(self) -> None:
        if self._is_stopping:
            os._exit(1)  # asked twice; every acknowledged write is already on disk
        self._stop()

    def _stop(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            self._stop_listening()
            for connection in self._connections:
                connection.stop()
            self._changed.set()

    async def _stop_request(self, params: Params) -> Stopping:
        self._stop()
        return Stopping(pid=os.getpid())

    def _guards_appends(self) -> bool:
        try:
            return self._workspace.steady().preferences().guard_appends != "off"
        except Unreadable:
            return True

    async def _status(self, params: Params) -> DaemonStatus:
        return DaemonStatus(
            pid=os.getpid(),
            version=VERSION,
            build=self._build,
            uptime_seconds=round(time.monotonic() - self._started, 1),
            hot_sessions=len(self._workspace.sessions),
            store=self._workspace.store.location,
            config=self._config_path,
            guards_appends=self._guards_appends(),
        )


async def _win(lock: FileLock, path: str) -> bool:
    """Takes the right to listen, unless another daemon answers on the socket."""
    deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_A_RIVAL
    while time.monotonic() < deadline:
        with suppress(Timeout):
            lock.acquire(timeout=0)
            return True
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(path) == 0:
                return False
        await anyio.sleep(0.02)
    raise Conflict(f"Another daemon holds {lock.lock_file} but does not answer. Stop it, or use --no-daemon.")
