"""Ollama's own /api/chat. It resembles Chat Completions, but content is one string, and calls need no ids."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.content import Treatment, join_text, read_call, read_content, read_result, result_text
from ullage_server.engine.formats.keys import FlowKeys, UsageKeys
from ullage_server.engine.formats.media import read_image
from ullage_server.engine.formats.ollama import lint
from ullage_server.engine.formats.openai_chat import OpenAIChat
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.loose_json import as_count, as_list, as_object, as_objects, as_text
from ullage_server.engine.messages.view import Media, Part, Role, View


class Ollama(OpenAIChat):
    name = "ollama"
    title = "Ollama"
    path = re.compile(r"/api/chat$")
    roles: ClassVar[dict[str, Role]] = {"system": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
    kinds: ClassVar[dict[str, Treatment]] = {}
    rules = lint.RULES
    usage_keys = UsageKeys(whole_prompt=("prompt_eval_count",), output=("eval_count",))
    flow_keys = FlowKeys(structure=("tool_name",), encoded=("images",))

    def read(self, message: JsonObject) -> View:
        """The first part holds the content with its images. A name stands in for an id that is missing."""
        role, content = self.role_of(message), message.get("content")
        # An image is a bare string, so its block only says where it stands.
        media = tuple(read_image(as_text(data), {"place": n}) for n, data in enumerate(as_list(message.get("images"))))
        if role == "tool":
            result = read_result(message.get("tool_call_id") or message.get("tool_name"), content)
            result.name, result.media = as_text(message.get("tool_name")), media
            return View(role, [result])
        parts = [Part("text", as_text(content), media)] if media else read_content(content or None)
        if thinking := as_text(message.get("thinking")):
            parts.append(Part("thinking", thinking))
        for call in as_objects(message.get("tool_calls")):
            function = as_object(call.get("function"))
            name = function.get("name")
            parts.append(read_call(call.get("id") or name, name, function.get("arguments")))
        return View(role, parts)

    def recognises(self, message: JsonObject) -> bool:
        calls = (call for call in as_objects(message.get("tool_calls")) if "type" not in call)
        return (
            ("tool_name" in message and "tool_call_id" not in message)
            or any(isinstance(image, str) for image in as_list(message.get("images")))
            or any(isinstance(as_object(call.get("function")).get("arguments"), dict) for call in calls)
        )

    def could_have_written(self, message: JsonObject) -> bool:
        return message.get("role") in self.roles.values() and isinstance(message.get("content") or "", str)

    def recognises_fields(self, fields: JsonObject) -> bool:
        return "keep_alive" in fields or "think" in fields or "num_ctx" in as_object(fields.get("options"))

    def recognises_tools(self, tools: list[JsonObject]) -> bool:
        return False

    def usage_in(self, response: JsonObject) -> JsonObject:
        return response if "prompt_eval_count" in response else {}

    def output_cap(self, fields: JsonObject) -> int:
        return as_count(as_object(fields.get("options")).get("num_predict")) or 0

    def served_window(self, frame: Frame, reported: int | None) -> int | None:
        return as_count(as_object(frame.fields.get("options")).get("num_ctx")) or reported

    def output_schema_in(self, fields: JsonObject) -> JsonObject:
        return {}  # `format` constrains the sampling, and is no part of the prompt

    def between(self, before: View | None, after: View | None, model: str) -> Role | None:
        return None  # Ollama joins neighbours of one role itself

    def result_messages(self, results: Sequence[Part]) -> list[JsonObject]:
        return [lint.result_message(each, result_text(each)) for each in results]

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject:
        return _with_images({**message, "content": text}, as_list(message.get("images"))[:media])

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        calls = as_objects(message.get("tool_calls"))
        position = len([part for part in self.read(message).parts[:index] if part.kind == "call"])
        if position >= len(calls) or not isinstance(arguments, dict):
            return None
        function = as_object(calls[position].get("function"))
        calls[position] = {**calls[position], "function": {**function, "arguments": arguments}}
        return {**message, "tool_calls": calls}

    def with_text(self, message: JsonObject, text: str) -> JsonObject:
        return self.with_result(message, 0, text)

    def with_texts(self, message: JsonObject, texts: Mapping[int, str | None]) -> JsonObject:
        return self.with_text(message, texts[0] or "") if 0 in texts else message

    def without_media(self, message: JsonObject, media: Sequence[Media], notice: str) -> JsonObject:
        gone = {as_object(item.block).get("place") for item in media}
        kept = [image for n, image in enumerate(as_list(message.get("images"))) if n not in gone]
        return _with_images({**message, "content": join_text(as_text(message.get("content")), notice)}, kept)

    def without_working(self, message: JsonObject) -> JsonObject:
        return {key: value for key, value in message.items() if key != "thinking"}

    def repair(self, repairs: Repairs) -> None:
        lint.repair(repairs)


def _with_images(message: JsonObject, images: list[object]) -> JsonObject:
    return {key: value for key, value in message.items() if key != "images"} | ({"images": images} if images else {})


FORMAT = Ollama()
