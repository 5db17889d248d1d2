import json

import pytest

from tests.stand_ins.agent import Agent
from tests.stand_ins.transcripts import PI_HEADER, pi_chain, pi_reply, pi_user
from tests.support import assistant, user, write_jsonl


def request_of(server):
    return server.call("session/get", sessionId="s")["request"]


def turn(server, prompt=100):
    usage = {"input_tokens": prompt, "output_tokens": 1}
    server.call("session/append", sessionId="s", messages=[user("a"), assistant("b")], usage=usage)


def add_rule(server, trigger, value, **more):
    rule = {"trigger": trigger, "value": value, "content": trigger, **more}
    return server.call("inject/add", sessionId="s", rule=rule)["ruleId"]


def due(server):
    return server.call("inject/check", sessionId="s")["reminders"]


def test_sections_sort_replace_and_go(server):
    server.call("session/create", sessionId="s")
    assert server.call("section/render", sessionId="s")["text"] == ""
    for label, content, priority in [("Rules", "old", 10), ("Z", "z", 0), ("Role", "A", 0)]:
        server.call("section/set", sessionId="s", label=label, content=content, priority=priority)
    server.call("section/set", sessionId="s", label="Rules", content="B")
    assert server.call("section/render", sessionId="s")["text"] == "## Z\nz\n\n## Role\nA\n\n## Rules\nB"
    server.call("section/remove", sessionId="s", label="Z")
    assert server.call("section/render", sessionId="s")["text"] == "## Role\nA\n\n## Rules\nB"
    assert server.error("section/remove", sessionId="s", label="Z").kind == "notFound"


@pytest.mark.parametrize(
    ("name", "key"),
    [("anthropic", "system"), ("openai-chat", None), ("openai-responses", "instructions"), ("pi", "systemPrompt")],
)
def test_a_section_changed_after_an_answer_is_appended(server, name, key):
    def listed(request):
        return request.get("messages") or request["input"]

    server.call("session/create", sessionId="s", format=name, system="Base.")
    server.call("section/set", sessionId="s", label="Rules", content="first")
    server.call("session/append", sessionId="s", messages=[user("a")])
    sent = request_of(server)
    assert (sent[key] if key else sent["messages"][0]["content"]) == "Base.\n\n## Rules\nfirst"
    # Set while the model is answering, so that reply has not seen it.
    server.call("section/set", sessionId="s", label="Rules", content="second")
    used = server.call("session/append", sessionId="s", messages=[assistant("b"), user("c")])["snapshot"]["usedTokens"]
    later = request_of(server)
    assert later.get(key) == sent.get(key)
    assert listed(later)[:-1] == [*listed(sent), assistant("b"), user("c")]
    assert "## Rules\nsecond" in listed(later)[-1]["content"]
    assert server.call("context/snapshot", sessionId="s")["usedTokens"] == used
    server.call("session/load", sessionId="s")
    assert request_of(server) == later


def test_nothing_comes_between_calls_and_their_results(server):
    server.call("session/create", sessionId="s")
    add_rule(server, "everyNTurns", 1)
    calls = [{"id": name, "type": "function", "function": {"name": "f", "arguments": "{}"}} for name in "xy"]
    results = [{"role": "tool", "tool_call_id": name, "content": "ok"} for name in "xy"]
    server.call(
        "session/append", sessionId="s", messages=[user("a"), {**assistant(None), "tool_calls": calls}, results[0]]
    )
    assert "everyNTurns" not in json.dumps(request_of(server))
    server.call("session/append", sessionId="s", messages=results[1:])
    *_, last_result, note = request_of(server)["messages"]
    assert (last_result, "everyNTurns" in note["content"]) == (results[1], True)


def test_the_stateless_check(server):
    rules = [{"trigger": "everyNTurns", "value": n, "content": name} for n, name in [(5, "A"), (0, "never")]]
    rules.append({"trigger": "tokenThreshold", "value": 50_000, "content": "B"})
    for at, tokens, expected in [(0, 0, ""), (5, 49_999, "A"), (6, 50_000, "B"), (10, 60_000, "AB")]:
        assert server.call("inject/check", rules=rules, turn=at, tokenCount=tokens)["reminders"] == list(expected)


@pytest.mark.parametrize(("trigger", "value"), [("tokenThreshold", 500), ("pressurePercent", 50)])
def test_a_threshold_fires_on_crossing_and_rearms_below(server, trigger, value):
    server.call("session/create", sessionId="s", contextWindow=1000, reserveTokens=0)
    add_rule(server, trigger, value)
    fired = []
    for prompt in (100, 600, 700, 100, 600):
        turn(server, prompt)
        fired.append(len(due(server)))
        server.call("session/load", sessionId="s")
    assert fired == [0, 1, 0, 0, 1]


def test_turn_rules_repetition_and_removal(server):
    server.call("session/create", sessionId="s")
    add_rule(server, "everyNTurns", 2)
    repeating = add_rule(server, "tokenThreshold", 50, repeat=True)
    turn(server)
    assert (due(server), due(server)) == (["tokenThreshold"], [])
    turn(server)
    assert due(server) == ["everyNTurns", "tokenThreshold"]
    server.call("inject/remove", sessionId="s", ruleId=repeating)
    turn(server)
    assert due(server) == []
    assert server.error("inject/remove", sessionId="s", ruleId=repeating).kind == "notFound"


def test_a_presets_rules_can_follow_a_transcript(server, home, tmp_path):
    (home / "config.toml").write_text(
        "[presets.p]\nsections = {Rules = 'B'}\n"
        "reminders = [{trigger = 'pressurePercent', value = 50, content = 'Hurry.'}]"
    )
    assert "p." in server.error("session/create", sessionId="s", preset="q").message
    server.call("session/create", sessionId="s", preset="p")
    assert server.call("section/render", sessionId="s")["text"] == "## Rules\nB"
    fired = []
    for prompt in (100, 600, 700, 100, 600):
        path = write_jsonl(tmp_path / "log", [PI_HEADER, *pi_chain(pi_user("a"), pi_reply("b", prompt, 5))])
        fired.append(len(server.call("inject/check", sessionId="s", path=path, contextWindow=1000)["reminders"]))
    assert fired == [0, 1, 0, 0, 1]


def test_a_reminder_waits_for_a_call_that_the_provider_has_yet_to_run(server):
    agent = Agent("anthropic")
    request = agent.loop(1)
    request["messages"][1]["content"].insert(
        1, {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    )
    server.call("session/create", sessionId="s", request=request)
    server.call("inject/add", sessionId="s", rule={"trigger": "tokenThreshold", "value": 1, "content": "Be careful."})
    assert server.call("context/fit", sessionId="s")["request"] == request
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    server.call("session/append", sessionId="s", messages=[{"role": "assistant", "content": [found]}, agent.user()])
    assert "Be careful." in server.call("context/fit", sessionId="s")["request"]["messages"][-1]["content"]
