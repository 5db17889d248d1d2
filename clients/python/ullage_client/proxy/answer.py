"""The proxy's answer to one request."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import httpx2

from ullage_client.proxy.admission import Refusal

Send = Callable[[Any], Awaitable[None]]

# These describe one connection, so they stop at the proxy.
_HOP_HEADERS = (
    b"connection keep-alive proxy-authorization proxy-connection te trailer transfer-encoding upgrade".split()
)
_PULSE_SECONDS = 2


class Answer:
    """A stream's opening is held back until its first content, which can take minutes. So that the agent does not give
    up meanwhile, it gets the stream's headers, and a comment whenever the provider has shown a sign of life."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._held: httpx2.Response | None = None
        self._has_news = self._has_begun = False

    def on_held(self, response: httpx2.Response, chunk: bytes) -> None:
        if response.status_code == 200 and response.headers.get("content-type", "").startswith("text/event-stream"):
            self._held = response
            self._has_news = self._has_news or chunk.endswith(b"\n")

    async def keep_caller_waiting(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await anyio.sleep(_PULSE_SECONDS)
            if self._held and not self._has_begun:
                await self._begin(200, end_to_end(self._held.headers, b"content-length"))
            if self._has_news:
                self._has_news = False
                await self._write(b": waiting\n")

    async def pass_on(self, response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        if self._has_begun and response.status_code != 200:
            return await self._end_with_error(b"".join([chunk async for chunk in response.stream]))
        if not self._has_begun:
            await self._begin(response.status_code, end_to_end(response.headers))
        async for chunk in response.stream:
            await self._write(chunk)
        return await self._write(b"", is_last=True)

    async def refuse(self, refusal: Refusal) -> None:
        body = json.dumps({"error": {"type": "ullage_proxy", "message": f"ullage: {refusal}"}}).encode()
        if self._has_begun:
            return await self._end_with_error(body)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._begin(refusal.status, headers)
        return await self._write(body, is_last=True)

    async def _end_with_error(self, body: bytes) -> None:
        """A second attempt failed after the first one's status had gone out."""
        await self._write(b"event: error\ndata: %b\n\n" % b" ".join(body.splitlines()), is_last=True)

    async def _begin(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        self._has_begun = True

    async def _write(self, body: bytes, *, is_last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})


def end_to_end(headers: httpx2.Headers, *also_dropped: bytes) -> list[tuple[bytes, bytes]]:
    named = (name.lower().encode() for name in headers.get_list("connection", split_commas=True))
    dropped = {*_HOP_HEADERS, *named, *also_dropped}
    return [(name.lower(), value) for name, value in headers.raw if name.lower() not in dropped]
