"""Anthropic Messages."""

import re
from collections.abc import Sequence
from typing import ClassVar

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.anthropic import blocks, lint
from ullage_server.engine.formats.base import Format, Reply
from ullage_server.engine.formats.content import read_block as read_block
from ullage_server.engine.formats.content import read_call as read_call
from ullage_server.engine.formats.content import read_content, text_and_media
from ullage_server.engine.formats.content import read_result as read_result
from ullage_server.engine.formats.keys import FlowKeys, UsageKeys
from ullage_server.engine.formats.limits import MediaLimits, limits_of_model
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.turns import may_be_strict, strictly_between
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.loose_json import as_object, as_objects, as_text
from ullage_server.engine.messages.loose_json import compact as compact
from ullage_server.engine.messages.view import PROVIDER_TOOLS, Part, Role, View

_OWN_BLOCKS = (
    "tool_use",
    "tool_result",
    "redacted_thinking",
    "document",
    "server_tool_use",
    "compaction",
    "mcp_tool_use",
    "tool_addition",
    "tool_removal",
)


class Anthropic(Format):
    name = "anthropic"
    title = "Anthropic Messages"
    path = re.compile(r"/messages(/count_tokens)?$|/models/(?P<model>[^/]+):(stream)?[rR]awPredict$")
    system_key = "system"
    roles: ClassVar[dict[str, Role]] = {"user": "user", "assistant": "assistant", "system": "system"}
    kinds = blocks.KINDS
    rules = lint.RULES
    ties_system_messages = True
    usage_keys = UsageKeys(
        input=("input_tokens",),
        read_beside=("cache_read_input_tokens",),
        written_beside=("cache_creation_input_tokens",),
        written_for_an_hour=("cache_creation.ephemeral_1h_input_tokens",),
        output=("output_tokens",),
        reasoning=("output_tokens_details.thinking_tokens",),
        tool_runs=("server_tool_use.web_search_requests", "server_tool_use.web_fetch_requests"),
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
        parts = list(map(blocks.read_block, content)) if isinstance(content, list) else read_content(content)
        if message.get("output_config"):
            parts.append(Part("opaque", nature="setting"))
        return View(self.role_of(message), parts, expires=message.get("clear_at") == "next_user_message")

    def recognises(self, message: JsonObject) -> bool:
        return (
            "clear_at" in message
            or "output_config" in message
            or any(
                block.get("type") in _OWN_BLOCKS
                or (block.get("type") == "thinking" and "signature" in block)
                or (block.get("type") == "image" and "source" in block)
                for block in as_objects(message.get("content"))
            )
        )

    def recognises_tools(self, tools: list[JsonObject]) -> bool:
        return any("input_schema" in tool for tool in tools)

    def is_usual_for(self, model: str, messages: Sequence[JsonObject]) -> bool:
        return "claude" in model.lower() and not any(each.get("role") in ("system", "developer") for each in messages)

    def usage_of_last_call(self, usage: JsonObject) -> JsonObject | None:
        iterations = reversed(as_objects(usage.get("iterations")))
        return next((each for each in iterations if each.get("type") in ("message", "fallback_message")), None)

    def has_history_at_provider(self, frame: Frame) -> bool:
        return lint.continues_a_thread(frame)

    def asks_for_a_summary(self, frame: Frame, last: JsonObject) -> bool:
        return frame.fields.get("compaction") is not None

    def media_limits(self, model: str) -> MediaLimits:
        return limits_of_model(model or "claude")

    def between(self, before: View | None, after: View | None, model: str) -> Role | None:
        return strictly_between(before, after) if after is None or may_be_strict(model) else None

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
        if not any(part.nature in PROVIDER_TOOLS for part in parts):
            return message
        # Citations point into the results that go.
        kept = [
            {key: value for key, value in as_object(block).items() if key != "citations"}
            for block, part in zip(message["content"], parts, strict=False)
            if part.nature not in PROVIDER_TOOLS
        ]
        return {**message, "content": kept} if kept else None

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        return self.with_block(message, index, input=arguments) if isinstance(arguments, dict) else None

    def is_signed(self, message: JsonObject) -> bool:
        return any(block.get("signature") or block.get("data") for block in as_objects(message.get("content")))

    def repair(self, repairs: Repairs) -> None:
        lint.repair(repairs)

    def needs_whole_request(self, message: JsonObject) -> bool:
        has_server_tool = any(
            self.kinds.get(as_text(block.get("type"))) == "providerCall" for block in as_objects(message.get("content"))
        )
        return has_server_tool or message.get("role") == "system" or self.cache_mark(message) is not None

    def read_reply(self, body: JsonObject) -> Reply:
        is_finished = body.get("stop_reason") in ("end_turn", "stop_sequence", "tool_use")
        return Reply(
            [{"role": "assistant", "content": body["content"]}],
            body.get("usage"),
            is_finished,
            is_refusal=body.get("stop_reason") == "refusal",
        )


FORMAT = Anthropic()
