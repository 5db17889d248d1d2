"""What a provider's raw answer says about the size of its prompt, whether it is JSON or a stream of events."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import FORMATS, read_usage
from ullage_server.engine.formats.overflow import Overflow, read_overflow
from ullage_server.engine.messages.loose_json import as_count, as_object, compact
from ullage_server.engine.messages.usage import Usage

_OPENING = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)
_VOID_THINKING = re.compile(r"Invalid `?signature`? in `?thinking|Invalid `?data`? in `?redacted_thinking")
_MOST_BROKEN_OBJECTS = 200
_FILLED = "model_context_window_exceeded"


class Answer(NamedTuple):
    usage: Usage | None = None
    overflow: Overflow | None = None
    filled_the_window: bool = False  # the prompt was taken, but the reply ran out of room
    refuses_thinking: bool = False  # a signature does not match what comes before it
    is_error: bool = False


def read_answer(status: int, body: str) -> Answer:
    if status >= 400:
        # Written out again, so that escapes such as \u003e cannot hide the words.
        text = " ".join(map(compact, _objects_in(body))) or body
        refuses = bool(_VOID_THINKING.search(text[:4000]))
        return Answer(overflow=read_overflow(status, text), refuses_thinking=refuses, is_error=True)
    reported: JsonObject = {}
    first, overflow, is_filled, is_error = None, None, False, False
    for event in _objects_in(body):
        for holder in (event, *(as_object(event.get(key)) for key in ("message", "response", "x_groq", "metadata"))):
            if usage := next(filter(None, (each.usage_in(holder) for each in FORMATS.values())), None):
                # Anthropic's last event may give only what has changed. The others give all of it each time.
                earlier = reported if event.get("type") == "message_delta" else {}
                reported = earlier | {key: value for key, value in usage.items() if value is not None}
                first = read_usage(usage) if event.get("type") == "message_start" else first
        if error := _error_in(event):
            is_error = True
            overflow = overflow or read_overflow(as_count(as_object(error).get("code")) or status, compact(error))
        is_filled |= _FILLED in (event.get("stopReason"), as_object(event.get("delta") or event).get("stop_reason"))
    last = read_usage(reported)
    if first and last and last.is_sum is None and last.prompt > first.prompt > 0:
        last = replace(last, is_sum=True)  # it grew while the provider ran tools
    return Answer(last, overflow, is_filled, is_error=is_error)


def _error_in(event: JsonObject) -> object:
    # An exception in Bedrock's stream is an object with only a message, and perhaps padding.
    is_itself = event.get("type") == "error" or (isinstance(event.get("message"), str) and len(event) <= 2)
    return event.get("error") or as_object(event.get("response")).get("error") or (event if is_itself else None)


def _objects_in(body: str) -> Iterator[JsonObject]:
    """Each outermost JSON object. What stands between them is framing: SSE's, a list's or that of AWS's events."""
    position = failures = 0
    while failures < _MOST_BROKEN_OBJECTS and (opening := _OPENING.search(body, position)):
        try:
            found, position = _DECODER.raw_decode(body, opening.start())
            yield found
        except (ValueError, RecursionError):
            position, failures = opening.end(), failures + 1
