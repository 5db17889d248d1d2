"""What providers enforce, written apart from the product. Each check raises AssertionError with the reason."""

import hashlib
import json
import math
import re


def listed(request):
    return request["input"] if "input" in request else request["messages"]


def blocks(message):
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def signature(request, earlier):
    """Covers the system prompt, the tools and all earlier messages, but not their thinking or cache breakpoints."""
    said = [
        [message["role"], message.get("toolCallId"), {k: v for k, v in block.items() if k != "cache_control"}]
        for message in earlier
        for block in blocks(message)
        if block["type"] != "thinking"
    ]
    covered = [request.get("system"), request.get("systemPrompt"), request.get("tools"), said]
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def check_signatures(request):
    messages = request["messages"]
    for index, message in enumerate(messages):
        for block in blocks(message):
            if block["type"] == "thinking":
                given = block.get("signature") or block.get("thinkingSignature")
                assert given == signature(request, messages[:index]), f"voided thinking in message {index}"


def check_anthropic(request):
    turns = []
    for message in request["messages"]:
        assert blocks(message), "empty turn"
        if turns and turns[-1][0] == message["role"]:
            turns[-1][1].extend(blocks(message))
        else:
            turns.append((message["role"], list(blocks(message))))
    everything = [block for _, turn in turns for block in turn]
    ids = [block["id"] for block in everything if block["type"] == "tool_use"]
    assert len(set(ids)) == len(ids), "repeated id"
    assert all(re.fullmatch("[a-zA-Z0-9_-]+", each) for each in ids), "bad id"
    assert all(block["text"].strip() for block in everything if block["type"] == "text"), "empty text"
    assert json.dumps(request).count('"cache_control"') <= 4, "too many breakpoints"
    assert all(block["type"] != "compaction" for block in everything[1:]), "compaction not first"
    waiting = []
    for _, turn in [*turns, ("end", [])]:
        results = [block["tool_use_id"] for block in turn if block["type"] == "tool_result"]
        assert sorted(results) == sorted(waiting), "calls and results do not pair"
        assert all(block["type"] == "tool_result" for block in turn[: len(results)]), "text before a result"
        waiting = [block["id"] for block in turn if block["type"] == "tool_use"]
    check_signatures(request)
    if request.get("thinking") and turns and any(block["type"] == "tool_result" for block in turns[-1][1]):
        in_round = []
        for role, turn in reversed(turns):
            if role == "assistant":
                if not any(block["type"] == "tool_use" for block in turn):
                    break
                in_round += turn
        assert any(block["type"] == "thinking" for block in in_round), "a tool round has lost its thinking"


def check_adjacent(messages, calls_of, answers):
    waiting = []
    for message in messages:
        if (call_id := answers(message)) is not None:
            assert call_id in waiting, "result without its call"
            waiting.remove(call_id)
        else:
            assert not waiting, "call without its result"
            waiting = calls_of(message)
    assert not waiting, "call without its result"


def check_chat(request):
    for message in request["messages"]:
        assert message.get("tool_calls") != [], "empty tool_calls"
        assert message.get("content") is not None or message.get("tool_calls"), "no content"
        for call in message.get("tool_calls", []):
            json.loads(call["function"]["arguments"])
    check_adjacent(
        request["messages"], lambda m: [c["id"] for c in m.get("tool_calls", [])], lambda m: m.get("tool_call_id")
    )


def check_pi(request):
    check_adjacent(
        request["messages"],
        lambda m: [b["id"] for b in blocks(m) if b["type"] == "toolCall"],
        lambda m: m.get("toolCallId"),
    )
    check_signatures(request)


def check_responses(request):
    """An item's id is its reasoning item's, with another prefix."""
    items, waiting = request["input"], []
    ids = [item.get("id", "") for item in items]
    for item, following in zip(items, [*ids[1:], ""], strict=True):
        kind, own = item.get("type"), item.get("id", "")
        if kind == "reasoning":
            assert following[3:] == own[3:], "reasoning without the item that followed it"
        elif own:
            assert f"rs_{own[3:]}" in ids, "item without its reasoning"
        if kind == "function_call":
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            assert item["call_id"] in waiting, "output without its call"
            waiting.remove(item["call_id"])
    assert not waiting, "call without its output"


CHECKS = {"anthropic": check_anthropic, "openai-chat": check_chat, "openai-responses": check_responses, "pi": check_pi}


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def pieces(value):
    """The strings that a model reads, and a number for each thing that costs a fixed amount."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, list):
        return [piece for item in value for piece in pieces(item)]
    if not value:
        return []
    if value.get("type") == "image":
        return [300]
    if "name" in value:
        given = next(value[key] for key in ("input", "arguments", "input_schema", "parameters") if key in value)
        return [value["name"], value.get("description", ""), given if isinstance(given, str) else compact(given)]
    keys = ("text", "thinking", "content", "output", "tool_calls", "function", "encrypted_content")
    return pieces([value.get(key) for key in keys])


def size(request, count=lambda text: math.ceil(len(text.encode()) / 4), per_message=4):
    system = request.get("system") or request.get("instructions") or request.get("systemPrompt")
    everything = pieces([system, request.get("tools"), listed(request)])
    return sum(piece if isinstance(piece, int) else count(piece) for piece in everything) + per_message * (
        len(listed(request)) + bool(system)
    )
