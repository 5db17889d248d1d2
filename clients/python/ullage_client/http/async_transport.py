"""The asyncio httpx2 client."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Unpack

import httpx2
from anyio import to_thread

from ullage_client.http.async_relay import AsyncRelay
from ullage_client.http.fitter import Fitter
from ullage_client.http.httpx_messages import LIMITS, TIMEOUT, refusal, request_to_send, with_stream
from ullage_client.http.model_call import ModelCall
from ullage_client.http.options import Options
from ullage_protocol.errors import UllageError


def async_http_client(**options: Unpack[Options]) -> httpx2.AsyncClient:
    """`http_client` for an SDK's asyncio client."""
    return httpx2.AsyncClient(transport=AsyncTransport(**options), timeout=TIMEOUT, follow_redirects=True)


class AsyncTransport(httpx2.AsyncBaseTransport):
    """Fits the model calls that pass through it to `inner`, which by default is the network."""

    def __init__(self, inner: httpx2.AsyncBaseTransport | None = None, **options: Unpack[Options]) -> None:
        self._fitter = Fitter(options)
        # A client, because a bare transport ignores HTTPS_PROXY and NO_PROXY.
        self._inner = inner or httpx2.AsyncClient(timeout=TIMEOUT, limits=LIMITS)
        self._send: Callable[[httpx2.Request], Awaitable[httpx2.Response]] = (
            partial(self._inner.send, stream=True)
            if isinstance(self._inner, httpx2.AsyncClient)
            else self._inner.handle_async_request
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not await to_thread.run_sync(self._fitter.takes, request.method, str(request.url), abandon_on_cancel=True):
            return await self._send(request)
        call = ModelCall(self._fitter, request.method, str(request.url), request.headers, await request.aread())
        try:
            await to_thread.run_sync(call.prepare, abandon_on_cancel=True)
        except UllageError as error:
            return refusal(error)
        if not call.is_fitted:
            return await self._send(request)
        while True:
            response = await self._send(request_to_send(request, call))
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            body = AsyncRelay(call, response.status_code, response.stream)
            try:
                if not await body.should_resend():
                    call.accept()
                    return with_stream(response, body)
            except BaseException:
                await body.aclose()
                raise
            await body.aclose()

    async def aclose(self) -> None:
        await to_thread.run_sync(self._fitter.daemon.close)
        await self._inner.aclose()
