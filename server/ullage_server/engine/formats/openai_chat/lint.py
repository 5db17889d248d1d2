"""The rules of Chat Completions."""

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.pairing import Place, repair_result_messages
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import Rule

MISSING_RESULT_ID = Rule(
    "missing-result-id", "A tool message has no `tool_call_id`.", "Use that of the call in its place."
)
EMPTY_TOOL_CALLS = Rule("empty-tool-calls", "`tool_calls` is an empty list.", "Remove the key.")
RULES = (*rules.PAIRING, rules.MISPLACED_RESULT, MISSING_RESULT_ID, EMPTY_TOOL_CALLS, rules.EMPTY_TURN)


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
        if message.get("tool_calls") == []:
            repairs.flag(EMPTY_TOOL_CALLS, drafted, ".tool_calls")
            repairs.replace(EMPTY_TOOL_CALLS, drafted, {key: message[key] for key in message if key != "tool_calls"})
        has_content = any(part.kind != "thinking" for part in drafted.entry.view.parts) or message.get("audio")
        if not has_content:
            repairs.flag_and_drop(rules.EMPTY_TURN, drafted)
    repair_result_messages(repairs, _interrupted, _path_of, adjacent=True)


def _interrupted(call: Place) -> JsonObject:
    if call.drafted.entry.message.get("function_call") and not call.part.call_id:
        return {"role": "function", "name": call.part.name, "content": rules.INTERRUPTED}
    return {"role": "tool", "tool_call_id": call.part.call_id, "content": rules.INTERRUPTED}


def _path_of(call: Place) -> str:
    entry = call.drafted.entry
    earlier_calls = [part for part in entry.view.parts[: call.index] if part.kind == "call"]
    return f".tool_calls[{len(earlier_calls)}]" if "tool_calls" in entry.message else ".function_call"
