"""The httpx2 requests and responses that both transports make."""

import httpx2

from ullage_client.http.model_call import ModelCall
from ullage_client.http.windows import Probe
from ullage_protocol.errors import UllageError


def probe_request(probe: Probe) -> httpx2.Request:
    extensions = {"timeout": httpx2.Timeout(probe.seconds).as_dict()}
    return httpx2.Request(probe.method, probe.url, headers=probe.headers, json=probe.body, extensions=extensions)


def request_to_send(original: httpx2.Request, call: ModelCall) -> httpx2.Request:
    headers = original.headers.copy()
    headers.update(call.added_headers)
    for stale in ("content-length", "transfer-encoding"):
        headers.pop(stale, None)
    return httpx2.Request("POST", original.url, headers=headers, content=call.body, extensions=original.extensions)


def with_stream(response: httpx2.Response, stream: httpx2.SyncByteStream | httpx2.AsyncByteStream) -> httpx2.Response:
    return httpx2.Response(
        response.status_code, headers=response.headers, stream=stream, extensions=response.extensions
    )


def refusal(error: UllageError) -> httpx2.Response:
    """A 400, because SDKs take an exception for a failed connection, and try again."""
    message = f"ullage did not send this request. {error.message}"
    body = {"type": "error", "error": {"type": "invalid_request_error", "code": "ullage_refused", "message": message}}
    whole = httpx2.Response(400, headers={"x-should-retry": "false"}, json=body)
    # Unread, like a response from the network.
    return with_stream(whole, httpx2.ByteStream(whole.content))
