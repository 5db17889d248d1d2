"""The rules of Responses."""

import re
from itertools import takewhile

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.pairing import Place, rename_calls, repair_result_messages, repeated_calls
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.formats.vendors import OPENAI_MODEL
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.loose_json import as_text
from ullage_server.engine.messages.view import View

LONE_REASONING = Rule(
    "lone-reasoning", "A reasoning item lacks the item that followed it.", "Remove the reasoning item."
)
MISSING_REASONING = Rule(
    "missing-reasoning",
    "An item has an id but, unlike others here, no reasoning item. If it came with one, the provider needs it.",
    "Send its reasoning item too, or remove its id.",
    "warning",
)
REASONING_WITHOUT_ID = Rule(
    "reasoning-before-plain-message",
    "A reasoning item has an id, but the message after it has none. The provider cannot match the two.",
    "Remove the reasoning item.",
)
RULES = (
    *rules.PAIRING,
    rules.REPEATED_CALL,
    rules.INVALID_CALL_ID,
    LONE_REASONING,
    REASONING_WITHOUT_ID,
    MISSING_REASONING,
)

_CALL_ID = re.compile(r".{0,64}", re.DOTALL)


def is_stored(frame: Frame) -> bool:
    """Whether the provider holds earlier items."""
    return bool(frame.fields.get("previous_response_id") or frame.fields.get("conversation"))


def repair(repairs: Repairs) -> None:
    draft = repairs.draft
    for copy in _copies_by_item_id(draft.sent()):
        repairs.flag_and_drop(rules.REPEATED_CALL, copy)
    for call in repeated_calls(draft, in_one_message=False):
        repairs.flag_and_drop(rules.REPEATED_CALL, call.drafted)
    if OPENAI_MODEL.search(repairs.model) and "/" not in repairs.model:  # a gateway maps ids by itself
        rename_calls(
            repairs, _CALL_ID, lambda place, new: {**place.drafted.entry.message, "call_id": new}, lambda _: ""
        )
    repair_result_messages(repairs, _interrupted, lambda _: "", adjacent=False, calls_are_stored=is_stored(draft.frame))
    _pair_reasoning(repairs)


def _copies_by_item_id(items: list[DraftMessage]) -> list[DraftMessage]:
    first: dict[str, DraftMessage] = {}
    calls = [each for each in items if each.entry.view.of_kind("call") and as_text(each.entry.message.get("id"))]
    twins = (
        (each, first.setdefault(each.entry.message["id"] + each.entry.view.parts[0].call_id, each)) for each in calls
    )
    return [each for each, twin in twins if twin is not each and twin.entry.message == each.entry.message]


def _pair_reasoning(repairs: Repairs) -> None:
    items = repairs.draft.sent()
    following: DraftMessage | None = None
    # The one recorded refusal is of a request that the provider stores.
    checks_ids = repairs.is_for(OPENAI_MODEL) and repairs.draft.frame.fields.get("store") is not False
    for drafted in reversed(items):
        if not _is_reasoning(drafted):
            following = drafted
        elif following is None or not _may_follow_reasoning(following.entry.view):
            repairs.flag_and_drop(LONE_REASONING, drafted)
        elif checks_ids and _is_unmatched(drafted.entry.message, following.entry.message):
            repairs.flag_and_drop(REASONING_WITHOUT_ID, drafted)
            for call in takewhile(lambda each: not _is_reasoning(each), items[items.index(following) :]):
                if call.entry.view.role != "assistant":
                    break
                if call.entry.view.of_kind("call") and "id" in call.entry.message:  # it would ask for its reasoning
                    message = {key: value for key, value in call.entry.message.items() if key != "id"}
                    repairs.replace(REASONING_WITHOUT_ID, call, message)
    # Providers accept ids without reasoning from replies that had none, and a request cannot show which those were.
    if any(map(_is_reasoning, items)):
        is_in_reply = False
        for drafted in items:
            was_in_reply, is_in_reply = is_in_reply, drafted.entry.view.role == "assistant"
            if is_in_reply and not was_in_reply and drafted.entry.message.get("id") and not _is_reasoning(drafted):
                repairs.flag(MISSING_REASONING, drafted, ".id")


def _may_follow_reasoning(view: View) -> bool:
    is_sent_by_the_model = view.parts and all(part.kind == "opaque" for part in view.parts) and view.role == "other"
    return view.role == "assistant" or bool(is_sent_by_the_model)


def _is_unmatched(reasoning: JsonObject, following: JsonObject) -> bool:
    is_plain_message = following.get("role") == "assistant" and not following.get("id")
    return is_plain_message and as_text(reasoning.get("id")).startswith("rs_")


def _is_reasoning(drafted: DraftMessage) -> bool:
    return drafted.entry.message.get("type") == "reasoning"


def _interrupted(call: Place) -> JsonObject | None:
    kind = call.drafted.entry.message.get("type")
    if kind not in ("function_call", "custom_tool_call"):
        return None
    return {"type": f"{kind}_output", "call_id": call.part.call_id, "output": rules.INTERRUPTED}
