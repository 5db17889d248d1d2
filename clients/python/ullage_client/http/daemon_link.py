"""A connection to the daemon that is made on first use, and made again after a loss."""

import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from ullage_client.connection import Connection, Event, Json
from ullage_client.transport import Disconnected
from ullage_client.warm_daemon import attach_or_spawn
from ullage_protocol.errors import UllageError, Unavailable

_NOTICE_SECONDS = 5


class DaemonLink:
    """Threads may share it. A daemon that takes longer than `patience_seconds` counts as down."""

    def __init__(self, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        self._start_afresh()
        _links.add(self)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._notices: set[Future[Event]] = set()

    def leave_to_parent(self) -> None:
        """A forked process has none of the connection's threads. To close the connection would end it for both."""
        if self._connection:
            self._finalizer.detach()
        self._start_afresh()

    def ask(self, method: str, params: Json) -> Json:
        """Blocks for the result. Whatever `tell` has sent is done first."""
        self._wait_for_notices()
        connection = self._connect()
        try:
            return self._call(connection, method, params)
        except Disconnected:
            return self._call(self._connect(lost=connection), method, params)

    def tell(self, method: str, params: Json, on_result: Callable[[Json], object] | None = None) -> None:
        """Never blocks or fails, so that it can run while a task is being cancelled."""
        if connection := self._connection:
            outcome: Future[Event] = Future()

            def settle(event: Event) -> None:
                if on_result and isinstance(event, dict):
                    on_result(event)  # first, so that it has run by the time that `close` returns
                outcome.set_result(event)

            with suppress(UllageError):
                connection.begin(method, params, settle, progress=False)
                self._notices.add(outcome)
                outcome.add_done_callback(self._notices.discard)

    def close(self) -> None:
        self._wait_for_notices()
        with self._lock:
            self._disconnect()

    def _wait_for_notices(self) -> None:
        overdue = wait(self._notices.copy(), _NOTICE_SECONDS).not_done
        self._notices -= overdue

    def _call(self, connection: Connection, method: str, params: Json) -> Json:
        outcome: Future[Event] = Future()
        call_id = connection.begin(method, params, outcome.set_result, progress=False)
        try:
            result = outcome.result(self._patience_seconds)
        except TimeoutError:
            raise Unavailable(f"The daemon did not answer in {self._patience_seconds} s.") from None
        finally:
            connection.cancel(call_id)
        if isinstance(result, UllageError):
            raise result
        assert isinstance(result, dict)
        return result

    def _connect(self, lost: Connection | None = None) -> Connection:
        with self._lock:
            if self._connection is lost:
                self._disconnect()
            if self._connection is None:
                try:
                    # Or else two installs would take the daemon from each other on every call.
                    self._connection = Connection(attach_or_spawn(may_replace=lost is None))
                except OSError as error:
                    raise Disconnected(f"Cannot start the daemon: {error.strerror}.") from None
                # Few programs close an SDK's client.
                self._finalizer = weakref.finalize(self, _close_in_background, self._connection)
                self._finalizer.atexit = False
            return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._finalizer.detach()
            self._connection.close()
            self._connection = None


def _close_in_background(connection: Connection) -> None:
    """The garbage collector may be running on one of the threads that `close` waits for."""
    threading.Thread(target=connection.close, name="ullage-closer", daemon=True).start()


def _after_fork() -> None:
    for link in _links:
        link.leave_to_parent()


_links: weakref.WeakSet[DaemonLink] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
