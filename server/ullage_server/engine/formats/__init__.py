"""The message formats, and how to tell them apart. A format is a package here, and a name in `FormatName`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from itertools import chain
from typing import Any, get_args

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams
from ullage_protocol.settings import FormatName
from ullage_server.engine.formats.base import Format
from ullage_server.engine.formats.foreign import foreign_shape
from ullage_server.engine.formats.keys import UsageKeys, joined, usage_by_keys
from ullage_server.engine.messages.conversation import Conversation
from ullage_server.engine.messages.loose_json import as_object
from ullage_server.engine.messages.usage import Usage

FORMATS: dict[str, Format] = {
    name: import_module(f"{__name__}.{name.replace('-', '_')}").FORMAT for name in get_args(FormatName)
}
# Assumed for messages of plain text, until one shows which format they are in.
DEFAULT_FORMAT = FORMATS["openai-chat"]

_USAGE_KEYS: UsageKeys = joined([each.usage_keys for each in FORMATS.values()])
_SPEAKER = re.compile(r'"role"\s*:\s*"(user|assistant|model)"')


def format_of(conversation: Conversation) -> Format:
    return FORMATS[conversation.format_name]


def evident_format(fields: JsonObject, messages: Sequence[JsonObject]) -> Format | None:
    """None while the request is plain text that every format would write alike."""
    possible = [each for each in FORMATS.values() if each.messages_key in fields]
    if len(possible) == 1:
        return possible[0]
    by_message = (each for message in messages for each in FORMATS.values() if each.recognises(message))
    by_own_fields = (each for each in possible if each.recognises_fields(fields))
    by_system_prompt = (each for each in possible if each.system_key in fields)
    by_tools = (each for each in possible or FORMATS.values() if each.recognises_tools(each.tools_in(fields)))
    return next(chain(by_message, by_own_fields, by_system_prompt, by_tools), None)


def likely_format(model: str | None, messages: Sequence[JsonObject]) -> Format:
    return next((each for each in FORMATS.values() if each.is_usual_for(model or "", messages)), DEFAULT_FORMAT)


def refuse_foreign_shapes(messages: Sequence[JsonObject], first: int = 0) -> None:
    for index, message in enumerate(messages, first):
        if shape := foreign_shape(message):
            raise InvalidParams(
                f"Message {index} looks like {shape}, which ullage does not read. "
                f"Send the body that the provider gets, in one of these formats: {', '.join(FORMATS)}."
            )


def check_messages(expected: Format, messages: Sequence[JsonObject], first: int = 0) -> None:
    """Refuse what would be miscounted in silence. `first` is the index of the first of them."""
    refuse_foreign_shapes(messages, first)
    for index, message in enumerate(messages, first):
        if not expected.could_have_written(message) and (other := evident_format({}, [message])):
            raise InvalidParams(
                f"Message {index} is in the {other.name} format, but the conversation is {expected.name}."
            )
        if not expected.accepts(message):
            raise InvalidParams(f"Message {index} needs a `role`, one of: {', '.join(filter(None, expected.roles))}.")
        if message.get("role") == "user" and expected.content_key not in message and len(message) > 1:
            keys = ", ".join(f"`{key[:30]}`" for key in list(message)[:6])
            raise InvalidParams(
                f"Message {index} is in a shape that ullage does not know: it has {keys}, "
                f"but no `{expected.content_key}`."
            )


def resembles_a_request(text: str) -> bool:
    """For text that is not valid JSON, such as a request that is being typed."""
    return bool(_SPEAKER.search(text)) and any(f'"{each.content_key}"' in text for each in FORMATS.values())


def read_usage(reported: Any) -> Usage | None:
    """Takes every format's keys, because gateways mix them. None if `reported` has no prompt size."""
    if not (usage := as_object(reported)):
        return None
    last_call = next(filter(None, (each.usage_of_last_call(usage) for each in FORMATS.values())), None)
    found = usage_by_keys(_USAGE_KEYS, last_call or usage)
    return replace(found, is_sum=False) if found and last_call else found


def usage_report(prompt: int, output: int, reasoning: int | None) -> JsonObject:
    """The reverse of `read_usage`, for a call that is only simulated."""
    return {"input": prompt, "output": output, "reasoning": reasoning}
