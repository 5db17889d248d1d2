"""Which way each text in a message, a request or a transcript's record is going."""

from typing import Any, NamedTuple

from ullage_protocol.guards import Direction
from ullage_server.engine.json_places import Path

_ARGUMENTS = ("input", "arguments", "action", "operation")
_RESULT_ROLES = ("tool", "function", "toolResult", "bashExecution")
_SIGNED = ("thinking", "redacted_thinking", "reasoning", "compaction")
# Ids pair calls with results, and the rest is not text. No guard reads or edits them.
_STRUCTURE = {"type", "role", "id", "name", "status", "cache_control", "media_type", "mimeType", "file_data"}
_STRUCTURE |= {"call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolName", "model", "api", "provider", "usage"}


class Flow(NamedTuple):
    direction: Direction = "input"
    is_arguments: bool = False  # so every key is the caller's own
    is_signed: bool = False


def step(flow: Flow, holder: Any, key: str | int) -> Flow | None:
    """The flow of `holder[key]`. None for what is not text."""
    if flow.is_arguments or not isinstance(holder, dict) or isinstance(key, int):
        return flow
    kind, role, value = holder.get("type"), holder.get("role"), holder.get(key)
    is_base64 = (
        key == "data" and kind != "text" and ("mimeType" in holder or "media_type" in holder or kind in _SIGNED)
    ) or (isinstance(value, str) and value.startswith("data:") and ";base64," in value[:100])
    if is_base64 or key in _STRUCTURE or key.lower().endswith("signature") or key.startswith("encrypted_"):
        return None
    if key in _ARGUMENTS and ("name" in holder or "call_id" in holder):
        return Flow("toolCall", is_arguments=True)
    if (
        key == "toolUseResult"
        or role in _RESULT_ROLES
        or (isinstance(kind, str) and kind.endswith(("tool_result", "call_output")))
    ):
        return Flow("toolResult")
    if kind in _SIGNED:
        return Flow("output", is_signed=True)
    return flow._replace(direction="output") if role == "assistant" else flow


def flow_at(record: Any, path: Path) -> Flow | None:
    flow: Flow | None = Flow()
    for key in path:
        flow = flow and step(flow, record, key)
        try:
            record = record[key]
        except (LookupError, TypeError):  # a key that the text holds twice
            break
    return flow
