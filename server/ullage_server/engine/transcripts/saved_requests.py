"""Files that hold a request, a list of messages, one message a line, or a log of requests."""

from dataclasses import replace
from typing import Any

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import FORMATS, format_of, read_usage
from ullage_server.engine.formats.requests import Request, read_request
from ullage_server.engine.formats.responses import read_answer
from ullage_server.engine.messages.conversation import Answered, Conversation
from ullage_server.engine.messages.loose_json import as_object, as_objects, as_text, compact
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.transcripts.base import Reader


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        "role" in value or "parts" in value or "call_id" in value or value.get("type") == "reasoning"
    )


def _is_message_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value) and any(map(_is_message, value))


def find_request(document: Any) -> Request | None:
    """The request that `document` is, or that a recorder wrapped in it."""
    if isinstance(document, list):
        return document if _is_message_list(document) or not document else None
    record = as_object(document)
    lists = [record.get(each.messages_key) for each in FORMATS.values()]
    if (
        any(map(_is_message_list, lists))
        or "parts" in as_object(record.get("contents"))
        or record.get("messages") == []
    ):
        return record
    if isinstance(record.get("input"), str) and "model" in record:
        return record
    wrapped = (find_request(record[key]) for key in ("request", "body", "history") if record.get(key))
    return next(filter(None, wrapped), None)


def with_request(holder: JsonObject, request: Request) -> Request:
    """A logged call keeps its bookkeeping beside the request's own fields."""
    return {**holder, **request} if isinstance(request, dict) and "response" in holder else request


def _model_of(request: Request, record: JsonObject) -> str | None:
    holders = (as_object(request), as_object(record.get("response")), record)
    return next(filter(None, (each.model_in(holder) for holder in holders for each in FORMATS.values())), None)


def _usage_of(record: JsonObject) -> Usage | None:
    response = record.get("response")
    logged = read_answer(200, as_text(as_object(response).get("body")) or compact(response)).usage
    usage = logged or read_usage(record.get("usage"))
    return usage if usage and usage.prompt else None


def read_saved_request(document: Any, format_name: str | None) -> Conversation:
    request, record = find_request(document) or [], as_object(document)
    response, model = as_object(record.get("response")), _model_of(request, record)
    if request is document and response:
        # A logged call: its own bookkeeping is no part of the request.
        own = {key for each in FORMATS.values() for key in (each.system_key, each.tools_key, each.messages_key)}
        request = {key: value for key, value in record.items() if key in own or key in ("model", "generationConfig")}
    conversation = read_request(request, format_name, model)
    conversation.model = conversation.model or model
    if usage := _usage_of(record):
        replies = [as_object(choice.get("message")) for choice in as_objects(response.get("choices"))[:1]]
        conversation.extend(format_of(conversation).entry(reply) for reply in replies)
        if not replies:
            # The output was paid for, but it is not in the window.
            conversation.other_calls.append(Answered(Usage(0, usage.output), conversation.model))
            usage = replace(usage, output=0, reasoning=None, is_sum=None)
        conversation.apply(Answered(usage, conversation.model))
    return conversation


class RequestLogReader(Reader):
    """One request a line. The last is the current context."""

    def __init__(self, format_name: str | None) -> None:
        self._format_name = format_name
        self._last: JsonObject = {}
        self._earlier_calls: list[Answered] = []

    @staticmethod
    def recognises(record: JsonObject) -> bool:
        return find_request(record) is not None

    def add(self, record: JsonObject, line: int) -> None:
        if self.recognises(record):
            if usage := _usage_of(self._last):
                self._earlier_calls.append(Answered(usage, _model_of(find_request(self._last) or [], self._last)))
            self._last = record

    def conversation(self) -> Conversation:
        conversation = read_saved_request(self._last, self._format_name)
        conversation.other_calls += self._earlier_calls
        return conversation


class MessageLinesReader(Reader):
    def __init__(self, format_name: str | None) -> None:
        self._format_name = format_name
        self._messages: list[JsonObject] = []
        self._lines: list[int] = []

    @staticmethod
    def recognises(record: JsonObject) -> bool:
        return _is_message(record)

    def add(self, record: JsonObject, line: int) -> None:
        self._messages.append(record)
        self._lines.append(line)

    def conversation(self) -> Conversation:
        conversation = read_request(self._messages, self._format_name, None)
        for entry, line in zip(conversation.entries, self._lines, strict=True):
            entry.line = line
        return conversation
