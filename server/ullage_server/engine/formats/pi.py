"""pi's agent messages."""

from typing import Any, ClassVar

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.base import Format, join_text, text_and_media, with_block
from ullage_server.engine.formats.content import (
    join_parts,
    read_block,
    read_call,
    read_content,
    read_result,
    read_tools,
)
from ullage_server.engine.messages.loose_json import as_object, as_objects, as_text
from ullage_server.engine.messages.view import Part, Role, View

_OWN_ROLES = ("toolResult", "bashExecution", "custom", "branchSummary", "compactionSummary")


class Pi(Format):
    name = "pi"
    system_key = "systemPrompt"
    roles: ClassVar[dict[str, Role]] = {
        **dict.fromkeys(_OWN_ROLES, "other"),
        "system": "system",
        "user": "user",
        "assistant": "assistant",
        "toolResult": "tool",
    }

    def read(self, message: JsonObject) -> View:
        role, content = self.role_of(message), message.get("content")
        match message.get("role"):
            case "toolResult":
                return View(role, [read_result(message.get("toolCallId"), content, is_error=message.get("isError"))])
            case "bashExecution":
                text = f"$ {as_text(message.get('command'))}\n{as_text(message.get('output'))}"
                return View(role, [Part("text", text)], sent=not message.get("excludeFromContext"))
            case "branchSummary" | "compactionSummary":
                return View(role, [Part("text", as_text(message.get("summary")))])
            case "system":
                return View(role, _read_system(message))
        parts = list(map(_read_block, content)) if isinstance(content, list) else read_content(content)
        return View(role, parts, sent=message.get("stopReason") not in ("aborted", "error"))

    def recognises(self, message: JsonObject) -> bool:
        return (
            message.get("role") in _OWN_ROLES
            or "stopReason" in message
            or "toolsAdded" in message
            or any(
                block.get("type") == "toolCall" or "thinkingSignature" in block or "mimeType" in block
                for block in as_objects(message.get("content"))
            )
        )

    def accepts(self, message: JsonObject) -> bool:
        return isinstance(message.get("role"), str)  # extensions add roles of their own

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject:
        return {**message, "content": text_and_media(text, message.get("content"), media)}

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        return with_block(message, index, arguments=arguments) if isinstance(arguments, dict) else None

    def failed_result(self, call: Part, caller: JsonObject, text: str) -> JsonObject:
        fields = {"role": "toolResult", "toolCallId": call.call_id, "toolName": call.name, "isError": True}
        return self.with_result({**fields, "timestamp": caller.get("timestamp", 0)}, 0, text)

    def with_text(self, message: JsonObject, text: str) -> JsonObject | None:
        key = next((key for key in ("output", "summary") if key in message), "content")
        return {**message, key: text}

    def is_signed(self, message: JsonObject) -> bool:
        # OpenAI's reasoning must stay with its call, and is bound to nothing else.
        return "openai" not in as_text(message.get("api"))


def _read_block(block: Any) -> Part:
    fields = as_object(block)
    match fields.get("type"):
        case "toolCall":
            return read_call(fields.get("id"), fields.get("name"), fields.get("arguments"))
        case "thinking":
            return Part("thinking", as_text(fields.get("thinking")))
    return read_block(block)


def _read_system(message: JsonObject) -> list[Part]:
    sections = map(as_text, as_object(message.get("sections")).values())
    tools = read_tools(message.get("toolsAdded"))
    tools.removed_tools = tuple(as_text(tool.get("name")) for tool in as_objects(message.get("toolsRemoved")))
    return [Part("text", join_text(join_parts(read_content(message.get("content"))).text, *sections)), tools]
