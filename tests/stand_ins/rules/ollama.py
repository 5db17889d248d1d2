"""Ollama's /api/chat. The server checks only the types. Its model also needs a result for each call."""

from tests.stand_ins.rules.common import check_bytes


def check_ollama(request, model=None, recorded=False):
    check_bytes(request)
    waiting, last_role = 0, None
    for message in request["messages"]:
        assert isinstance(message.get("content", ""), str), "content is not a string"
        calls, role = message.get("tool_calls", []), message["role"]
        assert all(isinstance(call["function"]["arguments"], dict) for call in calls), "arguments are not an object"
        assert role != "assistant" or last_role == role or not waiting, "call without its result"
        waiting, last_role = max(0, waiting + len(calls) - (role == "tool")), role
    assert not waiting, "call without its result"
