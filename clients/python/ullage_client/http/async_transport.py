"""The asyncio httpx2 client."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Unpack

import httpx2
from anyio import from_thread, to_thread

from ullage_client.http import network
from ullage_client.http.async_relay import AsyncRelay
from ullage_client.http.fitter import Fitter
from ullage_client.http.httpx_messages import probe_request, refusal, request_to_send, with_stream
from ullage_client.http.model_call import ModelCall
from ullage_client.http.options import Options
from ullage_client.http.windows import Probe
from ullage_protocol.errors import UllageError

_Send = Callable[[httpx2.Request], Awaitable[httpx2.Response]]
# An extension of a request. Its function gets a response that is being held back: at its start, and with each chunk.
ON_HELD = "ullage_on_held"


def async_http_client(**options: Unpack[Options]) -> httpx2.AsyncClient:
    """`http_client` for an SDK's asyncio client."""
    return httpx2.AsyncClient(transport=AsyncTransport(**options), timeout=network.TIMEOUT, follow_redirects=True)


class AsyncTransport(httpx2.AsyncBaseTransport):
    """Fits the model calls that pass through it to `inner`, which by default is the network."""

    def __init__(
        self, inner: httpx2.AsyncBaseTransport | httpx2.AsyncClient | None = None, **options: Unpack[Options]
    ) -> None:
        self._inner = inner or network.async_client()
        self._send: _Send = (
            partial(self._inner.send, stream=True)
            if isinstance(self._inner, httpx2.AsyncClient)
            else self._inner.handle_async_request
        )
        self._fitter = Fitter(options, partial(_probe_from_thread, self._send))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not await to_thread.run_sync(self._fitter.takes, request.method, str(request.url), abandon_on_cancel=True):
            return await self._send(request)
        call = ModelCall(self._fitter, request.method, str(request.url), request.headers, await request.aread())
        try:
            await to_thread.run_sync(call.prepare, abandon_on_cancel=True)
        except UllageError as error:
            return refusal(error)
        if not (call.is_fitted or call.is_only_charged):
            return await self._send(request)
        on_held = request.extensions.get(ON_HELD, lambda response, chunk: None)
        while True:
            response = await self._send(request_to_send(request, call))
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            body = AsyncRelay(call, response.status_code, response.stream)
            try:
                on_held(response, b"")
                if not await body.should_resend(partial(on_held, response)):
                    call.accept()
                    return with_stream(response, body)
            except BaseException:
                await body.aclose()
                raise
            await body.aclose()

    async def aclose(self) -> None:
        await to_thread.run_sync(self._fitter.daemon.close)
        await self._inner.aclose()


def _probe_from_thread(send: _Send, probe: Probe) -> tuple[int, bytes]:
    return from_thread.run(_send_probe, send, probe)


async def _send_probe(send: _Send, probe: Probe) -> tuple[int, bytes]:
    try:
        async with aclosing(await send(probe_request(probe))) as response:
            return response.status_code, await response.aread()
    except httpx2.TimeoutException:
        raise TimeoutError from None
