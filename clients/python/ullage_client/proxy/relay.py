"""Carries one request to the provider, and its response back."""

import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
import httpx2

from ullage_client.proxy import admission, upstream
from ullage_client.proxy.admission import Refusal

Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Any], Awaitable[None]]

_log = logging.getLogger("ullage_client")
# These describe one connection, so they stop at the proxy.
_HOP_HEADERS = (
    b"connection keep-alive proxy-authorization proxy-connection te trailer transfer-encoding upgrade".split()
)
# A model may think for many minutes. The agent has its own limit, and when it leaves, the request is cancelled.
_TIMEOUT = httpx2.Timeout(None, connect=30).as_dict()


class Relay:
    """An ASGI application for one provider."""

    def __init__(self, base: httpx2.URL, transport: httpx2.AsyncBaseTransport) -> None:
        self._base, self._transport = base, transport

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        headers = httpx2.Headers(scope["headers"])
        try:
            admission.check_head(scope["path"], headers)
            url = upstream.join(self._base, scope["raw_path"], scope["query_string"])
            body = await _read_body(receive)
        except Refusal as refusal:
            return await _refuse(refusal, send)
        except httpx2.InvalidURL:
            return await _refuse(Refusal(400, "The request's path is not valid."), send)
        if body is None:
            return None
        request = httpx2.Request(
            scope["method"],
            url,
            headers=_end_to_end(headers, b"host", b"content-length", b"expect"),
            content=body,
            extensions={"timeout": _TIMEOUT},
        )
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_cancel_when_caller_leaves, receive, tasks.cancel_scope)
            await self._forward(request, send)
            tasks.cancel_scope.cancel()
        return None

    async def _forward(self, request: httpx2.Request, send: Send) -> None:
        try:
            response = await self._transport.handle_async_request(request)
        except httpx2.TransportError as error:
            # Only the type, because the text may quote a header.
            problem = f"No answer from {self._base.netloc.decode()} ({type(error).__name__})."
            _log.warning(problem)
            await _refuse(Refusal(502, problem), send)
            return
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        try:
            headers = _end_to_end(response.headers)
            await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
            async for chunk in response.stream:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        except httpx2.TransportError as error:
            # The server drops the connection of an unfinished response, so the caller sees that it broke.
            _log.warning("The response from %s broke off (%s).", self._base.netloc.decode(), type(error).__name__)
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


def _end_to_end(headers: httpx2.Headers, *also_dropped: bytes) -> list[tuple[bytes, bytes]]:
    named = (name.lower().encode() for name in headers.get_list("connection", split_commas=True))
    dropped = {*_HOP_HEADERS, *named, *also_dropped}
    return [(name.lower(), value) for name, value in headers.raw if name.lower() not in dropped]


async def _refuse(refusal: Refusal, send: Send) -> None:
    body = json.dumps({"error": {"type": "ullage_proxy", "message": f"ullage: {refusal}"}}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
