"""OpenAI Responses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import content
from ullage_server.engine.formats.base import Format, Reply
from ullage_server.engine.formats.keys import FlowKeys, UsageKeys
from ullage_server.engine.formats.openai_responses import lint
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.loose_json import as_list, as_object, as_objects, as_text, compact
from ullage_server.engine.messages.view import Part, Role, View

_OWN_BLOCKS = ("input_text", "output_text", "input_image", "input_file")
_ARGUMENT_KEYS = ("arguments", "input", "action", "operation")
# Calls that the client must answer. The provider runs the other `*_call` kinds itself.
_CLIENT_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
)


class OpenAIResponses(Format):
    name = "openai-responses"
    messages_key = "input"
    system_key = "instructions"
    roles: ClassVar[dict[str, Role]] = {
        "system": "system",
        "developer": "system",
        "user": "user",
        "assistant": "assistant",
    }
    rules = lint.RULES
    # The flat names are Codex's.
    usage_keys = UsageKeys(
        input=("input_tokens",),
        read_within=("input_tokens_details.cached_tokens", "cached_input_tokens"),
        written_within=("input_tokens_details.cache_write_tokens",),
        output=("output_tokens",),
        reasoning=("output_tokens_details.reasoning_tokens", "reasoning_output_tokens"),
    )
    flow_keys = FlowKeys(
        structure=("call_id",),
        arguments=_ARGUMENT_KEYS,
        result_kinds=("call_output",),
        thinking_kinds=("reasoning",),
        seals=("encrypted_content",),
    )

    def read(self, message: JsonObject) -> View:
        kind = as_text(message.get("type"))
        if kind in ("", "message") and "role" in message:
            return View(self.role_of(message), content.read_content(message.get("content")))
        if kind == "reasoning":
            shown = content.join_parts(
                content.read_content([*as_list(message.get("summary")), *as_list(message.get("content"))])
            )
            sealed = len(as_text(message.get("encrypted_content")))
            return View("assistant", [Part("thinking", shown.text, sealed_length=sealed)])
        if kind in _CLIENT_CALLS:
            given = (message[key] for key in _ARGUMENT_KEYS if key in message)
            return View(
                "assistant", [content.read_call(message.get("call_id"), message.get("name") or kind, next(given, None))]
            )
        if kind.removesuffix("_output") in _CLIENT_CALLS:
            return View(
                "tool", [content.read_result(message.get("call_id") or message.get("id"), message.get("output"))]
            )
        if kind == "additional_tools":
            return View("system", [content.read_tools(message.get("tools"))])
        part = content.read_unknown(message)
        part.name = kind
        by_the_model = kind.endswith("_call") or kind in ("mcp_approval_request", "mcp_list_tools")
        return View("assistant" if by_the_model else "other", [part])

    def recognises(self, message: JsonObject) -> bool:
        if "role" not in message or message.get("type") == "additional_tools":
            return isinstance(message.get("type"), str)
        return any(block.get("type") in _OWN_BLOCKS for block in as_objects(message.get("content")))

    def accepts(self, message: JsonObject) -> bool:
        return super().accepts(message) or ("role" not in message and ("type" in message or "id" in message))

    def recognises_tools(self, tools: list[JsonObject]) -> bool:
        return any(tool.get("type") == "function" for tool in tools)

    def output_schema_in(self, fields: JsonObject) -> JsonObject:
        return as_object(as_object(as_object(fields.get("text")).get("format")).get("schema"))

    def has_history_at_provider(self, frame: Frame) -> bool:
        return bool(frame.fields.get("previous_response_id"))

    def tool_definition(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"type": "function", "strict": False, **super().tool_definition(name, description, schema)}

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject | None:
        takes_text = message.get("type") not in ("computer_call_output", "shell_call_output")
        output = content.text_and_media(text, message.get("output"), media, "input_text") if media else text
        return {**message, "output": output} if takes_text else None

    def without_working(self, message: JsonObject) -> JsonObject | None:
        if any(part.kind in ("thinking", "opaque") for part in self.read(message).parts):
            return None
        return {key: value for key, value in message.items() if key != "id"}  # an id would ask for its reasoning

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        if message.get("type") == "function_call" and isinstance(arguments, dict):
            return {**message, "arguments": compact(arguments)}
        is_free_form = message.get("type") == "custom_tool_call" and isinstance(arguments, str)
        return {**message, "input": arguments} if is_free_form else None

    def result_messages(self, results: Sequence[Part]) -> list[JsonObject]:
        return [
            {"type": "function_call_output", "call_id": each.call_id, "output": content.result_text(each)}
            for each in results
        ]

    def split(self, request: JsonObject) -> tuple[Frame, list[JsonObject]]:
        text = request.get("input")
        if not isinstance(text, str):
            return super().split(request)
        frame, messages = super().split({**request, "input": [self.user_message(text)]})
        return replace(frame, fields={**frame.fields, "input": text}), messages

    def compose(self, frame: Frame, messages: list[JsonObject]) -> JsonObject:
        request = super().compose(frame, messages)
        if isinstance(request.get("instructions"), list):
            request["instructions"] = self.system_text(frame)  # the API takes only text here
        text = frame.fields.get("input")
        if isinstance(text, str) and messages == [self.user_message(text)]:
            request["input"] = text
        return request

    def repair(self, repairs: Repairs) -> None:
        lint.repair(repairs)

    def limit_fields(self, model: str, max_tokens: int) -> JsonObject:
        return {"max_output_tokens": max_tokens}

    def one_off_fields(self) -> JsonObject:
        return {"store": False}

    def read_reply(self, body: JsonObject) -> Reply:
        return Reply(list(body["output"]), body.get("usage"), body.get("status") in ("completed", None))


FORMAT = OpenAIResponses()
