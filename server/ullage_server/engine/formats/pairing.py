"""Which result answers which call."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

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
    """A call, and what answers it."""

    call: Place
    result: Place | None = None  # the first, if there are several
    later_results: list[Place] = field(default_factory=list)  # of a call that was running
    is_running: bool = False  # its latest result says that another will follow
    is_in_doubt: bool = False  # it has no result, but needs none yet, or something opaque may be its result

    @property
    def lacks_result(self) -> bool:
        return self.result is None and not self.is_in_doubt


def pair_up(draft: Editable) -> tuple[list[Pair], list[tuple[Place, rules.Rule]]]:
    """The pairs, and the results that are surely left over. An id that is used again means its latest calls."""
    matcher = _Matcher()
    for drafted in draft.sent():
        matcher.read(drafted)
    for pair in matcher.pairs:
        if pair.call.part.call_id in matcher.opaque_ids:
            pair.is_in_doubt = True
    return matcher.pairs, matcher.spare


class _Matcher:
    """Reads messages in order, and gives each result to its call."""

    def __init__(self) -> None:
        self.pairs: list[Pair] = []
        self.spare: list[tuple[Place, rules.Rule]] = []
        self.opaque_ids: set[str] = set()  # an opaque part that names an id may be its call or its result
        self._by_id: dict[str, list[Pair]] = {}  # the calls that a result may answer, the likeliest first
        self._step: list[Pair] = []  # the calls of the latest reply
        self._last_calls: list[Pair] = []  # the calls of the latest reply that made any
        self._is_in_reply = False
        self._step_is_unclear = False  # it holds something that may be a call
        self._has_reference = False  # which may be to a call whose result comes much later

    def read(self, drafted: DraftMessage) -> None:
        view = drafted.entry.view
        if view.role == "assistant" and not self._is_in_reply:
            self._step, self._step_is_unclear = [], False
        self._is_in_reply = view.role == "assistant" or (self._is_in_reply and view.is_unknown)
        for index, part in enumerate(view.parts):
            if part.kind == "call":
                self._read_call(Place(drafted, index, part))
            elif part.kind == "result":
                self._read_result(Place(drafted, index, part))
            elif part.kind == "opaque":
                self._read_opaque(part, is_models=view.role == "assistant")

    def _read_call(self, call: Place) -> None:
        new = Pair(call, is_in_doubt=call.part.is_open)
        earlier = self._by_id.get(call.part.call_id, [])
        same_reply = [pair for pair in earlier if pair in self._step]
        unanswered = [pair for pair in earlier if pair not in same_reply and pair.result is None]
        self._by_id[call.part.call_id] = [*same_reply, new, *unanswered]
        self.pairs.append(new)
        self._step.append(new)
        self._last_calls = self._step

    def _read_opaque(self, part: Part, *, is_models: bool) -> None:
        self.opaque_ids.update(filter(None, (part.call_id, *part.links)))
        self._step_is_unclear |= part.is_unclear
        self._has_reference |= part.nature == "reference"
        # Inside a reply, an unknown block is more of that reply. A reference may be to anything.
        may_be_a_result = part.nature == "reference" or (part.is_unclear and not is_models)
        if may_be_a_result:
            for pair in self._step:
                pair.is_in_doubt = True

    def _read_result(self, result: Place) -> None:
        calls = self._calls_for(result.part)
        if calls:
            unanswered = (pair for pair in calls if pair.result is None)
            self._answer(next(unanswered, calls[0]), result)
        elif not (self._step_is_unclear or self._has_reference or result.part.call_id in self.opaque_ids):
            self.spare.append((result, rules.ORPHAN_RESULT))

    def _calls_for(self, result: Part) -> list[Pair]:
        """In Gemini's format, a call or a result may have no id. Its name then stands in for one."""
        by_id = self._by_id.get(result.call_id, [])
        if not result.name:
            return by_id
        by_name = [pair for pair in self._last_calls if pair.call.part.name == result.name]
        if result.call_id == result.name:
            return by_name
        return by_id or [pair for pair in by_name if pair.call.part.call_id == result.name]

    def _answer(self, pair: Pair, result: Place) -> None:
        if pair.result is None:
            pair.result = result
        elif pair.is_running or (pair.call.part.is_open and pair.result.part.text != rules.INTERRUPTED):
            pair.later_results.append(result)
        elif pair.result.part.text == rules.INTERRUPTED:  # the real result has come after all
            self.spare.append((pair.result, rules.DUPLICATE_RESULT))
            pair.result = result
        else:
            self.spare.append((result, rules.DUPLICATE_RESULT))
            return
        pair.is_running = result.part.is_open


def repeated_calls(draft: Editable, *, in_one_message: bool) -> list[Place]:
    """Copies of an earlier call, id included, that have no result of their own."""
    alike: dict[object, list[Pair]] = {}
    for pair in pair_up(draft)[0]:
        call, scope = pair.call.part, pair.call.drafted if in_one_message else None
        if call.call_id:
            alike.setdefault((call.call_id, call.name, call.text, scope), []).append(pair)
    copies: list[Place] = []
    for pairs in alike.values():
        answered = len([pair for pair in pairs if pair.result])
        copies += [pair.call for pair in pairs[max(1, answered) :]]
    return copies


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
            for place in filter(None, (pair.call, pair.result, *pair.later_results)):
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
