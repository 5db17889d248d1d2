import json

from tests.clients.python.support import ullage
from tests.lint_page import BY_FORMAT, page
from tests.stand_ins.agent import Agent
from tests.support import ROOT, assistant, user

GO = user("Go.")


def text(words, **more):
    return {"type": "text", "text": words, **more}


def use(call_id="a"):
    return assistant([{"type": "tool_use", "id": call_id, "name": "f", "input": {}}])


def result(call_id="a"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "ok"}


CHAT_CALL = {
    **assistant(None),
    "tool_calls": [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
}
ITEM = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
CALLS_AND_RESULTS = {
    "anthropic": (use(), user([result()]), ".content[0]", ".content[0]"),
    "openai-chat": (CHAT_CALL, {"role": "tool", "tool_call_id": "a", "content": "ok"}, ".tool_calls[0]", ""),
    "openai-responses": (ITEM, {"type": "function_call_output", "call_id": "a", "output": "ok"}, "", ""),
    "pi": (
        assistant([{"type": "toolCall", "id": "a", "name": "f", "arguments": {}}]),
        {"role": "toolResult", "toolCallId": "a", "content": []},
        ".content[0]",
        "",
    ),
}
CASES = [
    ("anthropic", "misplaced-result", "[2].content[1]", [GO, use(), user([text("x"), result()])]),
    ("anthropic", "duplicate-call-id", "[3].content[0]", [GO, use(), user([result()]), use(), user([result()])]),
    ("anthropic", "invalid-call-id", "[1].content[0]", [GO, use("a|b"), user([result("a|b")])]),
    ("anthropic", "empty-text", "[0].content[1]", [user([text("x"), text(" ")])]),
    ("anthropic", "empty-turn", "[1]", [GO, assistant([]), GO]),
    ("anthropic", "cache-breakpoints", "[0].content[0]", [user([text("x", cache_control={"type": "ephemeral"})])] * 5),
    (
        "anthropic",
        "unsigned-thinking",
        "[1].content[0]",
        [GO, assistant([{"type": "thinking", "thinking": "x"}, text("x")])],
    ),
    (
        "anthropic",
        "compaction-first",
        "[1].content[0]",
        [GO, assistant([{"type": "compaction", "content": "x"}, text("x")]), GO],
    ),
    ("openai-chat", "empty-tool-calls", "[1].tool_calls", [GO, {**assistant("x"), "tool_calls": []}]),
    ("openai-chat", "empty-turn", "[1]", [GO, assistant(None)]),
    ("openai-chat", "missing-result-id", "[2]", [GO, CHAT_CALL, {"role": "tool", "content": "ok"}]),
    ("openai-responses", "lone-reasoning", "[1]", [GO, REASONING, GO]),
    (
        "openai-responses",
        "missing-reasoning",
        "[4].id",
        [GO, REASONING, assistant("x"), GO, {**assistant("x"), "id": "msg_2"}],
    ),
]
for name, (call, answer, in_call, in_result) in CALLS_AND_RESULTS.items():
    CASES.append((name, "missing-result", f"[1]{in_call}", [GO, call, GO]))
    CASES.append((name, "orphan-result", f"[1]{in_result}", [GO, answer]))
    CASES.append((name, "duplicate-result", f"[3]{in_result}", [GO, call, answer, answer]))
    if name in ("openai-chat", "pi"):
        CASES.append((name, "misplaced-result", "[3]", [GO, call, GO, answer]))


def test_every_rule_has_a_path_and_a_fix_that_works(server):
    assert {case[:2] for case in CASES} == {(name, rule.id) for name, rules in BY_FORMAT.items() for rule in rules}
    for name, rule, path, messages in CASES:
        linted = server.call("context/lint", request=messages, format=name, repair=True)
        assert [(each["rule"], each["path"]) for each in linted["problems"]] == [(rule, f"${path}")], name
        if linted["problems"][0]["severity"] == "error":
            assert server.call("context/lint", request=linted["request"], format=name)["problems"] == [], (name, rule)
            fitted = server.call("context/fit", request=messages, format=name, budget=9000)
            assert (fitted["request"], {edit["rule"] for edit in fitted["edits"]}) == (linted["request"], {rule})


def test_an_interrupted_call_gets_an_error_result_until_its_own_arrives(server):
    server.call("session/create", sessionId="s", request=[GO, use(), user("Stop.")])
    _, _, added, stop = server.call("context/fit", sessionId="s", budget=9000)["request"]["messages"]
    assert (added["content"][0]["is_error"], "interrupted" in added["content"][0]["content"], stop) == (
        True,
        True,
        user("Stop."),
    )
    assert not server.call("context/snapshot", sessionId="s")["compacted"]
    server.call("session/append", sessionId="s", messages=[user([result()])])
    assert server.call("context/fit", sessionId="s", budget=9000)["request"]["messages"] == [
        GO,
        use(),
        user([result()]),
        stop,
    ]


def test_an_output_may_answer_a_call_that_the_provider_holds(server):
    request = {"previous_response_id": "r", "input": [CALLS_AND_RESULTS["openai-responses"][1]]}
    assert server.call("context/lint", request=request)["problems"] == []


def test_the_lint_page_is_current():
    assert (ROOT / "docs/lint.md").read_text() == page(), "run python -m tests.lint_page"


def test_the_commands(monkeypatch):
    monkeypatch.setenv("ULLAGE_NO_DAEMON", "1")
    request = Agent("anthropic").loop(20)
    given = json.dumps(request | {"messages": request["messages"][:-1]})
    found = ullage("lint", input=given)
    assert (found.returncode, "missing-result at $.messages[39].content[1]" in found.stdout) == (1, True)
    assert ullage("lint", input=ullage("lint", "--repair", input=given).stdout).returncode == 0
    fitted = ullage("fit", "--budget", "3k", input=given)
    assert (json.loads(fitted.stdout)["system"], "of 3,000" in fitted.stderr) == (request["system"], True)
    assert "repair missing-result" in ullage("fit", "--budget", "3k", "--dry-run", input=given).stdout
    refused = ullage("fit", "--budget", "100", input=given)
    assert (refused.returncode, refused.stdout, "tools" in refused.stderr) == (1, "", True)
