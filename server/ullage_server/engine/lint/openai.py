"""The rules of Chat Completions and Responses."""

from ullage_server.engine.editing.draft import DraftMessage
from ullage_server.engine.lint import rules
from ullage_server.engine.lint.pairing import repair_result_messages
from ullage_server.engine.lint.repairs import Repairs


def repair_chat(repairs: Repairs) -> None:
    waiting: list[str] = []
    for drafted in repairs.draft.sent():
        message = drafted.entry.message
        if message.get("role") != "tool":
            waiting = [call.call_id for call in drafted.entry.view.of_kind("call") if call.call_id]
        elif message.get("tool_call_id") in waiting:
            waiting.remove(message["tool_call_id"])
        elif waiting and not message.get("tool_call_id"):
            repairs.flag(rules.MISSING_RESULT_ID, drafted)
            repairs.draft.replace(
                drafted, {**message, "tool_call_id": waiting.pop(0)}, "repair", rules.MISSING_RESULT_ID.id
            )
        if message.get("tool_calls") == []:
            repairs.flag(rules.EMPTY_TOOL_CALLS, drafted, ".tool_calls")
            fields = {key: value for key, value in message.items() if key != "tool_calls"}
            repairs.draft.replace(drafted, fields, "repair", rules.EMPTY_TOOL_CALLS.id)
        has_content = any(part.kind != "thinking" for part in drafted.entry.view.parts) or message.get("audio")
        if not has_content:
            repairs.drop(rules.EMPTY_TURN, drafted)
    repair_result_messages(repairs, adjacent=True)


def repair_responses(repairs: Repairs) -> None:
    fields = repairs.draft.frame.fields
    is_stored = bool(fields.get("previous_response_id") or fields.get("conversation"))
    repair_result_messages(repairs, adjacent=False, calls_are_stored=is_stored)
    items = list(repairs.draft.sent())
    is_followed = False
    for drafted in reversed(items):
        if not _is_reasoning(drafted):
            is_followed = drafted.entry.view.role == "assistant"
        elif not is_followed:
            repairs.drop(rules.LONE_REASONING, drafted)
    # Providers accept ids without reasoning from replies that had none, and a request cannot show which those were.
    if any(map(_is_reasoning, items)):
        for previous, drafted in zip([None, *items], items, strict=False):
            opens_reply = drafted.entry.view.role == "assistant" and (
                previous is None or previous.entry.view.role != "assistant"
            )
            if opens_reply and drafted.entry.message.get("id") and not _is_reasoning(drafted):
                repairs.flag(rules.MISSING_REASONING, drafted, ".id")


def _is_reasoning(drafted: DraftMessage) -> bool:
    return drafted.entry.message.get("type") == "reasoning"
