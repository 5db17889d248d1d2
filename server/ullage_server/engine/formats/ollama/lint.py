"""Ollama refuses no order of messages. So nothing is removed, and only a call that nothing answers is mended."""

from itertools import groupby, pairwise

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.messages.view import Part

RULES = (rules.MISSING_RESULT,)


def repair(repairs: Repairs) -> None:
    runs = [list(run) for _, run in groupby(repairs.draft.sent(), lambda each: each.entry.view.role == "assistant")]
    for replies, after in pairwise([*runs, []]):
        answers = [each for each in after if each.entry.view.of_kind("result")]
        waiting = [(call, each, n) for each in replies for n, call in enumerate(each.entry.view.of_kind("call"))]
        if len(answers) >= len(waiting):
            continue
        for answer in answers:
            result = answer.entry.view.parts[0]
            waiting.remove(next((each for each in waiting if result.answers(each[0])), waiting[0]))
        last = answers[-1] if answers else replies[-1]
        for call, caller, position in waiting:
            repairs.flag(rules.MISSING_RESULT, caller, f".tool_calls[{position}]")
            last = repairs.draft.insert(
                last, result_message(call, rules.INTERRUPTED), "repair", rules.MISSING_RESULT.id
            )


def result_message(call: Part, text: str) -> JsonObject:
    own_id = {"tool_call_id": call.call_id} if call.call_id != call.name else {}
    return {"role": "tool", "tool_name": call.name, **own_id, "content": text}
