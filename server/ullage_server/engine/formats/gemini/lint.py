"""The rules of Gemini's generateContent."""

import base64
from functools import partial

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.gemini.parts import get, key_in, listed
from ullage_server.engine.formats.pairing import Place
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.result_blocks import block_at, repair_result_blocks
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.formats.vendors import version_of
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.view import Part

MISSING_SIGNATURE = Rule(
    "missing-signature",
    "The first call of a step in the current turn has no thought signature, which Gemini 3 needs.",
    "Add the signature that Google gives for calls which the model did not make.",
)
CALL_FIRST = Rule("call-first", "The contents open with a function call.", "Add a short user message before it.")
RULES = (*rules.PAIRING, rules.MISPLACED_RESULT, rules.EMPTY_TURN, MISSING_SIGNATURE, CALL_FIRST)

_STAND_IN_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()


def repair(repairs: Repairs) -> None:
    draft = repairs.draft
    is_cached = bool(get(draft.frame.fields, "cachedContent"))
    for drafted in draft.sent():
        if not listed(drafted.entry.message.get("parts")):
            repairs.flag_and_drop(rules.EMPTY_TURN, drafted)
        elif drafted.entry.view.role == "assistant" and all(part.kind == "result" for part in drafted.entry.view.parts):
            repairs.flag(rules.MISPLACED_RESULT, drafted)
            repairs.replace(rules.MISPLACED_RESULT, drafted, {**drafted.entry.message, "role": "user"})
    interrupted = partial(_interrupted, repairs)
    repair_result_blocks(
        repairs, interrupted, user_content, in_one_message=True, before_text=False, calls_are_stored=is_cached
    )
    for first in draft.sent()[:1] if repairs.has_start and not is_cached else ():
        if first.entry.view.of_kind("call"):
            repairs.flag(CALL_FIRST, first)
            draft.insert(None, user_content([{"text": marks.OPENING_NOTE}]), "repair", CALL_FIRST.id)
    if (version_of(repairs.model) or (0, 0)) >= (3, 0):
        _sign_current_turn(repairs)


def user_content(parts: list[JsonObject]) -> JsonObject:
    return {"role": "user", "parts": parts}


def result_part(result: Part) -> JsonObject:
    own_id = {"id": result.call_id} if result.call_id != result.name else {}
    response = {"error" if result.is_error else "output": result.text}
    return {"functionResponse": {**own_id, "name": result.name, "response": response}}


def _interrupted(repairs: Repairs, call: Place) -> JsonObject:
    part = result_part(Part("result", rules.INTERRUPTED, call_id=call.part.call_id, name=call.part.name, is_error=True))
    is_snake_case = "function_call" in block_at(repairs, call)
    return {"function_response": part["functionResponse"]} if is_snake_case else part


def _sign_current_turn(repairs: Repairs) -> None:
    """It starts at the last user content that is more than function responses."""
    step: list[Place] = []
    for drafted in [*reversed(repairs.draft.sent()), None]:
        view = drafted.entry.view if drafted else None
        if drafted and view and view.role == "assistant":
            step[:0] = [Place(drafted, n, part) for n, part in enumerate(view.parts) if part.kind == "call"]
            continue
        for first in step[:1]:
            part = block_at(repairs, first)
            if not get(part, "thoughtSignature"):
                repairs.flag(MISSING_SIGNATURE, first.drafted, part)
                signed = {**part, key_in(part, "thoughtSignature"): _STAND_IN_SIGNATURE}
                repairs.change_block(MISSING_SIGNATURE, first.drafted, first.index, signed)
        step = []
        if not view or any(part.kind != "result" for part in view.parts):
            return
