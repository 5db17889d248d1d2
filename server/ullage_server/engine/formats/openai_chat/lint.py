"""The rules of Chat Completions."""

import re
from itertools import pairwise

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.pairing import Place, rename_calls, repair_result_messages, repeated_calls
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.formats.vendors import OPENAI_MODEL
from ullage_server.engine.messages.loose_json import as_objects

MISSING_RESULT_ID = Rule(
    "missing-result-id", "A tool message has no `tool_call_id`.", "Use that of the call in its place."
)
EMPTY_TOOL_CALLS = Rule("empty-tool-calls", "`tool_calls` is an empty list.", "Remove the key.")
USER_AFTER_RESULT = Rule(
    "user-after-result",
    "A user message directly follows a tool result, which Mistral refuses.",
    "Add a short reply between them.",
)
RULES = (
    USER_AFTER_RESULT,
    *rules.PAIRING,
    rules.MISPLACED_RESULT,
    rules.REPEATED_CALL,
    rules.DUPLICATE_CALL_ID,
    rules.INVALID_CALL_ID,
    MISSING_RESULT_ID,
    EMPTY_TOOL_CALLS,
    rules.EMPTY_TURN,
)

_REFUSES_EMPTY_CALLS = re.compile(f"{OPENAI_MODEL.pattern}|deepseek|qwen")
_MISTRAL = re.compile(r"(mi|dev|code|magi|mini)stral|[mp]ixtral")
_CALL_ID = re.compile(r".{0,40}", re.DOTALL)
_BOOKKEEPING = ("role", "name", "content", "tool_calls", "reasoning", "reasoning_content")


def repair(repairs: Repairs) -> None:
    waiting: list[str] = []
    for drafted in repairs.draft.sent():
        message = drafted.entry.message
        if message.get("role") != "tool":
            waiting = [call.call_id for call in drafted.entry.view.of_kind("call") if call.call_id]
        elif message.get("tool_call_id") in waiting:
            waiting.remove(message["tool_call_id"])
        elif waiting and not message.get("tool_call_id"):
            repairs.flag(MISSING_RESULT_ID, drafted)
            repairs.replace(MISSING_RESULT_ID, drafted, {**message, "tool_call_id": waiting.pop(0)})
        if message.get("tool_calls") == [] and repairs.is_for(_REFUSES_EMPTY_CALLS):
            repairs.flag(EMPTY_TOOL_CALLS, drafted, ".tool_calls")
            repairs.replace(EMPTY_TOOL_CALLS, drafted, {key: message[key] for key in message if key != "tool_calls"})
        # Other servers take a reply that holds only reasoning. A key that ullage does not know may be content.
        parts = [
            part for part in drafted.entry.view.parts if part.kind != "thinking" or not repairs.is_for(OPENAI_MODEL)
        ]
        if not parts and not any(value for key, value in message.items() if key not in _BOOKKEEPING):
            repairs.flag_and_drop(rules.EMPTY_TURN, drafted)
    for call in reversed(repeated_calls(repairs.draft, in_one_message=True)):
        repairs.flag(rules.REPEATED_CALL, call.drafted, _path_of(call))
        calls = as_objects(call.drafted.entry.message.get("tool_calls"))
        del calls[_position(call)]
        repairs.replace(rules.REPEATED_CALL, call.drafted, {**call.drafted.entry.message, "tool_calls": calls})
    if OPENAI_MODEL.search(repairs.model) and "/" not in repairs.model:  # a gateway maps ids by itself
        rename_calls(repairs, _CALL_ID, _with_id, _path_of)
    repair_result_messages(repairs, _interrupted, _path_of, adjacent=True)
    turns = [drafted for drafted in repairs.draft.sent() if drafted.entry.view.role != "system"]
    for before, drafted in pairwise(turns) if _MISTRAL.search(repairs.model) else ():
        if before.entry.view.role == "tool" and drafted.entry.message.get("role") == "user":
            repairs.flag(USER_AFTER_RESULT, drafted)
            bridge = {"role": "assistant", "content": "(Continuing.)"}
            repairs.draft.insert(before, bridge, "repair", USER_AFTER_RESULT.id)


def _interrupted(call: Place) -> JsonObject:
    if call.drafted.entry.message.get("function_call") and not call.part.call_id:
        return {"role": "function", "name": call.part.name, "content": rules.INTERRUPTED}
    return {"role": "tool", "tool_call_id": call.part.call_id, "content": rules.INTERRUPTED}


def _position(call: Place) -> int:
    return len([part for part in call.drafted.entry.view.parts[: call.index] if part.kind == "call"])


def _path_of(call: Place) -> str:
    return f".tool_calls[{_position(call)}]" if "tool_calls" in call.drafted.entry.message else ".function_call"


def _with_id(place: Place, call_id: str) -> JsonObject:
    message = place.drafted.entry.message
    if place.part.kind == "result":
        return {**message, "tool_call_id": call_id}
    calls = enumerate(as_objects(message.get("tool_calls")))
    return {**message, "tool_calls": [{**call, "id": call_id} if n == _position(place) else call for n, call in calls]}
