"""OpenAI Responses.

The provider remembers what each item id stands for. The made-up agent spells that out instead: `it_7_…` came with the
reasoning item `rs_7`, and an id that ends in `_c9` is that of the call `c9`.
"""

import re

from tests.stand_ins.bodies import is_reply, objects
from tests.stand_ins.rules.common import check_bytes

CLIENT_CALLS = {"function_call", "custom_tool_call", "computer_call", "shell_call", "apply_patch_call"}
OUTPUTS = {f"{kind}_output" for kind in CLIENT_CALLS} | {"tool_search_output"}


def check_responses(request, model=None, recorded=False):
    check_bytes(request)
    items = request.get("input", [])
    if isinstance(items, str):
        return
    holds_history = request.get("previous_response_id") or request.get("conversation")
    assert items or holds_history, "no messages"
    assert sum(each.get("type") == "input_image" for each in objects(items)) <= 1500, "too many images"
    check_calls(items, holds_history)
    ids = [item["id"] for item in items if item.get("id")]
    assert len(set(ids)) == len(ids), "repeated item id"
    # DeepSeek takes reasoning as plain text, and ties it to nothing.
    if "deepseek" not in (model or request.get("model", "")):
        check_reasoning(items, ids)


def is_reference(item):
    return item.get("type") == "item_reference" or set(item) == {"id"}


def check_calls(items, holds_history):
    waiting, answered, may_run_on, unknown_references = [], set(), set(), 0
    for item in items:
        kind, call_id = item.get("type"), item.get("call_id")
        if item.get("execution") == "server":
            continue
        if is_reference(item):
            if made_up := re.fullmatch(r"\w\w_\d+_(c\d+)", item["id"]):
                waiting.append(made_up[1])
            else:
                unknown_references += 1
        elif kind in CLIENT_CALLS or kind == "tool_search_call":
            assert call_id not in waiting, "repeated id"
            assert len(call_id) <= 64, "id too long"
            waiting.append(call_id)
            if item.get("async"):
                may_run_on.add(call_id)
        elif kind in OUTPUTS:
            if call_id in waiting:
                waiting.remove(call_id)
            else:
                assert call_id not in answered and (holds_history or unknown_references), "result without its call"
            answered.add(call_id)
    assert set(waiting) <= may_run_on, "call without its result"


def check_reasoning(items, ids):
    for item, following in zip(items, [*items[1:], {}], strict=False):
        own, next_id = item.get("id") or "", following.get("id") or ""
        if item.get("type") == "reasoning" and own:
            assert next_id and (is_reply(following) or is_reference(following)), "reasoning without its item"
            if made_up := re.fullmatch(r"rs_(\d{1,9})", own):
                assert next_id.startswith(f"it_{made_up[1]}_"), "reasoning without its item"
        elif made_up := re.match(r"it_(\d+)_", own):
            assert f"rs_{made_up[1]}" in ids, "item without its reasoning"
