"""Which way each text in a message, a request or a transcript's record is going."""

import re
from typing import Any, NamedTuple

from ullage_protocol.guards import Direction
from ullage_server.engine.json_places import Path

_ARGUMENTS = ("input", "arguments", "action", "operation")
_RESULT_ROLES = ("tool", "function", "toolResult", "bashExecution")
_THINKING = ("thinking", "redacted_thinking", "reasoning", "compaction")
# Ids pair calls with results, and the rest is not text. No guard reads or edits them.
_STRUCTURE = {"type", "role", "id", "name", "status", "cache_control", "media_type", "mimeType"}
_STRUCTURE |= {"call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolName", "model", "api", "provider", "usage"}
_SEALS = ("signature", "thinkingSignature", "encrypted_content", "data")
_BASE64 = re.compile(r"(?:data:[\w/+.-]+;base64,)?[\w+/=\r\n-]{100,}|[A-Za-z0-9+/=]*", re.ASCII)
_DATA_URL = re.compile(r"data:[\w/+.-]+;base64,[A-Za-z0-9+/=]*")


class Flow(NamedTuple):
    direction: Direction = "input"
    is_data: bool = False  # arguments, or a tool's own object: every key is its writer's
    is_signed: bool = False


def step(flow: Flow, holder: Any, key: str | int) -> Flow | None:
    """The flow of `holder[key]`. None for what is not text."""
    if flow.is_data or not isinstance(holder, dict) or isinstance(key, int):
        return flow
    kind, role, value = holder.get("type"), holder.get("role"), holder.get(key)
    is_opaque = key in ("data", "file_data") or key.lower().endswith("signature") or key.startswith("encrypted_")
    if key in _STRUCTURE or (isinstance(value, str) and (_BASE64 if is_opaque else _DATA_URL).fullmatch(value)):
        return None
    if key in _ARGUMENTS and ("name" in holder or "call_id" in holder):
        return Flow("toolCall", is_data=True)
    is_result = isinstance(kind, str) and kind.endswith(("tool_result", "call_output"))
    if key == "toolUseResult" or role in _RESULT_ROLES or is_result:
        return Flow("toolResult", is_data=key in ("details", "toolUseResult") or _is_structured(value))
    if kind in _THINKING:
        return Flow("output", is_signed=any(holder.get(seal) for seal in _SEALS))
    return flow._replace(direction="output") if role == "assistant" else flow


def _is_structured(content: Any) -> bool:
    """Objects that are no content blocks."""
    return any(
        isinstance(each, dict) and "type" not in each for each in (content if isinstance(content, list) else [content])
    )


def flow_at(record: Any, path: Path) -> Flow | None:
    flow: Flow | None = Flow()
    for key in path:
        flow = flow and step(flow, record, key)
        try:
            record = record[key]
        except (LookupError, TypeError):  # a key that the text holds twice
            break
    return flow
