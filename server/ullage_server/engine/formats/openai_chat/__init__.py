"""OpenAI Chat Completions."""

import re
from collections.abc import Sequence
from typing import ClassVar

from ullage_protocol.base import JsonObject
from ullage_protocol.settings import FormatName
from ullage_server.engine.formats.base import Format, Reply
from ullage_server.engine.formats.content import (
    CONTENT_KINDS,
    extend_text,
    join_text,
    read_call,
    read_content,
    read_result,
    result_text,
    text_and_media,
)
from ullage_server.engine.formats.keys import FlowKeys, UsageKeys
from ullage_server.engine.formats.openai_chat import lint
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.formats.turns import may_be_strict, strictly_between
from ullage_server.engine.formats.vendors import OPENAI_MODEL
from ullage_server.engine.messages.conversation import Entry, Frame
from ullage_server.engine.messages.loose_json import as_count, as_object, as_objects, as_text, compact
from ullage_server.engine.messages.view import Part, PartKind, Role, View

# Compatible servers return their reasoning under one of these names. Gateways pass Claude's signed blocks on too.
_REASONING = ("reasoning_content", "reasoning")
_GATEWAYS_THINKING = ("reasoning_details", "thinking_blocks")


class OpenAIChat(Format):
    name: ClassVar[FormatName] = "openai-chat"
    title = "OpenAI Chat"
    path = re.compile(r"/chat/completions$")
    system_key = None
    roles: ClassVar[dict[str, Role]] = {
        "system": "system",
        "developer": "system",
        "user": "user",
        "assistant": "assistant",
        "tool": "tool",
        "function": "tool",
    }
    kinds = CONTENT_KINDS
    rules: ClassVar[tuple[Rule, ...]] = lint.RULES
    usage_keys = UsageKeys(
        whole_prompt=("prompt_tokens",),
        read_within=("prompt_tokens_details.cached_tokens",),
        written_within=("prompt_tokens_details.cache_write_tokens",),
        output=("completion_tokens",),
        reasoning=("completion_tokens_details.reasoning_tokens",),
    )
    flow_keys = FlowKeys(
        structure=("tool_call_id",), arguments=("arguments", "input"), result_roles=("tool", "function")
    )

    def read(self, message: JsonObject) -> View:
        role = self.role_of(message)
        if role == "tool":
            return View(role, [read_result(message.get("tool_call_id"), message.get("content"))])
        parts = read_content(message.get("content"))
        if reasoning := next(filter(None, (as_text(message.get(key)) for key in _REASONING)), None):
            parts.append(Part("thinking", reasoning))
        elif blocks := [block for key in _GATEWAYS_THINKING for block in as_objects(message.get(key))]:
            parts.append(Part("thinking", "".join(as_text(b.get("thinking") or b.get("text")) for b in blocks)))
        if refusal := as_text(message.get("refusal")):
            parts.append(Part("text", refusal))
        calls = as_objects(message.get("tool_calls"))
        if message.get("function_call"):
            calls.append({"function": message["function_call"]})
        for call in calls:
            target = as_object(call.get("function") or call.get("custom"))
            parts.append(read_call(call.get("id"), target.get("name"), target.get("arguments", target.get("input"))))
        return View(role, parts)

    def recognises(self, message: JsonObject) -> bool:
        return (
            message.get("role") in ("tool", "function")
            or "tool_calls" in message
            or "function_call" in message
            or any(block.get("type") in ("image_url", "file") for block in as_objects(message.get("content")))
        )

    def recognises_fields(self, fields: JsonObject) -> bool:
        return any(key in fields for key in ("max_completion_tokens", "response_format", "stream_options", "n"))

    def recognises_tools(self, tools: list[JsonObject]) -> bool:
        return any("function" in tool for tool in tools)

    def usage_in(self, response: JsonObject) -> JsonObject:
        """llama.cpp's stream has no usage unless the request asks for it, but it ends with timings."""
        timings = as_object(response.get("timings"))
        if response.get("usage") or not (fresh := as_count(timings.get("prompt_n"))):
            return super().usage_in(response)
        if (cached := as_count(timings.get("cache_n"))) is None:
            return {}  # an old release, which does not say how much it had cached
        return {
            "prompt_tokens": cached + fresh,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens": timings.get("predicted_n"),
        }

    def tools_in(self, fields: JsonObject) -> list[JsonObject]:
        return as_objects(fields.get("tools") or fields.get("functions"))

    def output_schema_in(self, fields: JsonObject) -> JsonObject:
        wanted = as_object(fields.get("response_format"))
        return as_object(as_object(wanted.get("json_schema") or wanted).get("schema"))

    def between(self, before: View | None, after: View | None, model: str) -> Role | None:
        return strictly_between(before, after) if may_be_strict(model) else None

    def prose_reply(self, texts: Sequence[str], like: JsonObject) -> JsonObject:
        return self.reply_message(join_text(*map(str.rstrip, texts)))

    def with_earlier_prose(self, message: JsonObject, texts: Sequence[str]) -> JsonObject | None:
        if isinstance(message.get("content"), list):
            return super().with_earlier_prose(message, texts)
        return {**message, "content": join_text(*map(str.rstrip, texts), as_text(message.get("content")))}

    def is_signed(self, message: JsonObject) -> bool:
        blocks = (block for key in _GATEWAYS_THINKING for block in as_objects(message.get(key)))
        return any(block.get("signature") or "anthropic" in as_text(block.get("format")) for block in blocks)

    def without_parts(self, entry: Entry, kind: PartKind) -> JsonObject | None:
        return self.without_working(entry.message) if kind == "thinking" else None

    def tool_definition(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"type": "function", "function": super().tool_definition(name, description, schema)}

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject:
        return {**message, "content": text_and_media(text, message.get("content"), media) if media else text}

    def without_working(self, message: JsonObject) -> JsonObject:
        return {key: value for key, value in message.items() if key not in (*_REASONING, *_GATEWAYS_THINKING)}

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        calls = as_objects(message.get("tool_calls"))
        position = len([part for part in self.read(message).parts[:index] if part.kind == "call"])
        key, field = ("function", "arguments") if isinstance(arguments, dict) else ("custom", "input")
        if position >= len(calls) or not isinstance(calls[position].get(key), dict):
            return None
        text = compact(arguments) if isinstance(arguments, dict) else arguments
        calls[position] = {**calls[position], key: {**calls[position][key], field: text}}
        return {**message, "tool_calls": calls}

    def result_messages(self, results: Sequence[Part]) -> list[JsonObject]:
        return [{"role": "tool", "tool_call_id": each.call_id, "content": result_text(each)} for each in results]

    def compose(self, frame: Frame, messages: list[JsonObject]) -> JsonObject:
        messages = [*frame.preamble, *messages]
        if frame.system is not None:
            messages = [{"role": "system", "content": frame.system}, *messages]
        if frame.sections:
            # Inside the first system message, because many local servers accept only one.
            has_system = bool(messages) and self.role_of(messages[0]) == "system"
            first, rest = (messages[0], messages[1:]) if has_system else ({"role": "system"}, messages)
            messages = [{**first, "content": extend_text(first.get("content"), frame.sections)}, *rest]
        return {**frame.fields, "messages": messages}

    def repair(self, repairs: Repairs) -> None:
        lint.repair(repairs)

    def limit_fields(self, model: str, max_tokens: int) -> JsonObject:
        # OpenAI's reasoning models take only the new name, and many compatible servers only the old.
        return {"max_completion_tokens" if OPENAI_MODEL.search(model) else "max_tokens": max_tokens}

    def read_reply(self, body: JsonObject) -> Reply:
        choice = body["choices"][0]
        # Servers fill unused fields with nulls and empty lists, which they do not all accept back.
        message = {key: value for key, value in choice["message"].items() if value or key == "content"}
        is_finished = choice.get("finish_reason") not in ("length", "content_filter")
        return Reply(
            [{**message, "role": "assistant"}], body.get("usage"), is_finished, is_refusal="refusal" in message
        )


FORMAT = OpenAIChat()
