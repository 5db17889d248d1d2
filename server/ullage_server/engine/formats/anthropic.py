"""Anthropic Messages."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.base import Format, text_and_media, with_block
from ullage_server.engine.formats.content import read_block, read_call, read_content, read_result
from ullage_server.engine.messages.loose_json import as_object, as_objects, as_text
from ullage_server.engine.messages.view import Part, Role, View

_OWN_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "document", "server_tool_use", "compaction")


class Anthropic(Format):
    name = "anthropic"
    system_key = "system"
    roles: ClassVar[dict[str, Role]] = {"user": "user", "assistant": "assistant", "system": "system"}

    def read(self, message: JsonObject) -> View:
        content = message.get("content")
        parts = list(map(_read_block, content)) if isinstance(content, list) else read_content(content)
        return View(self.role_of(message), parts)

    def recognises(self, message: JsonObject) -> bool:
        return any(
            block.get("type") in _OWN_BLOCKS
            or (block.get("type") == "thinking" and "signature" in block)
            or (block.get("type") == "image" and "source" in block)
            for block in as_objects(message.get("content"))
        )

    def tool_definition(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"name": name, "description": description, "input_schema": schema}

    def result_messages(self, results: Sequence[Part]) -> list[JsonObject]:
        blocks = [
            {"type": "tool_result", "tool_use_id": p.call_id, "content": p.text, "is_error": p.is_error}
            for p in results
        ]
        return [self.user_message(list(blocks))]

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject:
        content = message["content"][index].get("content")
        return with_block(
            message, index, content=text if isinstance(content, str) else text_and_media(text, content, media)
        )

    def without_working(self, message: JsonObject) -> JsonObject | None:
        parts = self.read(message).parts
        if not isinstance(message.get("content"), list) or all(part.kind != "opaque" for part in parts):
            return message
        blocks = zip(message["content"], parts, strict=True)
        # Citations point into the results that go.
        kept = [
            {k: v for k, v in as_object(b).items() if k != "citations"} for b, part in blocks if part.kind != "opaque"
        ]
        return {**message, "content": kept} if kept else None

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        return with_block(message, index, input=arguments) if isinstance(arguments, dict) else None

    def failed_result(self, call: Part, caller: JsonObject, text: str) -> JsonObject:
        return self.user_message(
            [{"type": "tool_result", "tool_use_id": call.call_id, "content": text, "is_error": True}]
        )

    def is_signed(self, message: JsonObject) -> bool:
        return True


def _read_block(block: Any) -> Part:
    fields = as_object(block)
    match fields.get("type"):
        case "tool_use":
            return read_call(fields.get("id"), fields.get("name"), fields.get("input"))
        case "tool_result":
            return read_result(fields.get("tool_use_id"), fields.get("content"), is_error=fields.get("is_error"))
        case "thinking":
            return Part("thinking", as_text(fields.get("thinking")))
        case "redacted_thinking":
            return Part("thinking", sealed_length=len(as_text(fields.get("data"))))
        case "compaction":
            return Part("opaque", as_text(fields.get("content")), name="compaction")
    return read_block(block)
