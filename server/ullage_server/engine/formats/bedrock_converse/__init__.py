"""Amazon Bedrock's Converse."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from ullage_protocol import jsontext
from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import limits
from ullage_server.engine.formats.base import Format
from ullage_server.engine.formats.bedrock_converse import blocks, lint
from ullage_server.engine.formats.content import join_parts, join_text, result_text
from ullage_server.engine.formats.keys import FlowKeys, UsageKeys
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.turns import strictly_between
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.loose_json import as_count, as_list, as_object, as_objects, as_text
from ullage_server.engine.messages.view import PROVIDER_TOOLS, Part, RequestOptions, Role, ToolSpec, View


class BedrockConverse(Format):
    name = "bedrock-converse"
    title = "Bedrock Converse"
    path = re.compile(r"/model/(?P<model>.+)/(converse(-stream)?|count-tokens)$")
    system_key = "system"
    tools_key = "toolConfig"
    roles: ClassVar[dict[str, Role]] = {"user": "user", "assistant": "assistant", "system": "system"}
    kinds = blocks.KINDS
    rules = lint.RULES
    usage_keys = UsageKeys(
        input=("inputTokens",),
        read_beside=("cacheReadInputTokens",),
        written_beside=("cacheWriteInputTokens",),
        output=("outputTokens",),
    )
    flow_keys = FlowKeys(
        structure=("toolUseId", "cachePoint"),
        encoded=("bytes", "redactedContent"),
        result_blocks=("toolResult",),
        result_data=("json",),
        thinking_blocks=("reasoningText",),
        seals=("signature",),
    )
    ties_system_messages = True

    def read(self, message: JsonObject) -> View:
        role = self.role_of(message)
        return View(role, blocks.read_blocks(message.get("content"), is_reply=role == "assistant"))

    def recognises(self, message: JsonObject) -> bool:
        own = as_objects(message.get("content"))
        return all("type" not in block for block in own) and any(key in self.kinds for block in own for key in block)

    def recognises_fields(self, fields: JsonObject) -> bool:
        return any(key in fields for key in ("toolConfig", "inferenceConfig", "modelId"))

    def recognises_tools(self, tools: list[JsonObject]) -> bool:
        return any("toolSpec" in tool for tool in tools)

    def compose(self, frame: Frame, messages: list[JsonObject]) -> JsonObject:
        system = frame.system
        if isinstance(system, str):  # as a session was given it
            system = [self.text_block(system)] if system else None
        if frame.sections:
            system = [*as_list(system), self.text_block(frame.sections)]
        return super().compose(Frame(frame.fields, system), messages)

    def system_text(self, frame: Frame) -> str:
        return join_text(join_parts(blocks.read_blocks(frame.system)).text, frame.sections)

    def model_in(self, fields: JsonObject) -> str | None:
        return as_text(fields.get("modelId")) or super().model_in(fields)

    def model_fields(self, model: str | None) -> JsonObject:
        return {}

    def tools_in(self, fields: JsonObject) -> list[JsonObject]:
        return as_objects(as_object(fields.get("toolConfig")).get("tools") or fields.get("tools"))

    def tool_specs(self, fields: JsonObject) -> tuple[ToolSpec, ...]:
        specs = []
        for tool in self.tools_in(fields):
            if spec := as_object(tool.get("toolSpec") or tool.get("systemTool")):
                name, schema = as_text(spec.get("name")), as_object(as_object(spec.get("inputSchema")).get("json"))
                specs.append(
                    ToolSpec(name, as_text(spec.get("description")), schema, name if "systemTool" in tool else "")
                )
        return tuple(specs)

    def tool_fields(self, tools: list[JsonObject] | None, present: JsonObject | None = None) -> JsonObject:
        return {"toolConfig": {**as_object(as_object(present).get("toolConfig")), "tools": tools} if tools else None}

    def options_in(self, fields: JsonObject) -> RequestOptions:
        choice = as_object(as_object(fields.get("toolConfig")).get("toolChoice"))
        models_own = super().options_in(as_object(fields.get("additionalModelRequestFields")))
        schema = self._output_schema(fields) or None
        return replace(models_own, forces_a_call="any" in choice or "tool" in choice, output_schema=schema)

    def _output_schema(self, fields: JsonObject) -> JsonObject:
        structure = as_object(as_object(as_object(fields.get("outputConfig")).get("textFormat")).get("structure"))
        with suppress(jsontext.InvalidJson):
            return as_object(jsontext.loads(as_text(as_object(structure.get("jsonSchema")).get("schema"))))
        return {}

    def output_cap(self, fields: JsonObject) -> int:
        return as_count(as_object(fields.get("inferenceConfig")).get("maxTokens")) or 0

    def media_limits(self, model: str) -> limits.MediaLimits:
        return replace(
            limits.limits_of_model(model),
            image_size=5 * limits.MEGABYTE,
            side=8000,
            images_in_a_message=20,
            documents_in_a_message=5,
        )

    def text_block(self, text: str) -> JsonObject:
        return {"text": text}

    def user_message(self, content: str | list[JsonObject]) -> JsonObject:
        return lint.user_message([self.text_block(content)] if isinstance(content, str) else content)

    def reply_message(self, text: str) -> JsonObject:
        return {"role": "assistant", "content": [self.text_block(text)]}

    def between(self, before: View | None, after: View | None, model: str) -> Role | None:
        return strictly_between(before, after)

    def tool_definition(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return lint.tool_spec(name, description, schema)

    def result_messages(self, results: Sequence[Part]) -> list[JsonObject]:
        # Not every family takes a status, so the text says that a call failed.
        answers = (lint.result_block(replace(each, text=result_text(each)), has_status=False) for each in results)
        return [self.user_message(list(answers))]

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject:
        result = as_object(message["content"][index]["toolResult"])
        inner = as_objects(result.get("content"))
        kept = [block for block, part in zip(inner, blocks.read_blocks(inner), strict=True) if part.media][:media]
        return self.with_block(message, index, toolResult={**result, "content": [self.text_block(text), *kept]})

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        call = {**as_object(message["content"][index]["toolUse"]), "input": arguments}
        return self.with_block(message, index, toolUse=call) if isinstance(arguments, dict) else None

    def with_text(self, message: JsonObject, text: str) -> JsonObject:
        return {**message, "content": [self.text_block(text)]}

    def without_working(self, message: JsonObject) -> JsonObject | None:
        own = zip(as_list(message.get("content")), self.read(message).parts, strict=False)
        unsigned = () if self.is_signed(message) else ("thinking",)
        kept = [block for block, part in own if part.kind not in unsigned and part.nature not in PROVIDER_TOOLS]
        return {**message, "content": kept} if kept else None

    def cache_mark(self, message: JsonObject) -> JsonObject | None:
        return next((block for block in reversed(as_objects(message.get("content"))) if "cachePoint" in block), None)

    def with_cache_mark(self, message: JsonObject, mark: JsonObject) -> JsonObject:
        return {**message, "content": [*as_list(message.get("content")), mark]}

    def without_cache_marks(self, message: JsonObject) -> JsonObject:
        if self.cache_mark(message) is None:
            return message
        return {**message, "content": [block for block in message["content"] if "cachePoint" not in as_object(block)]}

    def is_signed(self, message: JsonObject) -> bool:
        thoughts = [as_object(block.get("reasoningContent")) for block in as_objects(message.get("content"))]
        return any(
            "redactedContent" in each or as_object(each.get("reasoningText")).get("signature") for each in thoughts
        )

    def signed_tools(self, tools: list[JsonObject]) -> list[str]:
        return super().signed_tools([tool for tool in tools if "cachePoint" not in tool])

    def own_fields(self, frame: Frame) -> JsonObject:
        return as_object(frame.fields.get("additionalModelRequestFields"))

    def repair(self, repairs: Repairs) -> None:
        lint.repair(repairs)

    def needs_whole_request(self, message: JsonObject) -> bool:
        return self.cache_mark(message) is not None


FORMAT = BedrockConverse()
