import json
import os
from pathlib import Path

import pytest

from tests.support import SERVE, assistant, user


@pytest.fixture(params=["files", "memory", "postgres"])
def server(request, server, start_server, monkeypatch, tmp_path):
    """Every store keeps the same contract."""
    if request.param == "postgres":
        monkeypatch.setenv("ULLAGE_HOME", str(tmp_path))
        (tmp_path / "config.toml").write_text(f"[store]\nurl = '{request.getfixturevalue('postgres').url}'\n")
    return (
        server
        if request.param == "files"
        else start_server(command=[*SERVE, *["--memory"] * (request.param == "memory")])
    )


def messages_of(server, session="s"):
    return server.call("session/get", sessionId=session)["request"]["messages"]


def test_the_life_of_a_session(server):
    created = server.call("session/create", sessionId="s", cwd="/srv", custom={"a": 1, "b": 2})
    assert server.error("session/create", sessionId="s").kind == "alreadyExists"
    appended = server.call("session/append", sessionId="s", messages=[user("hi")], expectedRevision=created["revision"])
    assert (
        server.error("session/append", sessionId="s", messages=[], expectedRevision=created["revision"]).kind
        == "conflict"
    )
    assert server.call("session/get", sessionId="s")["revision"] == appended["revision"]
    server.call("session/update", sessionId="s", custom={"a": None, "c": [3]}, contextWindow=1000)
    server.call("session/save", sessionId="s")
    loaded = server.call("session/load", sessionId="s")
    assert (loaded["messageCount"], loaded["createdAt"]) == (1, created["createdAt"])
    assert loaded["updatedAt"] > created["updatedAt"]
    state = server.call("session/get", sessionId="s")["state"]
    assert (state["cwd"], state["custom"], state["eventCount"]) == ("/srv", {"b": 2, "c": [3]}, 2)
    assert server.call("context/snapshot", sessionId="s")["contextWindow"] == 1000
    assert server.call("context/snapshot", sessionId="s", contextWindow=2000)["contextWindow"] == 2000
    server.call("session/update", sessionId="s", contextWindow=None)
    assert server.call("context/snapshot", sessionId="s")["contextWindow"] is None
    server.call("session/create", sessionId="S")
    assert [each["sessionId"] for each in server.call("session/list")["sessions"]] == ["S", "s"]
    assert server.call("session/delete", sessionId="s")["messageCount"] == 1
    for method in ("session/get", "session/load", "session/save", "session/delete", "context/snapshot"):
        assert server.error(method, sessionId="s").kind == "notFound"


def test_a_repeated_append_is_stored_once(server):
    server.call("session/create", sessionId="s")
    params = {"sessionId": "s", "messages": [user("a")], "idempotencyKey": "k", "expectedRevision": 1}
    first = server.call("session/append", **params)
    server.call("session/append", sessionId="s", messages=[assistant("b")])
    server.call("session/load", sessionId="s")
    assert server.call("session/append", **params)["revision"] == first["revision"]
    assert server.error("session/append", **params | {"messages": [user("other")]}).kind == "conflict"
    assert len(messages_of(server)) == 2


def test_a_fork_goes_its_own_way(server):
    server.call("session/create", sessionId="s", request=[user("a")])
    server.call("section/set", sessionId="s", label="Rules", content="B")
    fork = server.call("session/create", forkOf="s")["sessionId"]
    server.call("session/append", sessionId=fork, messages=[assistant("b")])
    assert messages_of(server, fork) == [*messages_of(server), assistant("b")]


REQUESTS = {
    "anthropic": {
        "system": [{"type": "text", "text": "s", "cache_control": {}}],
        "messages": [user([{"type": "novel", "x": 1.0}])],
    },
    "openai-chat": {
        "messages": [{"role": "developer", "content": "s"}, {**assistant(None), "tool_calls": [], "x": None}]
    },
    "openai-responses": {"instructions": None, "input": [{"type": "novel_call", "id": "1"}, user("a")], "store": False},
    "pi": {"systemPrompt": "s", "messages": [{"role": "bashExecution", "command": "ls", "output": ""}]},
}


def test_requests_are_detected_and_come_back_equal(server):
    for name, request in [*REQUESTS.items(), ("openai-responses", {"model": "gpt-5", "input": "hi"})]:
        created = server.call("session/create", request=request)
        assert created["format"] == name
        assert server.call("session/get", sessionId=created["sessionId"])["request"] == request


def test_the_format_is_settled_by_the_first_telling_message(server):
    server.call("session/create", sessionId="s", system="Be brief.")
    server.call("session/append", sessionId="s", messages=[user("a")])
    call = assistant([{"type": "tool_use", "id": "c", "name": "f", "input": {}}])
    server.call("session/append", sessionId="s", messages=[call])
    assert server.call("session/get", sessionId="s")["request"] == {
        "system": "Be brief.",
        "messages": [user("a"), call],
    }
    foreign = {"role": "tool", "tool_call_id": "c", "content": "x"}
    assert "openai-chat" in server.error("session/append", sessionId="s", messages=[user("b"), foreign]).message
    assert "role" in server.error("session/append", sessionId="s", messages=[{"content": "x"}]).message
    assert "usage" in server.error("session/append", sessionId="s", messages=[], usage={"tokens": 5}).message
    assert len(messages_of(server)) == 2


def test_a_new_system_prompt_replaces_the_old(server):
    server.call("session/create", sessionId="s", request=[{"role": "system", "content": "old"}, user("a")])
    server.call("session/update", sessionId="s", system="new")
    assert messages_of(server) == [{"role": "system", "content": "new"}, user("a")]


def test_hot_sessions_are_bounded(server):
    config = Path(os.environ["ULLAGE_HOME"], "config.toml")
    config.write_text((config.read_text() if config.exists() else "[store]\n") + "max_hot_sessions = 3")
    for number in range(8):
        server.call("session/create", sessionId=f"s{number}", request=[user(str(number))])
    assert server.call("daemon/status")["hotSessions"] == 3
    assert messages_of(server, "s0") == [user("0")]


def test_recorded_requests_come_back_equal(server, corpus):
    lines = [line for path in corpus("cassettes/*.jsonl") for line in path.read_bytes().splitlines()]
    for request in (json.loads(line)["request"] for line in lines):
        session = server.call("session/create", request=request)["sessionId"]
        assert server.call("session/get", sessionId=session)["request"] == request


def test_a_new_system_prompt_removes_no_other_message(server):
    policy = {"role": "developer", "content": "policy"}
    for request, key in [
        ({"instructions": "old", "input": [policy]}, "input"),
        ([{"role": "system", "content": "old"}, policy], "messages"),
    ]:
        session = server.call("session/create", request=request)["sessionId"]
        for prompt in ("new", "new", "newer"):
            server.call("session/update", sessionId=session, system=prompt)
        assert server.call("session/get", sessionId=session)["request"][key][-1] == policy


def test_a_peek_is_not_taken_for_a_request_sent(server):
    server.call("session/create", sessionId="s", request={"system": "x", "messages": [user("a")]})
    server.call("session/get", sessionId="s")
    server.call("section/set", sessionId="s", label="L", content="c")
    server.call("session/get", sessionId="s", peek=True)
    server.call("session/append", sessionId="s", messages=[assistant("b")])
    assert server.call("session/get", sessionId="s")["request"]["system"] == "x"
