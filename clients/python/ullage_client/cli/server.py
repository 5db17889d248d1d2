"""A command's line to the server."""

from argparse import Namespace
from queue import Empty, SimpleQueue
from typing import Self

from ullage_client.cli.terminal import ProgressLine
from ullage_client.connection import Connection, Json
from ullage_client.warm_daemon import attach_or_spawn


class Server:
    """Connects on the first call, so that bad input fails without starting anything."""

    def __init__(self, args: Namespace) -> None:
        self._no_daemon = args.no_daemon
        self._connection: Connection | None = None
        self._progress = ProgressLine()
        self._changes: SimpleQueue[Json] = SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._connection:
            self._connection.close()

    def call(self, method: str, params: Json | None = None) -> Json:
        self._connection = self._connection or Connection(attach_or_spawn(no_daemon=self._no_daemon), self._accept)
        try:
            return self._connection.call(method, params, self._progress.show if self._progress.enabled else None)
        finally:
            self._progress.erase()

    def next_change(self, seconds: float) -> Json | None:
        """The latest `context/changed` of a subscription, or None if none comes in time."""
        assert self._connection
        try:
            change = self._changes.get(timeout=seconds)
        except Empty:
            self._connection.check_open()
            return None
        while not self._changes.empty():
            change = self._changes.get()
        return change

    def _accept(self, message: Json) -> bool:
        if message["method"] != "context/changed":
            return False
        self._changes.put(message["params"])
        return True
