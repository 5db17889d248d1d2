"""The blocking client."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from ullage_client.base_client import BaseClient, failure_to_send
from ullage_client.connection import Connection, Json, OnProgress
from ullage_client.tools import Tool, answer
from ullage_protocol.methods import Method, R

F = TypeVar("F", bound=Callable[..., Any])


class Client(BaseClient):
    """Starts a private server, or with `daemon=True` attaches to the shared one. Threads may share a client.

    `memory` keeps sessions off the disk, and `command` replaces the server's command line. `on_progress` hears of long
    calls. `handlers` take the params of the server's own requests and notifications, by method.
    """

    def _set_up(self) -> None:
        self._notifications = ThreadPoolExecutor(1, "ullage-notifications")
        self._connected = threading.Event()
        self._connection = Connection(self._open_transport(), self._accept)
        self._connected.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()
        self._notifications.shutdown(wait=False)

    def call(
        self, method: str, params: Mapping[str, Any] | None = None, *, on_progress: OnProgress | None = None
    ) -> Json:
        """Any method, in the wire's own JSON. Ctrl-C cancels it on the server too."""
        return self._connection.call(method, params, on_progress or self._on_progress)

    def tool(self, function: F) -> F:
        """A decorator: sub-agents that list the function's name may call it. It runs on a thread of this process."""
        self._tools[function.__name__] = tool = Tool(function)
        self._handlers["client/tool"] = self._run_tool
        self.call("tool/register", tool.registration)
        return function

    def _run_tool(self, call: Json) -> Json:
        tool = self._tools[call["name"]]
        try:
            value = tool.function(**tool.arguments(call))
            return answer(asyncio.run(value) if asyncio.iscoroutine(value) else value)
        except Exception as error:
            return answer(error)

    def _call_typed(self, method: Method[..., R], params: Json) -> R:
        return method.result.model_validate(self.call(method.name, params))

    def _accept(self, message: Json) -> bool:
        """Handlers run off the reading thread, so that they can make calls. Notifications keep their order."""
        if message["method"] not in self._handlers:
            return False
        if "id" in message:
            threading.Thread(target=self._handle, args=(message,), name="ullage-handler", daemon=True).start()
        else:
            self._notifications.submit(self._handle, message)
        return True

    def _handle(self, message: Json) -> None:
        self._connected.wait()
        try:
            outcome = self._handlers[message["method"]](message.get("params"))
        except BaseException as error:
            outcome = failure_to_send(message["method"], error)
        self._connection.respond(message, outcome)
