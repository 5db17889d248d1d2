"""The routes that only count tokens. Some wrap the request, and some take only a part of it."""

import re

from ullage_protocol.base import JsonObject
from ullage_server.engine.messages.loose_json import as_object

# Gemini's, in both spellings, and Bedrock's.
_WRAPPERS = (("generateContentRequest",), ("generate_content_request",), ("input", "converse"))
_WRAPS = re.compile(r"(:countTokens|/model/.+/count-tokens)/?(\?|$)")


def request_in(body: JsonObject, url: str | None) -> JsonObject:
    for key in _wrapper(body, url):
        body = body[key]
    return body


def body_with(request: JsonObject, body: JsonObject, url: str | None) -> JsonObject:
    """`body`, with `request` in the place of its own."""
    if wrapper := _wrapper(body, url):
        return _placed(request, body, wrapper)
    # Unwrapped, the Gemini API takes only `contents`. So a section must not add a system prompt.
    return {key: value for key, value in request.items() if key in body} if _wraps(url) else request


def _wraps(url: str | None) -> bool:
    return bool(url and _WRAPS.search(url[-2000:]))


def _wrapper(body: JsonObject, url: str | None) -> tuple[str, ...]:
    for keys in _WRAPPERS if _wraps(url) else ():
        inner = body
        for key in keys:
            inner = as_object(inner.get(key))
        if inner:
            return keys
    return ()


def _placed(request: JsonObject, holder: JsonObject, keys: tuple[str, ...]) -> JsonObject:
    return {**holder, keys[0]: _placed(request, holder[keys[0]], keys[1:])} if keys else request
