"""The rules of Responses."""

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.pairing import Place, repair_result_messages
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.messages.drafted import DraftMessage

LONE_REASONING = Rule(
    "lone-reasoning", "A reasoning item lacks the item that followed it.", "Remove the reasoning item."
)
MISSING_REASONING = Rule(
    "missing-reasoning",
    "An item has an id but, unlike others here, no reasoning item. If it came with one, the provider needs it.",
    "Send its reasoning item too, or remove its id.",
    "warning",
)
RULES = (*rules.PAIRING, LONE_REASONING, MISSING_REASONING)


def repair(repairs: Repairs) -> None:
    fields = repairs.draft.frame.fields
    is_stored = bool(fields.get("previous_response_id") or fields.get("conversation"))
    repair_result_messages(repairs, _interrupted, lambda call: "", adjacent=False, calls_are_stored=is_stored)
    items = repairs.draft.sent()
    is_followed = False
    for drafted in reversed(items):
        if not _is_reasoning(drafted):
            is_followed = drafted.entry.view.role == "assistant"
        elif not is_followed:
            repairs.flag_and_drop(LONE_REASONING, drafted)
    # Providers accept ids without reasoning from replies that had none, and a request cannot show which those were.
    if any(map(_is_reasoning, items)):
        is_in_reply = False
        for drafted in items:
            was_in_reply, is_in_reply = is_in_reply, drafted.entry.view.role == "assistant"
            if is_in_reply and not was_in_reply and drafted.entry.message.get("id") and not _is_reasoning(drafted):
                repairs.flag(MISSING_REASONING, drafted, ".id")


def _is_reasoning(drafted: DraftMessage) -> bool:
    return drafted.entry.message.get("type") == "reasoning"


def _interrupted(call: Place) -> JsonObject | None:
    kind = call.drafted.entry.message.get("type")
    if kind not in ("function_call", "custom_tool_call"):
        return None
    return {"type": f"{kind}_output", "call_id": call.part.call_id, "output": rules.INTERRUPTED}
