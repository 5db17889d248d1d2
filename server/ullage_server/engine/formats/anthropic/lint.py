"""The rules of Anthropic Messages. The provider merges consecutive messages of one role into a turn."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import count, groupby
from typing import Any

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.pairing import Pair, Place, pair_up
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.loose_json import as_list, as_object, as_objects, as_text
from ullage_server.engine.messages.view import Part

DUPLICATE_CALL_ID = Rule(
    "duplicate-call-id", "Two tool calls have one id.", "Give the later call and its result a new id."
)
INVALID_CALL_ID = Rule(
    "invalid-call-id",
    "A tool call's id is not only letters, digits, _ and -.",
    "Give the call and its result a new id.",
)
EMPTY_TEXT = Rule("empty-text", "A text block is empty or only white space.", "Remove the block.")
CACHE_BREAKPOINTS = Rule(
    "cache-breakpoints", "There are more than 4 cache breakpoints.", "Remove the oldest in the messages."
)
UNSIGNED_THINKING = Rule(
    "unsigned-thinking", "A thinking block has no signature.", "Remove it, and all thinking after it."
)
COMPACTION_FIRST = Rule(
    "compaction-first",
    "A compaction block is not the first block, or not the only one.",
    "Start at the last one. Of what came before, keep only the task, system and pinned messages.",
)
RULES = (
    *rules.PAIRING,
    rules.MISPLACED_RESULT,
    DUPLICATE_CALL_ID,
    INVALID_CALL_ID,
    EMPTY_TEXT,
    rules.EMPTY_TURN,
    CACHE_BREAKPOINTS,
    UNSIGNED_THINKING,
    COMPACTION_FIRST,
)

_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_MAX_BREAKPOINTS = 4


def repair(repairs: Repairs) -> None:
    _start_at_compaction(repairs)
    _remove_blocks(
        repairs, UNSIGNED_THINKING, lambda block: block.get("type") == "thinking" and not block.get("signature")
    )
    _remove_empties(repairs)
    _rename_calls(repairs)
    _pair_results(repairs)
    _limit_breakpoints(repairs)


def _blocks(drafted: DraftMessage) -> list[Any]:
    content = drafted.entry.message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else as_list(content)


def _change_block(repairs: Repairs, rule: Rule, drafted: DraftMessage, index: int, **fields: Any) -> None:
    blocks = [{**block, **fields} if n == index else block for n, block in enumerate(_blocks(drafted))]
    repairs.set_blocks(rule, drafted, blocks)


def result_block(result: Part) -> JsonObject:
    return {"type": "tool_result", "tool_use_id": result.call_id, "content": result.text, "is_error": result.is_error}


def _block_at(place: Place) -> Any:
    return _blocks(place.drafted)[place.index]


def _start_at_compaction(repairs: Repairs) -> None:
    draft, rule = repairs.draft, COMPACTION_FIRST
    messages = draft.sent()
    # One with no content is a compaction that failed, which the provider passes over.
    found = [
        (position, index)
        for position, drafted in enumerate(messages)
        for index, part in enumerate(drafted.entry.view.parts)
        if part.is_provider_summary and part.text
    ]
    if not found or found == [(0, 0)]:
        return
    position, index = found[-1]
    holder, blocks = messages[position], _blocks(messages[position])
    repairs.flag(rule, holder, blocks[index])
    task = next((drafted for drafted in messages if drafted.entry.view.role == "user"), None)
    for drafted in messages[:position]:
        view = drafted.entry.view
        is_plain = all(part.kind == "text" for part in view.parts)
        if not (is_plain and (drafted is task or drafted.is_pinned or view.role == "system")):
            draft.drop(drafted, "repair", rule.id)
    draft.insert(None, {"role": holder.entry.message["role"], "content": [blocks[index]]}, "repair", rule.id)
    repairs.set_blocks(rule, holder, blocks[index + 1 :])


def _remove_blocks(repairs: Repairs, rule: Rule, is_bad: Callable[[JsonObject], bool]) -> None:
    for drafted in repairs.draft.sent():
        if bad := [block for block in as_objects(drafted.entry.message.get("content")) if is_bad(block)]:
            for block in bad:
                repairs.flag(rule, drafted, block)
            repairs.set_blocks(rule, drafted, [block for block in _blocks(drafted) if not is_bad(as_object(block))])


def _is_empty_text(block: Any) -> bool:
    return as_object(block).get("type") == "text" and not as_text(block.get("text")).strip()


def _remove_empties(repairs: Repairs) -> None:
    draft, rule = repairs.draft, EMPTY_TEXT
    system = as_list(draft.frame.system)
    if empty := [index for index, block in enumerate(system) if _is_empty_text(block)]:
        repairs.flag(rule, None, f".system[{empty[0]}]")
        kept = [block for block in system if not _is_empty_text(block)]
        draft.reframe(replace(draft.frame, system=kept or None), "repair", rule.id)
    for drafted in draft.sent():
        content = drafted.entry.message.get("content")
        if not content or (isinstance(content, str) and content.isspace()):
            repairs.flag_and_drop(rules.EMPTY_TURN, drafted)
            continue
        for index, block in enumerate(as_list(content)):
            inner = as_list(block.get("content")) if as_object(block).get("type") == "tool_result" else []
            if any(map(_is_empty_text, inner)):
                repairs.flag(rule, drafted, f".content[{index}].content")
                kept = [each for each in inner if not _is_empty_text(each)]
                _change_block(repairs, rule, drafted, index, content=kept)
    _remove_blocks(repairs, rule, _is_empty_text)


def _rename_calls(repairs: Repairs) -> None:
    draft = repairs.draft
    pairs, _ = pair_up(draft)
    taken, seen = {pair.call.part.call_id for pair in pairs}, set()
    for pair in pairs:
        old = pair.call.part.call_id
        if old in seen or not _CALL_ID.fullmatch(old):
            rule = DUPLICATE_CALL_ID if old in seen else INVALID_CALL_ID
            repairs.flag(rule, pair.call.drafted, _block_at(pair.call))
            stem = re.sub(r"[^a-zA-Z0-9_-]", "_", old)
            new = next(name for n in count(2) if (name := f"{stem}_{n}") not in taken)
            taken.add(new)
            for place, key in ((pair.call, "id"), (pair.result, "tool_use_id")):
                if place:
                    _change_block(repairs, rule, place.drafted, place.index, **{key: new})
        seen.add(old)


def _pair_results(repairs: Repairs) -> None:
    draft = repairs.draft
    pairs, spare = pair_up(draft)
    if spare:
        for place, rule in spare:
            repairs.flag(rule, place.drafted, _block_at(place))
        _take_out(repairs, spare)
        pairs, _ = pair_up(draft)
    by_caller: dict[DraftMessage, list[Pair]] = {}
    for pair in pairs:
        by_caller.setdefault(pair.call.drafted, []).append(pair)
    turns = [list(turn) for _, turn in groupby(draft.sent(), lambda drafted: drafted.entry.message.get("role"))]
    moved: list[tuple[Place, Rule]] = []
    arrivals: list[tuple[DraftMessage, list[Any], Rule]] = []
    for turn, following in zip(turns, [*turns[1:], []], strict=False):
        own = [pair for drafted in turn for pair in by_caller.get(drafted, [])]
        in_place = _leading_results(following, {pair.call.part.call_id for pair in own})
        for pair in own:
            if pair.result is None:
                repairs.flag(rules.MISSING_RESULT, pair.call.drafted, _block_at(pair.call))
                answer = result_block(Part("result", rules.INTERRUPTED, call_id=pair.call.part.call_id, is_error=True))
                arrivals.append((turn[-1], [answer], rules.MISSING_RESULT))
            elif (pair.result.drafted, pair.result.index) not in in_place:
                repairs.flag(rules.MISPLACED_RESULT, pair.result.drafted, _block_at(pair.result))
                moved.append((pair.result, rules.MISPLACED_RESULT))
                arrivals.append((turn[-1], [_block_at(pair.result)], rules.MISPLACED_RESULT))
    _take_out(repairs, moved)
    for caller, blocks, rule in arrivals:
        _add_results(repairs, caller, blocks, rule)


def _leading_results(turn: list[DraftMessage], call_ids: set[str]) -> set[tuple[DraftMessage, int]]:
    found: set[tuple[DraftMessage, int]] = set()
    for drafted in turn:
        for index, part in enumerate(drafted.entry.view.parts):
            if part.kind != "result" or drafted.entry.message.get("role") != "user":
                return found
            if part.call_id in call_ids:
                found.add((drafted, index))
    return found


def _take_out(repairs: Repairs, places: list[tuple[Place, Rule]]) -> None:
    by_message: dict[DraftMessage, dict[int, Rule]] = {}
    for place, rule in places:
        by_message.setdefault(place.drafted, {})[place.index] = rule
    for drafted, gone in by_message.items():
        repairs.set_blocks(
            next(iter(gone.values())), drafted, [b for n, b in enumerate(_blocks(drafted)) if n not in gone]
        )


def _add_results(repairs: Repairs, caller: DraftMessage, blocks: list[Any], rule: Rule) -> None:
    """Beside the turn's other results if it has any, so that what the user wrote stays as it is."""
    draft = repairs.draft
    sent = draft.sent()
    following = next(iter(sent[sent.index(caller) + 1 :]), None)
    is_users = following is not None and following.entry.message["role"] == "user"
    if following and is_users and (leading := len(following.entry.view.of_kind("result"))):
        present = _blocks(following)
        repairs.set_blocks(rule, following, [*present[:leading], *blocks, *present[leading:]])
    else:
        draft.insert(caller, {"role": "user", "content": blocks}, "repair", rule.id)


def _count_breakpoints(blocks: Any) -> int:
    marked = [block for block in as_objects(blocks) if block.get("cache_control")]
    return len(marked) + sum(_count_breakpoints(block.get("content")) for block in as_objects(blocks))


def _limit_breakpoints(repairs: Repairs) -> None:
    draft, rule = repairs.draft, CACHE_BREAKPOINTS
    frame, messages = draft.frame, draft.sent()
    in_frame = _count_breakpoints([frame.fields, *as_list(frame.fields.get("tools")), *as_list(frame.system)])
    excess = (
        in_frame
        + sum(_count_breakpoints(drafted.entry.message.get("content")) for drafted in messages)
        - _MAX_BREAKPOINTS
    )

    def thinned(blocks: Any) -> Any:
        nonlocal excess
        if not isinstance(blocks, list):
            return blocks
        kept = []
        for block in blocks:
            if excess > 0 and _count_breakpoints([block]):
                block = {**block, "content": thinned(block["content"])} if "content" in block else dict(block)
                if excess > 0 and block.pop("cache_control", None):
                    excess -= 1
            kept.append(block)
        return kept

    for drafted in messages:
        if excess > 0 and _count_breakpoints(drafted.entry.message.get("content")):
            repairs.flag(rule, drafted, next(block for block in _blocks(drafted) if _count_breakpoints([block])))
            repairs.set_blocks(rule, drafted, thinned(_blocks(drafted)))
    if excess > 0:
        repairs.flag(rule, None, ".tools" if _count_breakpoints(frame.fields.get("tools")) else ".system")
        fields = {key: thinned(value) if key == "tools" else value for key, value in frame.fields.items()}
        draft.reframe(replace(frame, fields=fields, system=thinned(frame.system)), "repair", rule.id)
