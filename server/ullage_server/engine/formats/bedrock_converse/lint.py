"""The rules of Bedrock Converse."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.anthropic.lint import flag_prefill
from ullage_server.engine.formats.cache_marks import repair_cache_marks
from ullage_server.engine.formats.pairing import Place, rename_calls
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.result_blocks import repair_result_blocks
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.formats.vendors import CLAUDE_MODEL
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.loose_json import as_list, as_object, as_text
from ullage_server.engine.messages.view import Part

MISSING_TOOL_CONFIG = Rule(
    "missing-tool-config",
    "The messages hold tool calls, but `toolConfig` has no tools.",
    "Define each tool that was called, as one that is no longer available.",
)
REPLY_FIRST = Rule("reply-first", "The messages open with a reply.", "Add a short user message before it.")
EMPTY_ERROR = Rule("empty-error", "A tool result with the status `error` has no content.", "Say that the call failed.")
LONE_DOCUMENT = Rule("lone-document", "A message has a document but no text.", "Add a short text.")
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
    REPLY_FIRST,
    MISSING_TOOL_CONFIG,
    EMPTY_ERROR,
    LONE_DOCUMENT,
)

_CALL_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
# The families whose results may have a `status`.
_TAKES_STATUS = re.compile(r"claude|nova")
_NEEDS_A_USER_FIRST = re.compile(r"nova|llama|mistral|claude-[23]")


def repair(repairs: Repairs) -> None:
    fields = repairs.draft.frame.fields
    for drafted in repairs.draft.sent():
        if all(map(_is_blank, repairs.blocks(drafted))):
            repairs.flag_and_drop(rules.EMPTY_TURN, drafted)
    # White space beside other content was accepted in a recording.
    repairs.remove_blocks(rules.EMPTY_TEXT, lambda block: block.get("text") == "")
    _fill_in(repairs)
    rename_calls(repairs, _CALL_ID, partial(_with_id, repairs), lambda call: f".content[{call.index}]")
    interrupted = partial(_interrupted, has_status=bool(_TAKES_STATUS.search(repairs.model)))
    repair_result_blocks(
        repairs, interrupted, user_message, in_one_message=True, before_text=repairs.is_for(CLAUDE_MODEL)
    )
    for first in repairs.draft.sent()[:1] if repairs.has_start and _NEEDS_A_USER_FIRST.search(repairs.model) else ():
        if first.entry.view.role == "assistant":
            repairs.flag(REPLY_FIRST, first)
            repairs.draft.insert(None, user_message([{"text": marks.OPENING_NOTE}]), "repair", REPLY_FIRST.id)
    tools = as_object(fields.get("toolConfig")).get("tools")
    repair_cache_marks(repairs, "cachePoint", tools, ".toolConfig")
    if repairs.knows_frame and not tools and "promptVariables" not in fields:
        _define_called_tools(repairs)
    if "claude" in repairs.model:
        flag_prefill(repairs, as_object(fields.get("additionalModelRequestFields")))


def user_message(blocks: list[JsonObject]) -> JsonObject:
    return {"role": "user", "content": blocks}


def tool_spec(name: str, description: str, schema: JsonObject) -> JsonObject:
    described = {"description": description} if description else {}
    return {"toolSpec": {"name": name, **described, "inputSchema": {"json": schema}}}


def result_block(result: Part, *, has_status: bool) -> JsonObject:
    status = {"status": "error"} if result.is_error and has_status else {}
    return {"toolResult": {"toolUseId": result.call_id, "content": [{"text": result.text}], **status}}


def _interrupted(call: Place, *, has_status: bool) -> JsonObject:
    result = Part("result", rules.INTERRUPTED, call_id=call.part.call_id, is_error=True)
    return result_block(result, has_status=has_status)


def _is_blank(block: Any) -> bool:
    return "text" in as_object(block) and not as_text(block["text"]).strip()


def _with_id(repairs: Repairs, place: Place, call_id: str) -> JsonObject:
    blocks, key = list(repairs.blocks(place.drafted)), "toolUse" if place.part.kind == "call" else "toolResult"
    blocks[place.index] = {key: {**as_object(blocks[place.index][key]), "toolUseId": call_id}}
    return {**place.drafted.entry.message, "content": blocks}


def _fill_in(repairs: Repairs) -> None:
    for drafted in repairs.draft.sent():
        blocks = list(map(as_object, repairs.blocks(drafted)))
        for index, block in enumerate(blocks):
            result = as_object(block.get("toolResult"))
            if result.get("status") == "error" and all(map(_is_blank, as_list(result.get("content")))):
                repairs.flag(EMPTY_ERROR, drafted, block)
                filled = {"toolResult": {**result, "content": [{"text": "The call failed."}]}}
                repairs.change_block(EMPTY_ERROR, drafted, index, filled)
        keys = {key for block in blocks for key in block}
        if "document" in keys and keys.isdisjoint(("text", "guardContent", "toolResult")):
            repairs.flag(LONE_DOCUMENT, drafted)
            repairs.set_blocks(LONE_DOCUMENT, drafted, [{"text": "(Attached.)"}, *repairs.blocks(drafted)])


def _define_called_tools(repairs: Repairs) -> None:
    draft = repairs.draft
    names = dict.fromkeys(call.name for drafted in draft.sent() for call in drafted.entry.view.of_kind("call"))
    if names:
        repairs.flag(MISSING_TOOL_CONFIG, None, ".toolConfig")
        tools = [tool_spec(name, "No longer available. Do not call it.", {"type": "object"}) for name in names]
        fields = {**draft.frame.fields, "toolConfig": {"tools": tools}}
        draft.reframe(replace(draft.frame, fields=fields), "repair", MISSING_TOOL_CONFIG.id)
