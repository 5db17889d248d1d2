"""One client: the read loop, batches, the lifecycle, and limits on what may pile up."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from ullage_protocol import errors, jsontext
from ullage_protocol.base import JsonObject
from ullage_protocol.errors import UllageError
from ullage_protocol.framing import Framer, frame
from ullage_protocol.methods import AGENT_RESUME, AGENT_RUN, AGENT_RUN_MANY, METHODS
from ullage_server.rpc.dispatch import CANCELLED, Handler, internal_error, outcome_of
from ullage_server.rpc.stdio import CHUNK_BYTES
from ullage_server.runtime.core.peer import Peer, current_peer
from ullage_server.runtime.core.tasks import Task
from ullage_server.runtime.core.workspace import Workspace

if TYPE_CHECKING:
    from ullage_server.rpc.lsp.bridge import Lsp

# Past either limit the server stops reading until the client catches up.
MAX_IN_FLIGHT = 128
MAX_UNSENT_BYTES = 64 * 1024 * 1024
MAX_BATCH = 10_000
# Runs wait for the client's answers, so they must never stop the reading. One too many is refused instead.
MAX_RUNS_IN_FLIGHT = 128
_RUNS = (AGENT_RUN.name, AGENT_RUN_MANY.name, AGENT_RESUME.name)
_LSP_PREFIXES = ("initialized", "$/", "textDocument/", "workspace/", "window/", "codeAction/", "codeLens/")

# Takes a reply, or None for a message that gets none. Called once for each message.
Sink = Callable[[JsonObject | None], None]
_NO_ID = object()
_CANCEL_REQUEST = "$/cancelRequest"


@dataclass
class _Request:
    """A client's message, from its arrival to its answer."""

    client_id: Any
    sink: Sink
    cancel: Callable[[], None] = lambda: None

    def answer(self, outcome: JsonObject) -> None:
        self.sink(None if self.client_id is _NO_ID else {"jsonrpc": "2.0", "id": self.client_id, **outcome})


class Connection:
    """Serves one client, and answers each of its requests once."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        handlers: Mapping[str, Handler],
        workspace: Workspace,
    ) -> None:
        self._reader, self._writer = reader, writer
        writer.transport.set_write_buffer_limits(MAX_UNSENT_BYTES)
        self._handlers, self._workspace = handlers, workspace
        self._lsp: Lsp | None = None
        self._framer = Framer()
        # Ids of our own, so that a request with any id, a repeated one or none at all can be tracked.
        self._ids = itertools.count(1)
        self._in_flight: dict[int, _Request] = {}
        self._runs: set[int] = set()  # of those in flight
        self._asked: dict[str, asyncio.Future[Any]] = {}
        self._shutdowns: list[_Request] = []
        self._reply_sent = asyncio.Event()
        self._is_shut_down = self._is_stopping = self._is_dismissed = False
        self._status = 0

    async def run(self) -> int:
        """Serves until the input ends, `exit` or `stop`; then answers all that is in flight. Gives the exit status."""
        peer = Peer(
            self.ask,
            self.notify,
            has_left=lambda: self._is_stopping or self._is_shut_down,
            is_dismissed=lambda: self._is_dismissed or self._is_shut_down,
        )
        current_peer.set(peer)
        while not self._is_stopping and (data := await self._read()):
            for body in self._framer.feed(data):
                await self._receive(body)
        if not self._is_stopping:
            for body in self._framer.feed(b""):  # a last message may lack its end
                await self._receive(body)
        self._is_stopping = True
        for request_id in list(self._asked):
            self._pass_on_response({"id": request_id, "error": {"message": "The client has gone."}})
        await self._until(lambda: not self._in_flight)
        for watch in peer.subscriptions.values():
            watch.cancel()
        if self._lsp:
            self._lsp.close()
        self._writer.close()
        with suppress(OSError):
            await self._writer.wait_closed()
        return self._status

    def stop(self) -> None:
        self._is_stopping = self._is_dismissed = True
        self._reader.set_exception(EOFError())

    def notify(self, method: str, params: JsonObject) -> None:
        self._write({"jsonrpc": "2.0", "method": method, "params": params})

    async def ask(self, method: str, params: JsonObject) -> Any:
        """Sends a request to the client."""
        if self._is_stopping:
            raise UllageError("The client has gone.")
        request_id = f"ullage-{next(self._ids)}"
        answer = self._asked[request_id] = asyncio.get_running_loop().create_future()
        self._write({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        try:
            return await answer
        finally:
            del self._asked[request_id]
            if answer.cancelled():
                self.notify(_CANCEL_REQUEST, {"id": request_id})

    async def _read(self) -> bytes:
        try:
            return await self._reader.read(CHUNK_BYTES)
        except (OSError, EOFError):
            return b""

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            self._reply_sent.clear()
            await self._reply_sent.wait()

    async def _wait_for_room(self) -> None:
        await self._until(lambda: len(self._in_flight) - len(self._runs) < MAX_IN_FLIGHT)
        if self._writer.transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            with suppress(OSError):
                await self._writer.drain()

    async def _receive(self, body: bytes | UllageError) -> None:
        try:
            if isinstance(body, UllageError):
                raise body
            message = jsontext.loads(body)
            if isinstance(message, list) and not 0 < len(message) <= MAX_BATCH:
                raise UllageError(f"A batch holds 1 to {MAX_BATCH:,} messages.", code=errors.INVALID_REQUEST)
        except jsontext.InvalidJson as error:
            self._write(_failure(None, UllageError(f"Invalid JSON: {error}.", code=errors.PARSE_ERROR)))
        except UllageError as error:
            self._write(_failure(None, error))
        else:
            sink = self._batch_sink(len(message)) if isinstance(message, list) else self._write
            for each in message if isinstance(message, list) else [message]:
                # Answers and cancellations free room, so they never wait for it.
                if not isinstance(each, dict) or each.get("method") not in (None, _CANCEL_REQUEST):
                    await self._wait_for_room()
                self._accept(each, sink)

    def _batch_sink(self, size: int) -> Sink:
        outcomes: list[JsonObject | None] = []

        def gather(reply: JsonObject | None) -> None:
            outcomes.append(reply)
            if len(outcomes) == size:
                self._write(list(filter(None, outcomes)) or None)

        return gather

    def _accept(self, message: Any, sink: Sink) -> None:
        fields = message if isinstance(message, dict) else {}
        client_id, method = fields.get("id", _NO_ID), fields.get("method")
        is_usable_id = client_id is None or type(client_id) in (str, int, float)
        if fault := _envelope_fault(message, has_bad_id=not is_usable_id and client_id is not _NO_ID):
            sink(_failure(client_id if is_usable_id else None, UllageError(fault, code=errors.INVALID_REQUEST)))
        elif method is None:
            self._pass_on_response(fields)
            sink(None)
        else:
            request = _Request(client_id, sink)
            try:
                self._route(method, fields, request)
            except UllageError as error:
                request.answer({"error": error.to_wire()})

    def _route(self, method: str, message: JsonObject, request: _Request) -> None:
        params = message.get("params")
        if method == "exit":
            self._status = 0 if self._is_shut_down or not self._framer.headers else 1
            self._is_shut_down = True
            self.stop()
            request.answer({"result": None})
        elif method == _CANCEL_REQUEST:
            if isinstance(params, dict) and "id" in params:
                for other in list(self._in_flight.values()):
                    if other.client_id == params["id"]:
                        other.cancel()
            request.answer({"result": None})
        else:
            self._check_lifecycle(method)
            if method == "shutdown":
                # Answered after the work in flight. pygls would cancel that work.
                self._is_shut_down = True
                self._shutdowns.append(request)
                self._after_reply()
            elif method in METHODS:
                self._start(method, params, request)
            else:
                self._hand_to_lsp(method, message, request)

    def _check_lifecycle(self, method: str) -> None:
        if self._is_shut_down:
            raise UllageError("The server is shutting down.", code=errors.INVALID_REQUEST)
        is_initialized = self._lsp is not None and self._lsp.is_initialized
        if method == "initialize":
            if is_initialized:
                raise UllageError("initialize was already sent.", code=errors.INVALID_REQUEST)
        elif not is_initialized:
            if self._framer.headers or method.startswith(_LSP_PREFIXES):
                raise UllageError("Send initialize first.", code=errors.NOT_INITIALIZED)
            if method not in METHODS and method != "shutdown":
                raise _no_such_method(method)

    def _start(self, method: str, params: Any, request: _Request) -> None:
        own_id = next(self._ids)
        if method in _RUNS:
            if len(self._runs) >= MAX_RUNS_IN_FLIGHT:
                raise errors.LimitReached(f"A connection waits for at most {MAX_RUNS_IN_FLIGHT} runs. Let one finish.")
            self._runs.add(own_id)
        task = Task(partial(outcome_of, METHODS[method], self._handlers[method], params, self.notify))
        request.cancel = task.cancel
        self._in_flight[own_id] = request
        task.future.add_done_callback(lambda _: self._finish(own_id, task.outcome() or CANCELLED))

    def _hand_to_lsp(self, method: str, message: JsonObject, request: _Request) -> None:
        if self._lsp is None:
            # On first need: lsprotocol takes half of the server's start, and only editors use it.
            from ullage_server.rpc.lsp.bridge import Lsp

            self._lsp = Lsp(self._workspace, self._write, self._finish)
        lsp, own_id = self._lsp, next(self._ids)
        if not lsp.knows(method):
            raise _no_such_method(method)
        request.cancel = partial(lsp.cancel, own_id)
        self._in_flight[own_id] = request
        try:
            lsp.handle(message, own_id)
        except UllageError as error:
            self._finish(own_id, {"error": error.to_wire()})

    def _pass_on_response(self, message: JsonObject) -> None:
        answer = self._asked.get(message["id"])
        if answer and not answer.done():
            if message.get("error") is None:
                answer.set_result(message.get("result"))
            else:
                answer.set_exception(errors.from_wire(message["error"] if isinstance(message["error"], dict) else {}))

    def _finish(self, own_id: int, outcome: JsonObject) -> None:
        self._runs.discard(own_id)
        self._in_flight.pop(own_id).answer(outcome)
        self._after_reply()

    def _after_reply(self) -> None:
        self._reply_sent.set()
        while self._shutdowns and not self._in_flight:
            self._shutdowns.pop().answer({"result": None})

    def _write(self, message: JsonObject | list[JsonObject] | None) -> None:
        if message is None or self._writer.is_closing():
            return
        try:
            body = jsontext.dumps(message)
        except (ValueError, TypeError, RecursionError) as error:
            failed_id = message.get("id") if isinstance(message, dict) else None
            body = jsontext.dumps(_failure(failed_id, internal_error("the reply", error)))
        self._writer.write(frame(body, headers=bool(self._framer.headers)))


def _no_such_method(method: str) -> UllageError:
    return UllageError(f"There is no method {method[:60]!r}.", code=errors.METHOD_NOT_FOUND)


def _failure(client_id: Any, error: UllageError) -> JsonObject:
    return {"jsonrpc": "2.0", "id": client_id, "error": error.to_wire()}


def _envelope_fault(message: Any, *, has_bad_id: bool) -> str | None:
    if not isinstance(message, dict):
        return "A message is a JSON object."
    if message.get("jsonrpc") != "2.0":
        return 'A message needs "jsonrpc": "2.0".'
    if has_bad_id:
        return "An id is a string or a number."
    is_response = "method" not in message and "id" in message and ("result" in message or "error" in message)
    if not is_response and not isinstance(message.get("method"), str):
        return "A request needs a method, as a string."
    return None
