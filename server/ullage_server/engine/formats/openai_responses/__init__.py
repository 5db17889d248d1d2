"""OpenAI Responses."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import content
from ullage_server.engine.formats.base import Format, Reply
from ullage_server.engine.formats.keys import FlowKeys, UsageKeys
from ullage_server.engine.formats.openai_responses import items, lint
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.turns import may_be_strict, strictly_between
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.loose_json import as_list as as_list
from ullage_server.engine.messages.loose_json import as_object, as_objects, as_text, compact
from ullage_server.engine.messages.view import Media, Part, Role, View

_OWN_BLOCKS = ("input_text", "output_text", "input_image", "input_file")
# One pixel, for a result that must hold an image.
_BLANK_IMAGE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
)
_BUILT_IN_ARGUMENTS = {"apply_patch_call": "operation", "shell_call": "action", "local_shell_call": "action"}


class OpenAIResponses(Format):
    name = "openai-responses"
    title = "OpenAI Responses"
    path = re.compile(r"/responses(/input_tokens)?$")
    messages_key = "input"
    system_key = "instructions"
    roles: ClassVar[dict[str, Role]] = {
        "system": "system",
        "developer": "system",
        "user": "user",
        "assistant": "assistant",
    }
    kinds = items.KINDS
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
        arguments=items.ARGUMENT_KEYS,
        result_kinds=("call_output",),
        thinking_kinds=("reasoning",),
        seals=("encrypted_content",),
    )

    def read(self, message: JsonObject) -> View:
        kind = as_text(message.get("type"))
        if kind in ("", "message") and "role" in message:
            return View(self.role_of(message), content.read_content(message.get("content")))
        return items.read_item(message)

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
        return lint.is_stored(frame)

    def asks_for_a_summary(self, frame: Frame, last: JsonObject) -> bool:
        return last.get("type") == "compaction_trigger"

    def text_block(self, text: str) -> JsonObject:
        return {"type": "input_text", "text": text}

    def prose_reply(self, texts: Sequence[str], like: JsonObject) -> JsonObject:
        phase = {"phase": like["phase"]} if "phase" in like else {}
        return {"type": "message", "role": "assistant", "content": self._prose(texts), **phase}

    def _prose(self, texts: Sequence[str]) -> list[JsonObject]:
        return [{"type": "output_text", "text": text} for text in texts]

    def with_earlier_prose(self, message: JsonObject, texts: Sequence[str]) -> JsonObject | None:
        if message.get("role") != "assistant":
            return None
        own = message.get("content")
        return {
            **message,
            "content": [*self._prose(texts), *(self._prose([own]) if isinstance(own, str) else as_list(own))],
        }

    def between(self, before: View | None, after: View | None, model: str) -> Role | None:
        is_one_reply = before and after and before.role == after.role == "assistant"
        return strictly_between(before, after) if may_be_strict(model) and not is_one_reply else None

    def tool_definition(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"type": "function", "strict": False, **super().tool_definition(name, description, schema)}

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject:
        output: Any = message.get("output")
        if message.get("type") == "computer_call_output":
            output = output if media else {"type": "computer_screenshot", "image_url": _BLANK_IMAGE}
        elif message.get("type") == "shell_call_output":
            # One entry for each command, with its outcome. The first holds the text of them all.
            output = [{**run, "stdout": "" if n else text, "stderr": ""} for n, run in enumerate(as_objects(output))]
        else:
            output = content.text_and_media(text, output, media, "input_text") if media else text
        return {**message, "output": output}

    def with_text(self, message: JsonObject, text: str) -> JsonObject | None:
        if message.get("type") != "agent_message":
            return super().with_text(message, text)
        is_sealed = any(part.sealed_length for part in self.read(message).parts)
        return None if is_sealed else {**message, "content": [self.text_block(text)]}

    def without_media(self, message: JsonObject, media: Sequence[Media], notice: str) -> JsonObject:
        if message.get("type") == "computer_call_output":
            return self.with_result(message, 0, notice)
        return super().without_media(message, media, notice)

    def without_working(self, message: JsonObject) -> JsonObject | None:
        if any(part.kind == "thinking" or part.nature == "providerWork" for part in self.read(message).parts):
            return None
        return {key: value for key, value in message.items() if key != "id"}  # an id would ask for its reasoning

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        if message.get("type") == "function_call" and isinstance(arguments, dict):
            return {**message, "arguments": compact(arguments)}
        if (key := _BUILT_IN_ARGUMENTS.get(as_text(message.get("type")))) and isinstance(arguments, dict):
            # The API checks the fields of its own tools, so one that is left out has to stay, empty.
            empty = {name: type(value)() for name, value in as_object(message.get(key)).items()}
            return {**message, key: empty | arguments}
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
        output, is_finished = list(body["output"]), body.get("status") in ("completed", None)
        kinds = {block.get("type") for item in output for block in as_objects(item.get("content"))}
        return Reply(output, body.get("usage"), is_finished, is_refusal="refusal" in kinds)


FORMAT = OpenAIResponses()
