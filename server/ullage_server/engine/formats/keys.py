"""Tables in which a format names its keys. They are joined to read JSON whose format is not known."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from ullage_protocol.base import JsonObject
from ullage_protocol.guards import Direction
from ullage_server.engine.messages.loose_json import as_count, as_object
from ullage_server.engine.messages.usage import Usage

Keys = tuple[str, ...]
Table = TypeVar("Table", "UsageKeys", "FlowKeys")

_BASE64 = re.compile(r"(?:data:[\w/+.-]+;base64,)?[\w+/=\r\n-]{100,}|[A-Za-z0-9+/=]*", re.ASCII)
_DATA_URL = re.compile(r"data:[\w/+.-]+;base64,[A-Za-z0-9+/=]*")


def _is_base64(value: object) -> bool:
    return isinstance(value, str) and bool(_BASE64.fullmatch(value))


def joined(tables: Sequence[Table]) -> Table:
    return type(tables[0])(*(sum(column, ()) for column in zip(*tables, strict=True)))


class UsageKeys(NamedTuple):
    """Where a usage report keeps each figure. `a.b` is the key `b` inside `a`."""

    whole_prompt: Keys = ()
    input: Keys = ()  # the prompt, less the cached tokens that are reported beside it
    read_beside: Keys = ()
    written_beside: Keys = ()
    read_within: Keys = ()  # cached tokens that the prompt's figure includes
    written_within: Keys = ()
    written_for_an_hour: Keys = ()
    output: Keys = ()
    reasoning: Keys = ()
    reasoning_beside: Keys = ()  # not included in the output's figure
    tool_runs: Keys = ()  # of tools that the provider ran. With any, the report is a sum over its inner calls


def usage_by_keys(keys: UsageKeys, usage: JsonObject) -> Usage | None:
    def first(paths: Keys) -> int | None:
        for path in paths:
            outer, _, inner = path.partition(".")
            found = as_count(as_object(usage.get(outer)).get(inner) if inner else usage.get(outer))
            if found is not None:
                return found
        return None

    prompt, read, written = first(keys.whole_prompt), first(keys.read_beside), first(keys.written_beside)
    if prompt is None:
        if (uncached := first(keys.input)) is None:
            return None
        prompt = uncached + (read or 0) + (written or 0)
    thought = first(keys.reasoning_beside)
    return Usage(
        prompt=prompt,
        output=(first(keys.output) or 0) + (thought or 0),
        cache_read=first(keys.read_within) if read is None else read,
        cache_write=first(keys.written_within) if written is None else written,
        reasoning=first(keys.reasoning) if thought is None else thought,
        is_sum=any(first((path,)) for path in keys.tool_runs) or None,
        cache_write_1h=first(keys.written_for_an_hour) or None,
    )


class Flow(NamedTuple):
    """What a guard needs to know about a value in a message."""

    direction: Direction = "input"
    is_data: bool = False  # arguments, or a tool's own object: every key is its writer's
    is_signed: bool = False


class FlowKeys(NamedTuple):
    """What shows a guard which way each text in a message is going."""

    structure: Keys = ()  # ids and the like, which no guard reads or edits
    encoded: Keys = ()  # may hold base64
    arguments: Keys = ()  # hold a call's arguments
    results: Keys = ()  # hold a tool's result
    tool_data: Keys = ()  # in a result, hold the tool's own object
    result_roles: Keys = ()
    result_kinds: Keys = ()  # how the `type` of a result ends
    result_blocks: Keys = ()  # hold a result with its id, in formats whose blocks have no `type`
    result_data: Keys = ()  # inside those, hold the tool's own object
    reply_roles: Keys = ()
    thinking_kinds: Keys = ()
    thinking_blocks: Keys = ()  # hold thinking with its seal, in formats whose blocks have no `type`
    thinking_flags: Keys = ()  # are true on a block of thinking
    seals: Keys = ()  # make thinking signed

    def flow_into(self, holder: Any, key: str | int, flow: Flow) -> Flow | None:
        """The flow of `holder[key]`, given that of `holder`. None for what is not text."""
        if flow.is_data or not isinstance(holder, dict) or isinstance(key, int):
            return flow
        kind, role, value = holder.get("type"), holder.get("role"), holder.get(key)
        if key in self.encoded and isinstance(value, list) and all(map(_is_base64, value)):
            return None
        is_encoded = key in self.encoded or key.lower().endswith("signature") or key.startswith("encrypted_")
        not_text = _BASE64 if is_encoded else _DATA_URL
        if key in self.structure or (isinstance(value, str) and not_text.fullmatch(value)):
            return None
        if key in self.arguments and ("name" in holder or "call_id" in holder):
            return Flow("toolCall", is_data=True)
        if key in self.result_blocks or (flow.direction == "toolResult" and key in self.result_data):
            return Flow("toolResult", is_data=key in self.result_data)
        if key in self.thinking_blocks:
            return self._flow_of_thinking(as_object(value))
        is_result = role in self.result_roles or (isinstance(kind, str) and kind.endswith(self.result_kinds))
        if is_result or key in self.results:
            items = value if isinstance(value, list) else [value]
            has_own_objects = any(isinstance(item, dict) and "type" not in item for item in items)
            return Flow("toolResult", is_data=key in self.tool_data or has_own_objects)
        if kind in self.thinking_kinds or any(holder.get(flag) is True for flag in self.thinking_flags):
            return self._flow_of_thinking(holder)
        return flow._replace(direction="output") if role in self.reply_roles else flow

    def _flow_of_thinking(self, block: JsonObject) -> Flow:
        return Flow("output", is_signed=any(block.get(seal) for seal in self.seals))


COMMON_FLOW_KEYS = FlowKeys(
    structure=("type", "role", "id", "name", "status", "model", "usage"),
    encoded=("data", "file_data"),
    reply_roles=("assistant",),
)
