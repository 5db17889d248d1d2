"""Fits a botocore client's calls to Bedrock. botocore signs a body before it is sent, so this works by its events."""

from collections.abc import Iterator
from typing import Any, TypeVar, Unpack

from ullage_client.http.fitter import Fitter
from ullage_client.http.model_call import ModelCall
from ullage_client.http.options import Options
from ullage_client.http.recording import Recording
from ullage_client.http.relay import Relay

C = TypeVar("C")
# Names our own entry in botocore's dictionaries.
_OURS = "ullage"


def hook_botocore(client: C, **options: Unpack[Options]) -> C:
    """Takes a `bedrock-runtime` client of boto3 or botocore, and returns it. A refusal raises `UllageError`."""
    fitter = Fitter(options)

    def prepare(params: dict[str, Any], context: dict[str, Any], **_: object) -> None:
        if fitter.takes(params["method"], params["url"]):
            # `invoke_model` also takes a text or a file.
            body = params["body"] = params["body"].read() if hasattr(params["body"], "read") else params["body"]
            content = body.encode() if isinstance(body, str) else body
            call = ModelCall(fitter, params["method"], params["url"], params["headers"], content)
            call.prepare()
            if call.is_fitted:
                context[_OURS] = call
                _rewrite(params, call)

    events = client.meta.events  # type: ignore[attr-defined]
    for event, handler in [
        ("before-call.bedrock-runtime", prepare),
        ("before-parse.bedrock-runtime.ConverseStream", _take_stream),
        ("needs-retry.bedrock-runtime.Converse", _check_response),
        ("needs-retry.bedrock-runtime.ConverseStream", _check_response),
        ("after-call.bedrock-runtime", _accept),
    ]:
        # A second hook replaces the first, which would otherwise fit what has been fitted.
        events.unregister(event, unique_id=f"{_OURS}-{event}")
        events.register(event, handler, unique_id=f"{_OURS}-{event}")
    return client


class _Stream:
    """Stands between botocore's parser of events and urllib3's response."""

    def __init__(self, raw: Any) -> None:
        self._raw = raw
        self._relay: Relay | None = None

    def relay_for(self, call: ModelCall) -> Relay:
        self._relay = Relay(call, self._raw.status, self._raw.stream(), self._raw.close)
        return self._relay

    def stream(self) -> Iterator[bytes]:
        return iter(self._relay or self._raw.stream())

    def close(self) -> None:
        (self._relay or self._raw).close()


def _rewrite(request: dict[str, Any], call: ModelCall) -> None:
    kept = {name: value for name, value in request["headers"].items() if name.lower() not in call.added_headers}
    request.update(body=call.body, headers=kept | call.added_headers)


def _take_stream(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    """This event does not say which call it is for, so the stream travels on in the parsed response."""
    if response_dict["status_code"] < 300:
        response_dict["body"] = customized_response_dict[_OURS] = _Stream(response_dict["body"])


def _check_response(
    response: tuple[Any, dict[str, Any]] | None, request_dict: dict[str, Any], **_: object
) -> int | None:
    """Gives the seconds to wait before botocore signs and sends the request again, or None to leave that to it."""
    if response is None:
        return None
    http, parsed = response
    stream: _Stream | None = parsed.pop(_OURS, None)
    call: ModelCall | None = request_dict["context"].get(_OURS)
    if call is None:
        return None
    if stream:
        relay = stream.relay_for(call)
        if not relay.should_resend():
            return None
        relay.close()
    else:
        recording = Recording()
        recording.add(http.content)
        recording.add(None)
        call.finish(http.status_code, recording)
        if http.status_code < 400 or not call.should_resend(http.status_code, recording):
            return None
    _rewrite(request_dict, call)
    return 0


def _accept(context: dict[str, Any], **_: object) -> None:
    if call := context.get(_OURS):
        call.accept()
