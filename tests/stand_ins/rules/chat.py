"""OpenAI Chat Completions, and the servers that copy it."""

import itertools
import json
import re

from tests.stand_ins.bodies import blocks, objects
from tests.stand_ins.rules.common import check_adjacent, check_bytes

MISTRAL = re.compile("mistral|mixtral|magistral|ministral|codestral|devstral|pixtral", re.IGNORECASE)


def check_chat(request, model=None, recorded=False):
    check_bytes(request)
    model, messages = model or request.get("model", ""), request["messages"]
    assert messages, "no messages"
    assert sum(each.get("type") == "image_url" for each in objects(messages)) <= 1500, "too many images"
    for message in messages:
        calls = message.get("tool_calls")
        assert calls != [] or MISTRAL.search(model), "empty tool_calls"
        assert message.get("content") is not None or calls, "no content"
        assert message["role"] != "tool" or message.get("tool_call_id"), "a tool message without an id"
        assert message["role"] == "user" or all(b["type"] != "image_url" for b in blocks(message)), "misplaced image"
        for call in calls or []:
            assert "function" not in call or is_json(call["function"]["arguments"]), "arguments are not JSON"
            assert not model.startswith("gpt-") or len(call["id"]) <= 40, "id too long"
    check_adjacent(
        messages,
        lambda message: [call["id"] for call in message.get("tool_calls") or []],
        lambda message: message.get("tool_call_id"),
    )
    if MISTRAL.search(model):
        check_strict_template(messages)


def check_strict_template(messages):
    roles = [message["role"] for message in messages if message["role"] not in ("system", "developer")]
    neighbours = set(itertools.pairwise(roles))
    assert roles[:1] == ["user"], "the user is not first"
    assert ("user", "user") not in neighbours, "user after user"
    assert ("tool", "user") not in neighbours, "user after tool"
    assert ("assistant", "assistant") not in neighbours, "assistant after assistant"
    ids = [call["id"] for message in messages for call in message.get("tool_calls") or []]
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", each) for each in ids), "bad id"


def is_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
