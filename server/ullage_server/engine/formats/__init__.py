"""The message formats, and how to tell them apart."""

from collections.abc import Sequence

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams
from ullage_server.engine.formats.anthropic import Anthropic
from ullage_server.engine.formats.base import Format
from ullage_server.engine.formats.openai_chat import OpenAIChat
from ullage_server.engine.formats.openai_responses import OpenAIResponses
from ullage_server.engine.formats.pi import Pi
from ullage_server.engine.messages.loose_json import as_objects, as_text

PI, ANTHROPIC, OPENAI_CHAT, OPENAI_RESPONSES = Pi(), Anthropic(), OpenAIChat(), OpenAIResponses()
FORMATS: dict[str, Format] = {each.name: each for each in (PI, OPENAI_CHAT, ANTHROPIC, OPENAI_RESPONSES)}


def evident_format(fields: JsonObject, messages: Sequence[JsonObject]) -> Format | None:
    """None while the request is plain text that every format would write alike."""
    if "input" in fields and "messages" not in fields:
        return OPENAI_RESPONSES
    for message in messages:
        for candidate in FORMATS.values():
            if candidate.recognises(message):
                return candidate
    for candidate in (ANTHROPIC, PI):
        if candidate.system_key in fields:
            return candidate
    for tool in as_objects(fields.get("tools")):
        if "input_schema" in tool:
            return ANTHROPIC
        if "function" in tool:
            return OPENAI_CHAT
        if tool.get("type") == "function" and "messages" not in fields:
            return OPENAI_RESPONSES
    return None


def likely_format(model: str | None, messages: Sequence[JsonObject]) -> Format:
    has_system_message = any(message.get("role") in ("system", "developer") for message in messages)
    return ANTHROPIC if "claude" in as_text(model).lower() and not has_system_message else OPENAI_CHAT


def check_messages(expected: Format, messages: Sequence[JsonObject]) -> None:
    """Refuse what would be miscounted in silence."""
    for index, message in enumerate(messages):
        if not expected.recognises(message) and (other := evident_format({}, [message])):
            raise InvalidParams(
                f"Message {index} is in the {other.name} format, but the conversation is {expected.name}."
            )
        if not expected.accepts(message):
            raise InvalidParams(f"Message {index} needs a `role`, one of: {', '.join(expected.roles)}.")
