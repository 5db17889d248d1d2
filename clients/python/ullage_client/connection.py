"""JSON-RPC over a transport, in plain JSON. Both typed clients and the command line stand on it.

One thread reads and one writes. So a caller never blocks on a full pipe, and neither Ctrl-C nor a cancelled task can
leave half a message on the wire.
"""

import itertools
import json
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from ullage_client.transport import Disconnected, Transport
from ullage_protocol import jsontext
from ullage_protocol.errors import METHOD_NOT_FOUND, InvalidParams, TooLarge, UllageError, from_wire
from ullage_protocol.framing import MAX_MESSAGE_BYTES, frame

Json = dict[str, Any]
# Calls a method of the server, and gives its result.
Ask = Callable[[str, Json], Json]
CANCEL = "$/cancelRequest"
_FLUSH_SECONDS = 1


class Progress(NamedTuple):
    """One step of a long call. `kind` is `begin`, `report` or `end`."""

    method: str
    kind: str
    title: str
    message: str | None
    percentage: float | None


OnProgress = Callable[[Progress], object]
# What a call receives: any number of steps, then its result or its error.
Event = Progress | UllageError | Json


class _Call:
    def __init__(self, method: str, body: bytes, deliver: Callable[[Event], object]) -> None:
        self.method, self.body, self.deliver = method, body, deliver
        self.title = ""

    def report(self, step: Json) -> None:
        self.title = step.get("title", self.title)
        self.deliver(Progress(self.method, step["kind"], self.title, step.get("message"), step.get("percentage")))


class Connection:
    """`accept` gets the server's requests and notifications on the reading thread, and says whether it took each."""

    def __init__(self, transport: Transport, accept: Callable[[Json], bool] = lambda message: False) -> None:
        self._transport = transport
        self._accept = accept
        self._ids = itertools.count(1)
        # Reentrant, because the garbage collector can close a forgotten response, which makes a call.
        self._lock = threading.RLock()
        self._calls: dict[int, _Call] = {}
        self._why_ended: str | None = None
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._writer = threading.Thread(target=self._write_all, name="ullage-writer", daemon=True)
        self._reader = threading.Thread(target=self._read_all, name="ullage-reader", daemon=True)
        self._writer.start()
        self._reader.start()

    def call(self, method: str, params: Mapping[str, Any] | None = None, on_progress: OnProgress | None = None) -> Json:
        """Blocks for the result. `on_progress` runs on the calling thread."""
        events: SimpleQueue[Event] = SimpleQueue()
        call_id = self.begin(method, params, events.put, progress=on_progress is not None)
        try:
            while isinstance(event := events.get(), Progress):
                if on_progress:
                    on_progress(event)
        except BaseException:
            self.cancel(call_id)
            raise
        if isinstance(event, UllageError):
            raise event
        return event

    def begin(
        self, method: str, params: Mapping[str, Any] | None, deliver: Callable[[Event], object], *, progress: bool
    ) -> int:
        """Sends a request and returns its id. `deliver` must not block."""
        call_id = next(self._ids)
        params = _with_absolute_paths(params or {})
        if progress:
            params["workDoneToken"] = call_id
        body = _encode({"id": call_id, "method": method, "params": params})
        with self._lock:
            self.check_open()
            self._calls[call_id] = _Call(method, body, deliver)
            self._outbox.put(body)
        return call_id

    def check_open(self) -> None:
        if self._why_ended is not None:
            raise Disconnected(self._why_ended)

    def cancel(self, call_id: int) -> None:
        if call := self._calls.get(call_id):
            call.deliver = lambda event: None
            self._outbox.put(_encode({"method": CANCEL, "params": {"id": call_id}}))

    def respond(self, message: Json, outcome: object) -> None:
        """Answers a request of the server's with a result or a `UllageError`. A notification gets no answer."""
        if "id" not in message:
            return
        member = {"error": outcome.to_wire()} if isinstance(outcome, UllageError) else {"result": outcome}
        try:
            body = _encode({"id": message["id"], **member})
        except UllageError as error:
            body = _encode({"id": message["id"], "error": UllageError(error.message).to_wire()})
        self._outbox.put(body)

    def close(self) -> None:
        """Calls in flight are cancelled, and raise `Disconnected`."""
        self._end("The client is closed.")
        self._writer.join(_FLUSH_SECONDS)
        self._transport.hang_up()
        self._writer.join()
        self._reader.join()
        self._transport.release()

    def _end(self, reason: str) -> None:
        with self._lock:
            if self._why_ended is not None:
                return
            self._why_ended = reason
            calls, self._calls = self._calls, {}
        for call_id, call in calls.items():
            self._outbox.put(_encode({"method": CANCEL, "params": {"id": call_id}}))
            call.deliver(Disconnected(reason))
        self._outbox.put(None)

    def _write_all(self) -> None:
        # After a failed write the reader meets the end of input, and finds out why.
        with suppress(OSError):
            while (body := self._outbox.get()) is not None:
                self._transport.write(frame(body, headers=False))
        self._transport.end_writing()

    def _read_all(self) -> None:
        reason = "The server sent something that is not JSON-RPC."
        try:
            with suppress(OSError):
                while (line := self._transport.read_line()).endswith(b"\n"):
                    # Not jsontext.loads: a reply may wrap a message that was already at the depth limit.
                    self._route(json.loads(line))
            reason = self._transport.explain_loss()
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        finally:
            self._end(reason)

    def _route(self, message: Json) -> None:
        method = message.get("method")
        if method is None:
            outcome = from_wire(message["error"]) if "error" in message else message["result"]
            for call_id in [message["id"]] if message["id"] is not None else self._unreadable_calls():
                with self._lock:
                    call = self._calls.pop(call_id, None)
                if call:
                    call.deliver(outcome)
        elif method == "$/progress" and (call := self._calls.get(message["params"]["token"])):
            call.report(message["params"]["value"])
        elif not self._accept(message):
            self.respond(message, UllageError(f"This client does not handle {method}.", code=METHOD_NOT_FOUND))

    def _unreadable_calls(self) -> list[int]:
        """Who an error without an id is for: the oldest request that does not parse, or else everyone."""
        with self._lock:
            calls = dict(self._calls)
        for call_id, call in calls.items():
            try:
                jsontext.loads(call.body)
            except jsontext.InvalidJson:
                return [call_id]
        return list(calls)


def _with_absolute_paths(params: Mapping[str, Any]) -> Json:
    """The server has a current folder of its own."""
    path = params.get("path")
    if isinstance(path, str) and path and not os.path.isabs(path):
        return {**params, "path": os.path.realpath(os.path.expanduser(path))}
    return dict(params)


def _encode(message: Json) -> bytes:
    try:
        body = jsontext.dumps({"jsonrpc": "2.0", **message})
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidParams(f"Cannot send this as JSON: {error}.") from None
    if len(body) > MAX_MESSAGE_BYTES:
        raise TooLarge(
            f"The message is over the limit of {MAX_MESSAGE_BYTES:,} bytes. Send a path, or append in parts."
        )
    return body
