"""The blocking httpx2 client."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Unpack

import httpx2

from ullage_client.http import network
from ullage_client.http.fitter import Fitter
from ullage_client.http.httpx_messages import probe_request, refusal, request_to_send, with_stream
from ullage_client.http.model_call import ModelCall
from ullage_client.http.options import Options
from ullage_client.http.relay import Relay
from ullage_client.http.windows import Probe
from ullage_protocol.errors import UllageError

_Send = Callable[[httpx2.Request], httpx2.Response]


def http_client(**options: Unpack[Options]) -> httpx2.Client:
    """A client for a provider's SDK. It fits each request to a model before sending it."""
    return httpx2.Client(transport=Transport(**options), timeout=network.TIMEOUT, follow_redirects=True)


class Transport(httpx2.BaseTransport):
    """Fits the model calls that pass through it to `inner`, which by default is the network."""

    def __init__(self, inner: httpx2.BaseTransport | None = None, **options: Unpack[Options]) -> None:
        self._inner = inner or network.client()
        self._send: _Send = (
            partial(self._inner.send, stream=True)
            if isinstance(self._inner, httpx2.Client)
            else self._inner.handle_request
        )
        self._fitter = Fitter(options, partial(_send_probe, self._send))

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if not self._fitter.takes(request.method, str(request.url)):
            return self._send(request)
        call = ModelCall(self._fitter, request.method, str(request.url), request.headers, request.read())
        try:
            call.prepare()
        except UllageError as error:
            return refusal(error)
        if not (call.is_fitted or call.is_only_charged):
            return self._send(request)
        while True:
            response = self._send(request_to_send(request, call))
            assert isinstance(response.stream, httpx2.SyncByteStream)
            body = _Body(call, response.status_code, response.stream, response.close)
            try:
                if not body.should_resend():
                    call.accept()
                    return with_stream(response, body)
            except BaseException:
                body.close()
                raise
            body.close()

    def close(self) -> None:
        self._fitter.daemon.close()
        self._inner.close()


class _Body(Relay, httpx2.SyncByteStream):
    """httpx2 asks for its own base class."""


def _send_probe(send: _Send, probe: Probe) -> tuple[int, bytes]:
    try:
        with closing(send(probe_request(probe))) as response:
            return response.status_code, response.read()
    except httpx2.TimeoutException:
        raise TimeoutError from None
