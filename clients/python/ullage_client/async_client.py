"""The asyncio client."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self

from ullage_client.base_client import BaseClient, failure_to_send
from ullage_client.connection import CANCEL, Connection, Event, Json, OnProgress, Progress
from ullage_client.tools import Tool, answer
from ullage_client.transport import Disconnected
from ullage_protocol.errors import CANCELLED, UllageError
from ullage_protocol.methods import Method, R


class AsyncClient(BaseClient):
    """`Client` for `async with`. Calls may overlap. Callbacks run on the event loop, and may be coroutine functions."""

    def _set_up(self) -> None:
        self._handling: dict[asyncio.Task[object], Json] = {}
        self._connection: Connection | None = None

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._connection = Connection(await asyncio.to_thread(self._open_transport), self._accept)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._connection:
            try:
                await asyncio.shield(self._loop.run_in_executor(None, self._connection.close))
            finally:
                for task in self._handling:
                    task.cancel()

    async def call(
        self, method: str, params: Mapping[str, Any] | None = None, *, on_progress: OnProgress | None = None
    ) -> Json:
        """Any method, in the wire's own JSON. Cancelling the task cancels it on the server too."""
        if self._connection is None:
            raise Disconnected("The client is not open. Use `async with AsyncClient() as client`.")
        on_progress = on_progress or self._on_progress
        events: asyncio.Queue[Event] = asyncio.Queue()
        deliver = partial(self._on_loop, events.put_nowait)
        call_id = self._connection.begin(method, params, deliver, progress=on_progress is not None)
        try:
            while isinstance(event := await events.get(), Progress):
                if on_progress:
                    await _run(on_progress, event)
        except BaseException:
            self._connection.cancel(call_id)
            raise
        if isinstance(event, UllageError):
            raise event
        return event

    async def tool(self, function: Callable[..., Any]) -> None:
        """Sub-agents that list the function's name may call it. One that is not async runs on a thread."""
        self._tools[function.__name__] = tool = Tool(function)
        self._handlers["client/tool"] = self._run_tool
        await self.call("tool/register", tool.registration)

    async def _run_tool(self, call: Json) -> Json:
        tool = self._tools[call["name"]]
        try:
            if inspect.iscoroutinefunction(tool.function):
                return answer(await tool.function(**tool.arguments(call)))
            return answer(await asyncio.to_thread(tool.function, **tool.arguments(call)))
        except Exception as error:
            return answer(error)

    async def _call_typed(self, method: Method[..., R], params: Json) -> R:
        return method.result.model_validate(await self.call(method.name, params))

    def _on_loop(self, callback: Callable[[Any], object], argument: object) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(callback, argument)

    def _accept(self, message: Json) -> bool:
        if message["method"] == CANCEL:
            self._on_loop(self._cancel_handler, message["params"]["id"])
        elif message["method"] in self._handlers:
            self._on_loop(self._start_handler, message)
        else:
            return False
        return True

    def _start_handler(self, message: Json) -> None:
        task = self._loop.create_task(_run(self._handlers[message["method"]], message.get("params")))
        self._handling[task] = message
        task.add_done_callback(self._respond)

    def _cancel_handler(self, request_id: object) -> None:
        for task, message in self._handling.items():
            if "id" in message and message["id"] == request_id:
                task.cancel()

    def _respond(self, task: asyncio.Task[object]) -> None:
        assert self._connection
        message = self._handling.pop(task)
        if task.cancelled():
            self._connection.respond(message, UllageError("The request was cancelled.", code=CANCELLED))
        elif error := task.exception():
            self._connection.respond(message, failure_to_send(message["method"], error))
        else:
            self._connection.respond(message, task.result())


async def _run(callback: Callable[[Any], object], argument: object) -> object:
    outcome = callback(argument)
    return await outcome if inspect.isawaitable(outcome) else outcome
