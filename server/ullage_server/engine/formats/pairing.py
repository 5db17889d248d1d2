"""Which result answers which call."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.repairs import Editable, Repairs
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.view import Part

_OF_THIS_STEP = "\0"  # a key beside the calls' ids


@dataclass(eq=False, slots=True)
class Place:
    """A part, and where it is in a draft."""

    drafted: DraftMessage
    index: int  # of the part
    part: Part


@dataclass(eq=False, slots=True)
class Pair:
    call: Place
    result: Place | None = None  # the first, if there are several
    is_running: bool = False  # its latest result says that another will follow
    is_in_doubt: bool = False  # it has no result, but needs none yet, or something opaque may be its result

    @property
    def lacks_result(self) -> bool:
        return self.result is None and not self.is_in_doubt


def pair_up(draft: Editable) -> tuple[list[Pair], list[tuple[Place, rules.Rule]]]:
    """The pairs, and the results that are surely left over. An id that is used again means its latest calls."""
    pairs: list[Pair] = []
    latest: dict[str, list[Pair]] = {}
    spare, of_this_step = [], 0
    named: set[str] = set()  # ids in opaque parts
    is_unclear = was_reply = False
    for drafted in draft.sent():
        view = drafted.entry.view
        if view.role == "assistant" and not was_reply:
            of_this_step, is_unclear = len(pairs), False
        was_reply = view.role == "assistant" or (was_reply and view.is_unknown)
        for index, part in enumerate(view.parts):
            if part.kind == "call":
                pairs.append(Pair(Place(drafted, index, part), is_in_doubt=part.is_open))
                _note_call(latest, pairs[-1], opens_step=len(pairs) == of_this_step + 1)
            elif part.kind == "opaque":
                named.update(filter(None, (part.call_id, *part.links)))
                is_unclear = is_unclear or part.is_unclear
                # Inside a reply, an unknown block is more of that reply. A reference may be to anything.
                if part.nature == "reference" or (part.is_unclear and view.role != "assistant"):
                    for pair in pairs[of_this_step:]:
                        pair.is_in_doubt = True
            elif part.kind == "result":
                place = Place(drafted, index, part)
                if candidates := _calls_for(latest, part):
                    spare += _answer(candidates, place)
                elif not is_unclear and part.call_id not in named:
                    spare.append((place, rules.ORPHAN_RESULT))
    for pair in pairs if named else ():
        pair.is_in_doubt = pair.is_in_doubt or pair.call.part.call_id in named
    return pairs, spare


def _note_call(latest: dict[str, list[Pair]], new: Pair, *, opens_step: bool) -> None:
    drafted = new.call.drafted
    earlier = latest.get(new.call.part.call_id, [])
    same_reply = [pair for pair in earlier if pair.call.drafted is drafted]
    unanswered = [pair for pair in earlier if pair.call.drafted is not drafted and pair.result is None]
    latest[new.call.part.call_id] = [*same_reply, new, *unanswered]
    if opens_step:
        latest[_OF_THIS_STEP] = []
    latest[_OF_THIS_STEP].append(new)


def _calls_for(latest: dict[str, list[Pair]], result: Part) -> list[Pair]:
    """In Gemini's format, a call or a result may have no id. Its name then stands in for one."""
    if not result.name:
        return latest.get(result.call_id, [])
    by_name = [pair for pair in latest.get(_OF_THIS_STEP, []) if pair.call.part.name == result.name]
    if result.call_id == result.name:
        return by_name
    return latest.get(result.call_id) or [pair for pair in by_name if pair.call.part.call_id == result.name]


def _answer(candidates: list[Pair], place: Place) -> list[tuple[Place, rules.Rule]]:
    """Gives the result to its call. Returns the result that is one too many, if there is one."""
    pair = next((pair for pair in candidates if pair.result is None), candidates[0])
    earlier, was_running = pair.result, pair.is_running
    if earlier and not was_running and earlier.part.text != rules.INTERRUPTED:
        return [] if pair.call.part.is_open else [(place, rules.DUPLICATE_RESULT)]
    pair.is_running = place.part.is_open
    if was_running:
        return []
    pair.result = place
    return [(earlier, rules.DUPLICATE_RESULT)] if earlier else []  # the real result has come after all


def repeated_calls(draft: Editable, *, in_one_message: bool) -> list[Place]:
    """Copies of an earlier call, id included, that have no result of their own."""
    twins: dict[object, list[Pair]] = {}
    for pair in pair_up(draft)[0]:
        call = pair.call.part
        if call.call_id:
            twins.setdefault((call.call_id, call.name, call.text, in_one_message and pair.call.drafted), []).append(
                pair
            )
    answered = {key: len([pair for pair in pairs if pair.result]) for key, pairs in twins.items() if len(pairs) > 1}
    return [pair.call for key, count in answered.items() for pair in twins[key][max(1, count) :]]


def rename_calls(
    repairs: Repairs,
    valid: re.Pattern[str],
    with_id: Callable[[Place, str], JsonObject],
    path_of: Callable[[Place], str],
) -> None:
    """Mends ids that are not `valid`, or that one reply uses twice. `with_id` gives a message with a new one."""
    seen: set[tuple[int, str]] = set()
    sides = groupby(repairs.draft.sent(), lambda drafted: drafted.entry.view.role == "assistant")
    turns = {drafted: number for number, (_, turn) in enumerate(sides) for drafted in turn}
    for pair in pair_up(repairs.draft)[0]:
        old, caller = pair.call.part.call_id, pair.call.drafted
        is_valid = valid.fullmatch(old)
        if not is_valid or (turns[caller], old) in seen:
            rule = rules.DUPLICATE_CALL_ID if is_valid else rules.INVALID_CALL_ID
            repairs.flag(rule, caller, path_of(pair.call))
            # The same in every request that holds this call, so that the provider's cache stays warm.
            new = f"call_{hashlib.sha256(ascii((old, caller.index, pair.call.index)).encode()).hexdigest()[:24]}"
            for place in filter(None, (pair.call, pair.result)):
                repairs.replace(rule, place.drafted, with_id(place, new))
        seen.add((turns[caller], old))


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

    def is_among_results(drafted: DraftMessage, caller: DraftMessage) -> bool:
        if drafted in callers:
            return not adjacent or callers[drafted] is caller
        return drafted.entry.view.role == "tool"  # of a call that is opaque

    # For each caller: its last result that is in place, and where that was.
    ends: dict[DraftMessage, tuple[DraftMessage, int]] = {}
    for pair in pairs:
        caller = pair.call.drafted
        if caller not in ends:
            end = positions[caller]
            while not adjacent and end + 1 < len(sent) and sent[end + 1].entry.view.role == "assistant":
                end += 1
            while end + 1 < len(sent) and is_among_results(sent[end + 1], caller):
                end += 1
            ends[caller] = sent[end], end
        last, end = ends[caller]
        if pair.lacks_result:
            repairs.flag(rules.MISSING_RESULT, caller, path_of(pair.call))
            if answer := interrupted(pair.call):
                ends[caller] = draft.insert(last, answer, "repair", rules.MISSING_RESULT.id), end
            else:
                draft.drop(caller, "repair", rules.MISSING_RESULT.id)
        elif adjacent and pair.result and positions[pair.result.drafted] > end:
            repairs.flag(rules.MISPLACED_RESULT, pair.result.drafted)
            draft.move(pair.result.drafted, last, rules.MISPLACED_RESULT.id)
            ends[caller] = pair.result.drafted, end
