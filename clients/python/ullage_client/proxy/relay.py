"""Carries one request to the provider, and its response back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
import httpx2

from ullage_client.http.async_transport import ON_HELD
from ullage_client.proxy import admission, network, upstream
from ullage_client.proxy.admission import Refusal
from ullage_client.proxy.answer import Answer, Send, end_to_end

Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]

_log = logging.getLogger("ullage_client")
# A model may think for many minutes. The agent has its own limit, and when it leaves, the request is cancelled.
_TIMEOUT = httpx2.Timeout(None, connect=30).as_dict()


class Relay:
    """An ASGI application for one provider. `route` names the way to it in messages."""

    def __init__(self, base: httpx2.URL, route: str, transport: httpx2.AsyncBaseTransport) -> None:
        self._base, self._route, self._transport = base, route, transport

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        headers, answer = httpx2.Headers(scope["headers"]), Answer(send)
        try:
            admission.check_head(scope["path"], headers)
            url = upstream.join(self._base, scope["raw_path"], scope["query_string"])
            body = await _read_body(receive)
        except Refusal as refusal:
            return await answer.refuse(refusal)
        except httpx2.InvalidURL:
            return await answer.refuse(Refusal(400, "The request's path is not valid."))
        if body is None:
            return None
        request = httpx2.Request(
            scope["method"],
            url,
            headers=end_to_end(headers, b"host", b"content-length", b"expect"),
            content=body,
            extensions={"timeout": _TIMEOUT, ON_HELD: answer.on_held},
        )
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_cancel_when_caller_leaves, receive, tasks.cancel_scope)
            await self._forward(request, answer)
            tasks.cancel_scope.cancel()
        return None

    async def _forward(self, request: httpx2.Request, answer: Answer) -> None:
        waiting = asyncio.create_task(answer.keep_caller_waiting())
        try:
            response = await self._transport.handle_async_request(request)
        except network.FAILURES as error:
            problem = f"No answer from {self._route}: {network.cause_of(error)}."
            _log.warning("%s", problem)
            await answer.refuse(Refusal(502, problem))
            return
        finally:
            waiting.cancel()
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        try:
            await answer.pass_on(response)
        except httpx2.TransportError as error:
            # The server drops the connection of an unfinished response, so the caller sees that it broke.
            _log.warning("The response from %s broke off: %s.", self._route, network.cause_of(error))
        finally:
            with anyio.CancelScope(shield=True):
                await response.stream.aclose()


async def _read_body(receive: Receive) -> bytes | None:
    """None if the caller left first."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message["body"]
        admission.check_size(len(body))
        if not message["more_body"]:
            return bytes(body)
    return None


async def _cancel_when_caller_leaves(receive: Receive, scope: anyio.CancelScope) -> None:
    await receive()  # After the body, the only message is the disconnection.
    scope.cancel()
