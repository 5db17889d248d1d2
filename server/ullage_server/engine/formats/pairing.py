"""Which result answers which call."""

from collections.abc import Callable
from dataclasses import dataclass

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.repairs import Editable, Repairs
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.view import Part


@dataclass(eq=False, slots=True)
class Place:
    """A part, and where it is in a draft."""

    drafted: DraftMessage
    index: int  # of the part
    part: Part


@dataclass(eq=False, slots=True)
class Pair:
    call: Place
    result: Place | None = None


def pair_up(draft: Editable) -> tuple[list[Pair], list[tuple[Place, rules.Rule]]]:
    """The pairs, and the results that are left over. An id that is used again means its latest calls."""
    pairs: list[Pair] = []
    latest: dict[str, list[Pair]] = {}
    spare = []
    for drafted in draft.sent():
        for index, part in enumerate(drafted.entry.view.parts):
            if part.kind == "call":
                pairs.append(Pair(Place(drafted, index, part)))
                earlier = latest.get(part.call_id, [])
                same_reply = [pair for pair in earlier if pair.call.drafted is drafted]
                unanswered = [pair for pair in earlier if pair.call.drafted is not drafted and pair.result is None]
                latest[part.call_id] = [*same_reply, pairs[-1], *unanswered]
            elif part.kind == "result":
                place, candidates = Place(drafted, index, part), latest.get(part.call_id)
                if not candidates:
                    spare.append((place, rules.ORPHAN_RESULT))
                    continue
                pair = next((pair for pair in candidates if pair.result is None), candidates[0])
                if pair.result and pair.result.part.text != rules.INTERRUPTED:
                    spare.append((place, rules.DUPLICATE_RESULT))
                    continue
                if pair.result:  # the real result has come after all
                    spare.append((pair.result, rules.DUPLICATE_RESULT))
                pair.result = place
    return pairs, spare


def repair_result_messages(
    repairs: Repairs,
    interrupted: Callable[[Place], JsonObject | None],
    path_of: Callable[[Place], str],
    *,
    adjacent: bool,
    calls_are_stored: bool = False,
) -> None:
    """For formats in which each result is a message. With `adjacent`, nothing may stand between it and its call.

    `interrupted` makes the result for a call that has none, if it can. `path_of` places a call inside its message.
    """
    draft = repairs.draft
    pairs, spare = pair_up(draft)
    for place, rule in spare:
        if not (calls_are_stored and rule is rules.ORPHAN_RESULT):
            repairs.flag_and_drop(rule, place.drafted)
    sent = draft.sent()
    positions = {drafted: position for position, drafted in enumerate(sent)}
    callers = {pair.result.drafted: pair.call.drafted for pair in pairs if pair.result}
    ends: dict[
        DraftMessage, tuple[DraftMessage, int]
    ] = {}  # for each caller: its last result in place, and where that was
    for pair in pairs:
        caller = pair.call.drafted
        if caller not in ends:
            end = positions[caller]
            while not adjacent and end + 1 < len(sent) and sent[end + 1].entry.view.role == "assistant":
                end += 1
            while (
                end + 1 < len(sent) and sent[end + 1] in callers and (not adjacent or callers[sent[end + 1]] is caller)
            ):
                end += 1
            ends[caller] = sent[end], end
        last, end = ends[caller]
        if pair.result is None:
            repairs.flag(rules.MISSING_RESULT, caller, path_of(pair.call))
            if answer := interrupted(pair.call):
                ends[caller] = draft.insert(last, answer, "repair", rules.MISSING_RESULT.id), end
            else:
                draft.drop(caller, "repair", rules.MISSING_RESULT.id)
        elif adjacent and positions[pair.result.drafted] > end:
            repairs.flag(rules.MISPLACED_RESULT, pair.result.drafted)
            draft.move(pair.result.drafted, last, rules.MISPLACED_RESULT.id)
            ends[caller] = pair.result.drafted, end
