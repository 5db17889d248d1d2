"""A provider's request body, or a bare list of messages, as a conversation, and back."""

from urllib.parse import unquote

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import (
    DEFAULT_FORMAT,
    FORMATS,
    check_messages,
    evident_format,
    format_of,
    likely_format,
)
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Conversation, Frame
from ullage_server.engine.messages.loose_json import as_objects

Request = JsonObject | list[JsonObject]


def read_url(url: str) -> tuple[str | None, str | None]:
    """The format and the model, as far as the path shows them."""
    path = url[-2000:].partition("?")[0].rstrip("/")
    for each in FORMATS.values():
        if each.path and (found := each.path.search(path)):
            return each.name, unquote(found.groupdict().get("model") or "") or None
    return None, None


def split_request(
    request: Request, format_name: str | None, model: str | None
) -> tuple[Format, Frame, list[JsonObject]]:
    if isinstance(request, list):
        fields, messages = {}, request
    else:
        lists = (request[each.messages_key] for each in FORMATS.values() if each.messages_key in request)
        fields, messages = request, as_objects(next(lists, None))
    model = model or DEFAULT_FORMAT.model_in(fields)
    found = FORMATS.get(format_name or "") or evident_format(fields, messages) or likely_format(model, messages)
    return (found, Frame(), request) if isinstance(request, list) else (found, *found.split(request))


def read_request(request: Request, format_name: str | None, model: str | None) -> Conversation:
    found, frame, messages = split_request(request, format_name, model)
    check_messages(found, messages)
    conversation = Conversation(found.name, "request", starts_midway=found.has_history_at_provider(frame))
    conversation.is_bare_list = isinstance(request, list)
    conversation.apply(found.reframed(frame))
    entries = [found.entry(message) for message in messages]
    was_fitted = any(marks.shows_an_edit(part.text) for entry in entries for part in entry.view.parts)
    if was_fitted or any(entry.view.is_summary for entry in entries):
        conversation.compactions = 1
    # A fitted request's replies still hold the usage of the longer prompts that they answered.
    conversation.extend(entries if was_fitted else found.with_usage_inside(entries))
    return conversation


def request_of(conversation: Conversation) -> JsonObject:
    return format_of(conversation).compose(conversation.frame, [entry.message for entry in conversation.entries])


def first_index(conversation: Conversation) -> int:
    """Of the first entry among a request's messages: a format may put the system prompt before it."""
    first, message_format = [entry.message for entry in conversation.entries[:1]], format_of(conversation)
    composed = message_format.compose(conversation.frame, first)[message_format.messages_key]
    return len(composed) - len(first) if isinstance(composed, list) else 0
