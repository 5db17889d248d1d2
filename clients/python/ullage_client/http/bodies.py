"""Reading and writing a request's body. No error quotes it."""

import json
from collections.abc import Mapping
from email import message_from_bytes

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams


def read_object(body: bytes, headers: Mapping[str, str]) -> JsonObject:
    _require_plain(headers)
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise InvalidParams("Its body is not a JSON object.")
    return request


def model_in(body: bytes, headers: Mapping[str, str]) -> str | None:
    try:
        model = read_object(body, headers).get("model")
    except InvalidParams:
        return None
    return model if isinstance(model, str) else None


def encode(request: JsonObject) -> bytes:
    # Half of a surrogate pair has no UTF-8, and its backslash escape is JSON's too.
    return json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def texts_to_check(body: bytes, headers: Mapping[str, str]) -> list[str]:
    """A JSON object, or each part of a form, such as the file of a batch. A guard could miss a secret in all else."""
    _require_plain(headers)
    content_type = headers.get("content-type", "")
    if not content_type.lower().startswith("multipart/form-data"):
        return [encode(read_object(body, headers)).decode()]
    form = message_from_bytes(f"content-type: {content_type}\r\n\r\n".encode() + body)
    if form.defects or not form.is_multipart():
        raise InvalidParams("Its body is not a valid form.")
    return [_text(part.get_payload(decode=True)) for part in form.walk() if not part.is_multipart()]


def _text(content: object) -> str:
    try:
        if isinstance(content, bytes) and b"\0" not in content:
            return content.decode()
    except ValueError:
        pass
    raise InvalidParams("Its body has a file that is not text.")


def _require_plain(headers: Mapping[str, str]) -> None:
    if headers.get("content-encoding", "identity") != "identity":
        raise InvalidParams("Its body is compressed.")
