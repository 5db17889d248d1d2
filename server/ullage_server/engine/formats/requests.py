"""A provider's request body, or a bare list of messages, as a conversation."""

from collections.abc import Iterator, Sequence

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import FORMATS, PI, check_messages, evident_format, likely_format
from ullage_server.engine.formats.base import Format, Frame
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Answered, Change, Conversation, Entry, Reframed
from ullage_server.engine.messages.loose_json import as_objects, as_text
from ullage_server.engine.messages.usage import read_usage

Request = JsonObject | list[JsonObject]


def fields_and_messages(request: Request) -> tuple[JsonObject, list[JsonObject]]:
    if isinstance(request, list):
        return {}, request
    return request, as_objects(request.get("messages", request.get("input")))


def read_request(request: Request, format_name: str | None, model: str | None) -> Conversation:
    fields, messages = fields_and_messages(request)
    model = model or as_text(fields.get("model"))
    found = FORMATS.get(format_name or "") or evident_format(fields, messages) or likely_format(model, messages)
    frame, messages = (Frame(), request) if isinstance(request, list) else found.split(request)
    check_messages(found, messages)
    conversation = Conversation(found, "request", starts_midway=bool(fields.get("previous_response_id")))
    conversation.is_bare_list = isinstance(request, list)
    conversation.apply(Reframed(frame))
    entries = [Entry.of(found, message) for message in messages]
    was_fitted = any(marks.shows_an_edit(part.text) for entry in entries for part in entry.view.parts)
    conversation.compactions = was_fitted or any(message.get("role") == "compactionSummary" for message in messages)
    # A fitted request's replies still hold the usage of the longer prompts that they answered.
    conversation.extend(entries if was_fitted else with_own_usage(found, entries))
    return conversation


def own_usage(message_format: Format, entry: Entry) -> Answered | None:
    """pi keeps each call's usage in its reply."""
    if message_format is not PI or entry.view.role != "assistant" or not entry.view.sent:
        return None
    usage = read_usage(entry.message.get("usage"))
    return (
        Answered(usage, as_text(entry.message.get("model")) or None, in_message=True)
        if usage and usage.prompt
        else None
    )


def with_own_usage(message_format: Format, entries: Sequence[Entry]) -> Iterator[Change]:
    """Usage from before a compaction describes a prompt that is gone, and is passed over."""
    compacted_at: float = 0
    for entry in entries:
        yield entry
        stamp = entry.message.get("timestamp")
        time = stamp if isinstance(stamp, int | float) else None
        if entry.message.get("role") == "compactionSummary":
            compacted_at = time or float("inf")
        elif (answered := own_usage(message_format, entry)) and (time or 0) >= compacted_at:
            yield answered
