"""Anthropic Messages."""

import itertools
import re

from tests.stand_ins.bodies import blocks, objects, turns
from tests.stand_ins.rules.common import (
    check_bytes,
    check_cache_marks,
    check_image,
    check_round_thinks,
    check_signatures,
)


def check_anthropic(request, model=None, recorded=False):
    check_bytes(request, megabytes=32)
    # A system message that only sets `output_config` may stand anywhere, so no other rule sees it.
    messages = [m for m in request["messages"] if blocks(m) or not (m["role"] == "system" and m.get("output_config"))]
    assert messages, "no messages"
    assert all(blocks(message) for message in messages), "empty turn"
    merged = turns(messages)
    everything = [block for _, turn in merged for block in turn]
    assert all(block["text"].strip() for block in everything if block["type"] == "text"), "empty text"
    if merged[-1][0] == "assistant":
        assert not everything[-1].get("text", "")[-1:].isspace(), "a prefilled reply ends in white space"
    assert not any(b["type"] == "compaction" and b.get("signature") for b in everything[1:]), "compaction not first"
    holds_history = (request.get("thread") or {}).get("type") == "continue"
    check_system_messages([role for role, _ in merged])
    check_calls(request, merged, holds_history)
    check_server_calls(merged, holds_history)
    check_references(request, everything)
    check_images(everything)
    marked = objects(
        [request.get("tools"), request.get("system"), messages, {"cache_control": request.get("cache_control")}]
    )
    check_cache_marks([each["cache_control"] for each in marked if each.get("cache_control")])
    thinking = request.get("thinking") or {"type": "disabled"}
    if thinking.get("block_binding", {}).get("prefix_mismatch_behavior") != "drop_block":
        check_signatures(request, recorded, model)
        # A real model may choose not to think. The made-up one always does.
        if thinking.get("type") == "enabled" and not (recorded or holds_history):
            check_round_thinks(merged, lambda block: block["type"])


def check_system_messages(roles):
    assert roles[0] != "system", "a system message is first"
    following = [after for role, after in itertools.pairwise(roles) if role == "system"]
    assert all(role == "assistant" for role in following), "a system message is not last or before a reply"


def check_calls(request, merged, holds_history):
    """A call needs a result in the next turn. A `running` result keeps it open for more, in any later turn."""
    can_wait = any(tool.get("type", "").startswith("wait_") for tool in request.get("tools", []))
    waiting, running = [], set()
    for place, (role, turn) in enumerate(merged):
        results = [block for block in turn if block["type"] == "tool_result"]
        assert results == turn[: len(results)], "text before a result"
        assert role == "user" or not results, "a result outside a user turn"
        for result in results:
            call_id, status = result["tool_use_id"], result.get("status")
            assert call_id in waiting or call_id in running or (holds_history and not place), "result without its call"
            assert not (status and "is_error" in result), "both status and is_error"
            assert status != "running" or can_wait, "a running result without the wait tool"
            waiting = [each for each in waiting if each != call_id]
            (running.add if status == "running" else running.discard)(call_id)
        assert not waiting, "call without its result"
        waiting = [block["id"] for block in turn if block["type"] == "tool_use"]
        assert len(set(waiting)) == len(waiting), "repeated id"
        assert all(re.fullmatch("[a-zA-Z0-9_-]+", each) for each in waiting), "bad id"
    assert not waiting, "call without its result"


def check_server_calls(merged, holds_history):
    """The provider answers its own call in the same reply, or in the next if it stopped for the client's results."""
    waiting = {}
    for role, turn in merged:
        if role == "user":
            assert not waiting or all(b["type"] == "tool_result" for b in turn), "server call without its result"
        elif role == "assistant":
            overdue = set(waiting)
            for block in turn:
                if block["type"] in ("server_tool_use", "mcp_tool_use"):
                    waiting[block["id"]] = block["type"]
                elif block["type"].endswith("_tool_result"):
                    assert block["tool_use_id"] in waiting or holds_history, "server result without its call"
                    waiting.pop(block["tool_use_id"], None)
            assert not overdue & set(waiting), "server call without its result"


def check_references(request, everything):
    defined = {tool.get("name") for tool in request.get("tools", [])}
    for each in objects([block for block in everything if block["type"] != "tool_use"]):
        if each.get("type") == "tool_reference":
            assert (each.get("tool_name") or each.get("name")) in defined, "reference to a tool that is not defined"


def check_images(everything):
    """The limits of Anthropic's own API, for a model with a 200k window."""
    images = [each["source"] for each in objects(everything) if each.get("type") == "image" and "source" in each]
    assert len(images) <= 100, "too many images"
    for source in images:
        check_image(source.get("data", ""), megabytes=10, pixels=2000 if len(images) > 20 else 8000)
