"""Anthropic Messages."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.anthropic import lint
from ullage_server.engine.formats.base import Format, Reply
from ullage_server.engine.formats.content import read_block, read_call, read_content, read_result, text_and_media
from ullage_server.engine.formats.keys import FlowKeys, UsageKeys
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.messages.loose_json import as_object, as_objects, as_text, compact
from ullage_server.engine.messages.view import Part, Role, View

_OWN_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "document", "server_tool_use", "compaction")


class Anthropic(Format):
    name = "anthropic"
    system_key = "system"
    roles: ClassVar[dict[str, Role]] = {"user": "user", "assistant": "assistant", "system": "system"}
    rules = lint.RULES
    usage_keys = UsageKeys(
        input=("input_tokens",),
        read_beside=("cache_read_input_tokens",),
        written_beside=("cache_creation_input_tokens",),
        output=("output_tokens",),
        reasoning=("output_tokens_details.thinking_tokens",),
    )
    flow_keys = FlowKeys(
        structure=("tool_use_id", "cache_control", "media_type"),
        arguments=("input",),
        result_kinds=("tool_result",),
        thinking_kinds=("thinking", "redacted_thinking", "compaction"),
        seals=("signature", "data"),
    )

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

    def recognises_tools(self, tools: list[JsonObject]) -> bool:
        return any("input_schema" in tool for tool in tools)

    def is_usual_for(self, model: str, messages: Sequence[JsonObject]) -> bool:
        return "claude" in model.lower() and not any(each.get("role") in ("system", "developer") for each in messages)

    def usage_of_last_call(self, usage: JsonObject) -> JsonObject:
        calls = [each for each in as_objects(usage.get("iterations")) if each.get("type") == "message"]
        return calls[-1] if calls else usage

    def output_schema_in(self, fields: JsonObject) -> JsonObject:
        wanted = as_object(as_object(fields.get("output_config")).get("format") or fields.get("output_format"))
        return as_object(wanted.get("schema"))

    def tool_definition(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"name": name, "description": description, "input_schema": schema}

    def result_messages(self, results: Sequence[Part]) -> list[JsonObject]:
        return [self.user_message(list(map(lint.result_block, results)))]

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject:
        content = message["content"][index].get("content")
        return self.with_block(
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
        return self.with_block(message, index, input=arguments) if isinstance(arguments, dict) else None

    def media_of_result(self, message: JsonObject, index: int) -> list[JsonObject]:
        return super().media_of_result(as_object(message["content"][index]), 0)

    def is_signed(self, message: JsonObject) -> bool:
        return isinstance(message.get("content"), list)

    def repair(self, repairs: Repairs) -> None:
        lint.repair(repairs)

    def needs_whole_request(self, message: JsonObject) -> bool:
        return '"cache_control"' in compact(message)

    def read_reply(self, body: JsonObject) -> Reply:
        is_finished = body.get("stop_reason") in ("end_turn", "stop_sequence", "tool_use")
        return Reply([{"role": "assistant", "content": body["content"]}], body.get("usage"), is_finished)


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


FORMAT = Anthropic()
