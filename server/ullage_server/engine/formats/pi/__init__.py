"""pi's agent messages."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from ullage_protocol.base import JsonObject
from ullage_server.engine import formats
from ullage_server.engine.formats import content as blocks
from ullage_server.engine.formats.base import Format
from ullage_server.engine.formats.keys import FlowKeys, UsageKeys
from ullage_server.engine.formats.keys import usage_by_keys as usage_by_keys
from ullage_server.engine.formats.pairing import Place, repair_result_messages
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import INTERRUPTED, MISPLACED_RESULT, PAIRING
from ullage_server.engine.messages.conversation import Answered, Change, Entry
from ullage_server.engine.messages.loose_json import as_dollars, as_object, as_objects, as_text, as_time
from ullage_server.engine.messages.view import Part, Role, View

_OWN_ROLES = ("toolResult", "bashExecution", "custom", "branchSummary", "compactionSummary")


class Pi(Format):
    name = "pi"
    title = "pi"
    system_key = "systemPrompt"
    roles: ClassVar[dict[str, Role]] = {
        **dict.fromkeys(_OWN_ROLES, "other"),
        "system": "system",
        "user": "user",
        "assistant": "assistant",
        "toolResult": "tool",
    }
    kinds: ClassVar[dict[str, blocks.Treatment]] = {**blocks.CONTENT_KINDS, "toolCall": "call", "thinking": "thinking"}
    rules = (*PAIRING, MISPLACED_RESULT)
    usage_keys = UsageKeys(
        input=("input",),
        read_beside=("cacheRead",),
        written_beside=("cacheWrite",),
        written_for_an_hour=("cacheWrite1h",),
        output=("output",),
        reasoning=("reasoning",),
    )
    flow_keys = FlowKeys(
        structure=("toolCallId", "toolName", "mimeType", "api", "provider"),
        arguments=("arguments",),
        tool_data=("details",),
        result_roles=("toolResult", "bashExecution"),
        thinking_kinds=("thinking",),
        seals=("thinkingSignature",),
    )

    def read(self, message: JsonObject) -> View:
        role, content = self.role_of(message), message.get("content")
        match message.get("role"):
            case "toolResult":
                return View(
                    role, [blocks.read_result(message.get("toolCallId"), content, is_error=message.get("isError"))]
                )
            case "bashExecution":
                text = f"$ {as_text(message.get('command'))}\n{as_text(message.get('output'))}"
                return View(role, [Part("text", text)], sent=not message.get("excludeFromContext"))
            case "branchSummary" | "compactionSummary":
                summary = Part("text", as_text(message.get("summary")))
                return View(role, [summary], is_summary=message["role"] == "compactionSummary")
            case "system":
                return View(role, _read_system(message))
        parts = list(map(_read_block, content)) if isinstance(content, list) else blocks.read_content(content)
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

    def usage_inside(self, entry: Entry) -> Answered | None:
        """pi keeps each call's usage in its reply."""
        return self.charge_for(entry.message) if entry.view.role == "assistant" and entry.view.sent else None

    def charge_for(self, message: JsonObject) -> Answered | None:
        """A reply that was cut off is paid for too, though it is not sent again."""
        reported = as_object(message.get("usage"))
        usage = formats.read_usage(reported)  # extensions pass on their provider's own keys
        if not usage or not usage.prompt:
            return None
        at, dollars = as_time(message.get("timestamp")), as_dollars(as_object(reported.get("cost")).get("total"))
        return Answered(usage, self.model_in(message), in_message=True, at=at, dollars=dollars)

    def with_usage_inside(self, entries: Sequence[Entry]) -> Iterator[Change]:
        """Usage from before a compaction describes a prompt that is gone, and is passed over."""
        compacted_at: float = 0
        for entry in entries:
            yield entry
            stamp = entry.message.get("timestamp")
            time = stamp if isinstance(stamp, int | float) else None
            if entry.view.is_summary:
                compacted_at = time or float("inf")
            elif (answered := self.usage_inside(entry)) and (time or 0) >= compacted_at:
                yield answered

    def prose_reply(self, texts: Sequence[str], like: JsonObject) -> JsonObject:
        return super().prose_reply(texts, like) | ({"stopReason": "stop"} if "stopReason" in like else {})

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject:
        return {**message, "content": blocks.text_and_media(text, message.get("content"), media)}

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        return self.with_block(message, index, arguments=arguments) if isinstance(arguments, dict) else None

    def result_messages(self, results: Sequence[Part]) -> list[JsonObject]:
        return [self._result_message(result, 0) for result in results]

    def _result_message(self, result: Part, timestamp: object) -> JsonObject:
        fields = {"role": "toolResult", "toolCallId": result.call_id, "toolName": result.name}
        return self.with_result({**fields, "isError": result.is_error, "timestamp": timestamp}, 0, result.text)

    def with_text(self, message: JsonObject, text: str) -> JsonObject | None:
        key = next((key for key in ("output", "summary") if key in message), "content")
        return {**message, key: text}

    def is_signed(self, message: JsonObject) -> bool:
        # OpenAI's reasoning must stay with its call, and is bound to nothing else.
        return isinstance(message.get("content"), list) and "openai" not in as_text(message.get("api"))

    def repair(self, repairs: Repairs) -> None:
        repair_result_messages(repairs, self._interrupted, lambda call: f".content[{call.index}]", adjacent=True)

    def _interrupted(self, call: Place) -> JsonObject:
        result = Part("result", INTERRUPTED, call_id=call.part.call_id, name=call.part.name, is_error=True)
        return self._result_message(result, call.drafted.entry.message.get("timestamp", 0))


def _read_block(block: Any) -> Part:
    fields = as_object(block)
    match fields.get("type"):
        case "toolCall":
            return blocks.read_call(fields.get("id"), fields.get("name"), fields.get("arguments"))
        case "thinking":
            return Part("thinking", as_text(fields.get("thinking")))
    return blocks.read_block(block)


def _read_system(message: JsonObject) -> list[Part]:
    sections = map(as_text, as_object(message.get("sections")).values())
    tools = blocks.read_tools(message.get("toolsAdded"))
    tools.removed_tools = tuple(as_text(tool.get("name")) for tool in as_objects(message.get("toolsRemoved")))
    return [
        Part("text", blocks.join_text(blocks.join_parts(blocks.read_content(message.get("content"))).text, *sections)),
        tools,
    ]


FORMAT = Pi()
