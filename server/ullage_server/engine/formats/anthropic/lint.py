"""The rules of Anthropic Messages. The provider merges consecutive messages of one role into a turn."""

import re
from dataclasses import replace
from itertools import dropwhile, groupby
from typing import Any

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.cache_marks import repair_cache_marks
from ullage_server.engine.formats.content import extend_text, with_blocks_replaced
from ullage_server.engine.formats.pairing import Place, rename_calls
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.result_blocks import block_at, repair_result_blocks, take_out
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.formats.vendors import CLAUDE_MODEL, version_of
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.loose_json import as_list, as_object, as_objects, as_text
from ullage_server.engine.messages.view import Part, View

UNSIGNED_THINKING = Rule(
    "unsigned-thinking", "A thinking block has no signature.", "Remove it, and all thinking after it."
)
COMPACTION_FIRST = Rule(
    "compaction-first",
    "A signed compaction block is not the first block. The provider may refuse that.",
    "Leave out what comes before it.",
    "warning",
)
SYSTEM_POSITION = Rule(
    "system-position",
    "A system message is first, or is followed by a user message.",
    "Move the first into `system`. Move any other to just before the next reply.",
)
UNPAIRED_SERVER_TOOL = Rule(
    "unpaired-server-tool", "A call to a tool that the provider runs has no result, or a result no call.", "Remove it."
)
UNKNOWN_TOOL = Rule(
    "unknown-tool-reference", "A `tool_reference` names a tool that is not in `tools`.", "Put a notice in its place."
)
TRAILING_SPACE = Rule("trailing-space", "A prefilled reply ends with white space.", "Remove the white space.")
RULES = (
    *rules.PAIRING,
    rules.MISPLACED_RESULT,
    rules.DUPLICATE_CALL_ID,
    rules.INVALID_CALL_ID,
    rules.EMPTY_TEXT,
    rules.EMPTY_TURN,
    rules.CACHE_BREAKPOINTS,
    rules.CACHE_ORDER,
    rules.PREFILL,
    TRAILING_SPACE,
    UNSIGNED_THINKING,
    COMPACTION_FIRST,
    SYSTEM_POSITION,
    UNPAIRED_SERVER_TOOL,
    UNKNOWN_TOOL,
)

_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")


def repair(repairs: Repairs) -> None:
    fields, is_claude = repairs.draft.frame.fields, repairs.is_for(CLAUDE_MODEL)
    is_continued = continues_a_thread(repairs.draft.frame)
    _remove_empties(repairs)
    if is_claude:
        _flag_signed_compaction(repairs)
        repairs.remove_blocks(UNSIGNED_THINKING, lambda b: b.get("type") == "thinking" and not b.get("signature"))
        rename_calls(repairs, _CALL_ID, lambda *new: _with_id(repairs, *new), lambda call: f".content[{call.index}]")
    repair_result_blocks(
        repairs, _interrupted, _user, in_one_message=False, before_text=True, calls_are_stored=is_continued
    )
    if is_claude and not is_continued:
        _pair_server_tools(repairs)
        _place_system_messages(repairs)
        _check_tool_references(repairs)
    if is_claude:
        automatic = 1 if fields.get("cache_control") else 0
        repair_cache_marks(repairs, "cache_control", fields.get("tools"), ".tools", automatic=automatic)
        flag_prefill(repairs, fields)
        _trim_prefill(repairs)


def continues_a_thread(frame: Frame) -> bool:
    return as_object(frame.fields.get("thread")).get("type") == "continue"


def has_words(view: View) -> bool:
    """Of a system message. One that only sets options may stand anywhere."""
    return view.role == "system" and any(part.text for part in view.parts)


def result_block(result: Part) -> JsonObject:
    return {"type": "tool_result", "tool_use_id": result.call_id, "content": result.text, "is_error": result.is_error}


def flag_prefill(repairs: Repairs, fields: JsonObject) -> None:
    thinks = as_object(fields.get("thinking")).get("type") in ("enabled", "adaptive")
    is_refused = thinks or (version_of(repairs.model) or (0, 0)) >= (4, 6)
    for last in repairs.draft.sent()[-1:] if is_refused and repairs.knows_frame else ():
        view = last.entry.view
        # A turn that the provider paused ends with its own blocks, and is sent back as it is.
        if view.role == "assistant" and not view.of_kind("opaque"):
            repairs.flag(rules.PREFILL, last)


def _trim_prefill(repairs: Repairs) -> None:
    sent = repairs.draft.sent()
    if not repairs.knows_frame or not sent or sent[-1].entry.view.role != "assistant":
        return
    last, blocks = sent[-1], repairs.blocks(sent[-1])
    # A reply with thinking or with the provider's own blocks is the model's, and goes back as it is.
    is_prefill = all(part.kind == "text" for part in last.entry.view.parts)
    text = as_text(as_object(blocks[-1]).get("text")) if blocks else ""
    if is_prefill and text != text.rstrip():
        repairs.flag(TRAILING_SPACE, last)
        repairs.change_block(TRAILING_SPACE, last, len(blocks) - 1, {**blocks[-1], "text": text.rstrip()})


def _user(blocks: list[JsonObject]) -> JsonObject:
    return {"role": "user", "content": blocks}


def _interrupted(call: Place) -> JsonObject:
    return result_block(Part("result", rules.INTERRUPTED, call_id=call.part.call_id, is_error=True))


def _with_id(repairs: Repairs, place: Place, call_id: str) -> JsonObject:
    blocks = list(repairs.blocks(place.drafted))
    blocks[place.index] = {**blocks[place.index], "id" if place.part.kind == "call" else "tool_use_id": call_id}
    return {**place.drafted.entry.message, "content": blocks}


def _flag_signed_compaction(repairs: Repairs) -> None:
    for position, drafted in enumerate(repairs.draft.sent()):
        for index, block in enumerate(repairs.blocks(drafted) if drafted.entry.view.supersedes_history else ()):
            if as_object(block).get("type") == "compaction" and block.get("signature") and (position or index):
                repairs.flag(COMPACTION_FIRST, drafted, block)


def _is_empty_text(block: Any) -> bool:
    return as_object(block).get("type") == "text" and not as_text(block.get("text")).strip()


def _remove_empties(repairs: Repairs) -> None:
    draft, rule = repairs.draft, rules.EMPTY_TEXT
    system = as_list(draft.frame.system)
    if empty := [index for index, block in enumerate(system) if _is_empty_text(block)]:
        repairs.flag(rule, None, f".system[{empty[0]}]")
        kept = [block for block in system if not _is_empty_text(block)]
        draft.reframe(replace(draft.frame, system=kept or None), "repair", rule.id)
    for drafted in draft.sent():
        content = drafted.entry.message.get("content")
        is_empty = not content or (isinstance(content, str) and content.isspace())
        if is_empty and not drafted.entry.view.of_kind("opaque"):
            repairs.flag_and_drop(rules.EMPTY_TURN, drafted)
            continue
        for index, block in enumerate(as_list(content)):
            inner = as_list(block.get("content")) if as_object(block).get("type") == "tool_result" else []
            if any(map(_is_empty_text, inner)):
                repairs.flag(rule, drafted, f".content[{index}].content")
                kept = [each for each in inner if not _is_empty_text(each)]
                repairs.change_block(rule, drafted, index, {**block, "content": kept})
    repairs.remove_blocks(rule, _is_empty_text)


def _pair_server_tools(repairs: Repairs) -> None:
    """A call may wait while the client answers others of its reply. Once the user speaks, it is too late."""
    waiting: dict[str, Place] = {}
    known: set[str] = set()
    unpaired: list[Place] = []
    overdue: set[str] = set()
    for drafted in repairs.draft.sent():
        view = drafted.entry.view
        if waiting and view.is_users_side and not view.of_kind("result") and not view.is_unknown:
            overdue.update(waiting)
        for index, part in enumerate(view.parts):
            known.update(part.links if part.is_unclear else (), [part.call_id])
            if part.nature == "providerCall":
                waiting[part.call_id] = Place(drafted, index, part)
            elif part.nature == "providerResult" and known.isdisjoint(part.links):
                unpaired.append(Place(drafted, index, part))
            for link in part.links if part.nature in ("providerResult", "unknown") else ():
                waiting.pop(link, None)
    unpaired += [place for call_id, place in waiting.items() if call_id in overdue]
    unpaired = [place for place in unpaired if not any(part.is_unclear for part in place.drafted.entry.view.parts)]
    for place in unpaired:
        repairs.flag(UNPAIRED_SERVER_TOOL, place.drafted, block_at(repairs, place))
    take_out(repairs, [(place, UNPAIRED_SERVER_TOOL) for place in unpaired])


def _place_system_messages(repairs: Repairs) -> None:
    draft, rule = repairs.draft, SYSTEM_POSITION
    spoken = [each for each in draft.sent() if each.entry.view.role != "system" or has_words(each.entry.view)]
    while repairs.knows_frame and spoken and spoken[0].entry.view.role == "system":
        first = spoken.pop(0)
        repairs.flag(rule, first)
        if first.entry.view.of_kind("opaque"):
            draft.insert(None, {"role": "user", "content": marks.OPENING_NOTE}, "repair", rule.id)
            spoken.insert(0, first)
            break
        draft.reframe(
            replace(draft.frame, system=extend_text(draft.frame.system, first.entry.view.text)), "repair", rule.id
        )
        draft.drop(first, "repair", rule.id)
    # A bare list has nowhere else for its system prompt, so one that opens it stays.
    later = list(dropwhile(lambda each: each.entry.view.role == "system", spoken))
    for _, run in groupby(later, lambda each: each.entry.view.role == "assistant"):
        turn = list(run)
        last = max((n for n, each in enumerate(turn) if each.entry.view.is_users_side), default=0)
        for drafted in reversed([each for each in turn[:last] if each.entry.view.role == "system"]):
            repairs.flag(rule, drafted)
            draft.move(drafted, turn[last], rule.id)


def _check_tool_references(repairs: Repairs) -> None:
    tools, sent = as_objects(repairs.draft.frame.fields.get("tools")), repairs.draft.sent()
    # Tools that come from an MCP server, or from a message, are not listed by name.
    if not repairs.knows_frame or not tools or any("name" not in tool for tool in tools):
        return
    names = {as_text(tool["name"]) for tool in tools}
    results = [(each, n) for each in sent for n, part in enumerate(each.entry.view.parts) if part.loaded_tools]
    defined = "".join(part.text for each in sent for part in each.entry.view.parts if part.nature == "setting")
    for drafted, index in results:
        block = as_object(repairs.blocks(drafted)[index])
        is_servers = isinstance(block.get("content"), dict)
        listed = as_objects(block["content"].get("tool_references") if is_servers else block.get("content"))
        references = [each for each in listed if each.get("type") == "tool_reference"]
        unknown = [
            each for each in references if (name := as_text(each.get("tool_name"))) not in names and name not in defined
        ]
        if unknown:
            repairs.flag(UNKNOWN_TOOL, drafted, f".content[{index}].content")
            # A list of references can hold nothing else, so the notice is only for a list that would be left empty.
            notice = {"type": "text", "text": marks.cut("a reference to a tool that is not available", None)}
            replacements: dict[int, JsonObject | None] = {id(each): None for each in unknown}
            if not is_servers and len(unknown) == len(listed):
                replacements[id(unknown[0])] = notice
            repairs.change_block(UNKNOWN_TOOL, drafted, index, with_blocks_replaced(block, replacements))
