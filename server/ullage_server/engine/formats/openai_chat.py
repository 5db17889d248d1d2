"""OpenAI Chat Completions."""

from typing import ClassVar

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.base import Format, Frame, extend_text, text_and_media
from ullage_server.engine.formats.content import read_call, read_content, read_result
from ullage_server.engine.messages.loose_json import as_object, as_objects, as_text, compact
from ullage_server.engine.messages.view import Part, Role, View


class OpenAIChat(Format):
    name = "openai-chat"
    system_key = None
    roles: ClassVar[dict[str, Role]] = {
        "system": "system",
        "developer": "system",
        "user": "user",
        "assistant": "assistant",
        "tool": "tool",
        "function": "tool",
    }

    def read(self, message: JsonObject) -> View:
        role = self.role_of(message)
        if role == "tool":
            return View(role, [read_result(message.get("tool_call_id"), message.get("content"))])
        parts = read_content(message.get("content"))
        # Compatible servers return their reasoning under one of these names.
        if reasoning := as_text(message.get("reasoning_content") or message.get("reasoning")):
            parts.append(Part("thinking", reasoning))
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

    def tool_definition(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"type": "function", "function": super().tool_definition(name, description, schema)}

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject:
        return {**message, "content": text_and_media(text, message.get("content"), media) if media else text}

    def without_working(self, message: JsonObject) -> JsonObject:
        return {key: value for key, value in message.items() if key not in ("reasoning_content", "reasoning")}

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        calls = as_objects(message.get("tool_calls"))
        position = sum(part.kind == "call" for part in self.read(message).parts[:index])
        key, field = ("function", "arguments") if isinstance(arguments, dict) else ("custom", "input")
        if position >= len(calls) or not isinstance(calls[position].get(key), dict):
            return None
        text = compact(arguments) if isinstance(arguments, dict) else arguments
        calls[position] = {**calls[position], key: {**calls[position][key], field: text}}
        return {**message, "tool_calls": calls}

    def failed_result(self, call: Part, caller: JsonObject, text: str) -> JsonObject:
        if caller.get("function_call") and not call.call_id:
            return {"role": "function", "name": call.name, "content": text}
        return {"role": "tool", "tool_call_id": call.call_id, "content": text}

    def compose(self, frame: Frame, messages: list[JsonObject]) -> JsonObject:
        if frame.system is not None:
            messages = [{"role": "system", "content": frame.system}, *messages]
        if frame.sections:
            # Inside the first system message, because many local servers accept only one.
            has_system = bool(messages) and self.role_of(messages[0]) == "system"
            first, rest = (messages[0], messages[1:]) if has_system else ({"role": "system"}, messages)
            messages = [{**first, "content": extend_text(first.get("content"), frame.sections)}, *rest]
        return {**frame.fields, "messages": messages}
