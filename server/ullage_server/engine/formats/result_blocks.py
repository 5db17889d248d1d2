"""Pairing, for the formats in which results are blocks of the user message that follows their calls."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.pairing import Pair, Place, pair_up
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.messages.drafted import DraftMessage


def repair_result_blocks(
    repairs: Repairs,
    interrupted: Callable[[Place], JsonObject],
    user_message: Callable[[list[JsonObject]], JsonObject],
    *,
    in_one_message: bool,
    before_text: bool,
    calls_are_stored: bool = False,
) -> None:
    """`interrupted` makes the result for a call that has none. The first two flags say where results must stand."""
    draft = repairs.draft
    pairs, spare = pair_up(draft)
    # These leave only at the end. Until then, a message that holds nothing else still ends the reply before it.
    leaving = [(place, rule) for place, rule in spare if not (calls_are_stored and rule is rules.ORPHAN_RESULT)]
    for place, rule in leaving:
        repairs.flag(rule, place.drafted, block_at(repairs, place))
    by_caller: dict[DraftMessage, list[Pair]] = {}
    for pair in pairs:
        by_caller.setdefault(pair.call.drafted, []).append(pair)
    turns = [list(turn) for _, turn in groupby((each for each in draft.sent() if not _is_silent(each)), _side)]
    arrivals: list[tuple[list[DraftMessage], JsonObject, Rule]] = []
    for turn, following in zip(turns, [*turns[1:], []], strict=False):
        own = [pair for drafted in turn for pair in by_caller.get(drafted, [])]
        in_place = _results_in_place(following[:1] if in_one_message else following, before_text) if own else set()
        for pair in own:
            if pair.lacks_result:
                repairs.flag(rules.MISSING_RESULT, pair.call.drafted, block_at(repairs, pair.call))
                arrivals.append((turn, interrupted(pair.call), rules.MISSING_RESULT))
            elif pair.result and (pair.result.drafted, pair.result.index) not in in_place:
                repairs.flag(rules.MISPLACED_RESULT, pair.result.drafted, block_at(repairs, pair.result))
                leaving.append((pair.result, rules.MISPLACED_RESULT))
                arrivals.append((turn, block_at(repairs, pair.result), rules.MISPLACED_RESULT))
    take_out(repairs, leaving)
    for turn, block, rule in arrivals:
        last = next(drafted for drafted in reversed(turn) if not drafted.is_gone)
        _add_result(repairs, last, block, rule, user_message)


def block_at(repairs: Repairs, place: Place) -> Any:
    return repairs.blocks(place.drafted)[place.index]


def take_out(repairs: Repairs, places: list[tuple[Place, Rule]]) -> None:
    by_message: dict[DraftMessage, dict[int, Rule]] = {}
    for place, rule in places:
        by_message.setdefault(place.drafted, {})[place.index] = rule
    for drafted, gone in by_message.items():
        parts = drafted.entry.view.parts
        kept = {n: block for n, block in enumerate(repairs.blocks(drafted)) if n not in gone}
        has_content = any(parts[n].kind != "mark" for n in kept)
        repairs.set_blocks(next(iter(gone.values())), drafted, list(kept.values()) if has_content else [])


def _side(drafted: DraftMessage) -> str:
    return "user" if drafted.entry.view.is_users_side else drafted.entry.view.role


def _is_silent(drafted: DraftMessage) -> bool:
    """A system message that only sets options may stand anywhere."""
    return drafted.entry.view.role == "system" and not any(part.text for part in drafted.entry.view.parts)


def _results_in_place(turn: list[DraftMessage], before_text: bool) -> set[tuple[DraftMessage, int]]:
    found: set[tuple[DraftMessage, int]] = set()
    for drafted in turn:
        for index, part in enumerate(drafted.entry.view.parts if drafted.entry.view.is_users_side else ()):
            if part.kind == "result":
                found.add((drafted, index))
            elif before_text and part.kind != "mark" and not part.is_unclear:
                return found
    return found


def _add_result(
    repairs: Repairs,
    caller: DraftMessage,
    block: JsonObject,
    rule: Rule,
    user_message: Callable[[list[JsonObject]], JsonObject],
) -> None:
    """Beside the turn's other results if it has any, so that what the user wrote stays as it is."""
    sent = repairs.draft.sent()
    following = next(iter(sent[sent.index(caller) + 1 :]), None)
    parts = following.entry.view.parts if following and following.entry.view.is_users_side else []
    results = [n for n, part in enumerate(parts) if part.kind == "result"]
    if following and results:
        present = repairs.blocks(following)
        repairs.set_blocks(rule, following, [*present[: results[-1] + 1], block, *present[results[-1] + 1 :]])
    else:
        repairs.draft.insert(caller, user_message([block]), "repair", rule.id)
