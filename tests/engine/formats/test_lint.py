import json

from tests.clients.python.support import ullage
from tests.lint_page import BY_FORMAT, page
from tests.stand_ins.agent import Agent
from tests.stand_ins.media import image, png
from tests.support import ROOT, assistant, user
from ullage_server.engine.formats import FORMATS

GO = user("Go.")


def text(words, **more):
    return {"type": "text", "text": words, **more}


def use(call_id="a"):
    return assistant([{"type": "tool_use", "id": call_id, "name": "f", "input": {}}])


def result(call_id="a"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "ok"}


def bedrock_use(call_id="a"):
    return assistant([{"toolUse": {"toolUseId": call_id, "name": "f", "input": {}}}])


def bedrock_result(call_id="a", **fields):
    return {"toolResult": {"toolUseId": call_id, "content": [{"text": "ok"}], **fields}}


def chat_calls(*calls):
    made = [{"id": each, "type": "function", "function": {"name": name, "arguments": "{}"}} for each, name in calls]
    return {**assistant(None), "tool_calls": made}


def cached(**ttl):
    return user([{"text": "x"}, {"cachePoint": {"type": "default", **ttl}}])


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
    "gemini": (
        {"role": "model", "parts": [{"functionCall": {"name": "f"}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}]},
        ".parts[0]",
        ".parts[0]",
    ),
    "bedrock-converse": (bedrock_use(), user([bedrock_result()]), ".content[0]", ".content[0]"),
}
GEMINI_CALL, GEMINI_RESULT, _, _ = CALLS_AND_RESULTS["gemini"]
GEMINI_GO, BEDROCK_GO = {"parts": [{"text": "Go."}]}, user([{"text": "Go."}])
CHAT_RESULT = CALLS_AND_RESULTS["openai-chat"][1]
LONG_ID = "a" * 65
FIVE_MINUTES, ONE_HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
# Each is a format, a rule, a path, the messages or a whole request, and perhaps a model.
CASES = [
    ("anthropic", "misplaced-result", "[2].content[1]", [GO, use(), user([text("x"), result()])]),
    ("anthropic", "duplicate-call-id", "[1].content[1]", [GO, assistant(use()["content"] * 2), user([result()] * 2)]),
    ("anthropic", "invalid-call-id", "[1].content[0]", [GO, use("a|b"), user([result("a|b")])]),
    ("anthropic", "empty-text", "[0].content[1]", [user([text("x"), text(" ")])]),
    ("anthropic", "trailing-space", ".messages[1]", {"messages": [GO, assistant("It is ")]}, "claude-haiku-4-5"),
    ("anthropic", "broken-text", "[1]", [GO, assistant([text("x", citations=[{"cited_text": "\ud83d"}])]), GO]),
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
        [GO, assistant([{"type": "compaction", "content": "x", "signature": "s"}, text("x")]), GO],
    ),
    ("openai-chat", "empty-tool-calls", "[1].tool_calls", [GO, {**assistant("x"), "tool_calls": []}]),
    ("openai-chat", "empty-turn", "[1]", [GO, assistant(None)]),
    ("openai-chat", "missing-result-id", "[2]", [GO, CHAT_CALL, {"role": "tool", "content": "ok"}]),
    ("openai-responses", "lone-reasoning", "[1]", [GO, REASONING, GO]),
    (
        "openai-responses",
        "missing-reasoning",
        "[4].id",
        [GO, REASONING, {**assistant("x"), "id": "msg_1"}, GO, {**assistant("x"), "id": "msg_2"}],
    ),
    (
        "anthropic",
        "cache-order",
        "[0].content[1]",
        [user([text("x", cache_control=m) for m in (FIVE_MINUTES, ONE_HOUR)])],
    ),
    ("anthropic", "prefill", ".messages[1]", {"messages": [GO, assistant("{")]}, "claude-opus-4-6"),
    ("anthropic", "system-position", "[1]", [GO, {"role": "system", "content": "x"}, GO]),
    ("anthropic", "system-position", ".messages[0]", {"messages": [{"role": "system", "content": "x"}, GO]}),
    (
        "anthropic",
        "unpaired-server-tool",
        "[1].content[1]",
        [GO, assistant([text("x"), {"type": "server_tool_use", "id": "s"}]), GO],
    ),
    (
        "anthropic",
        "unknown-tool-reference",
        ".messages[2].content[0].content",
        {
            "tools": [{"name": "f"}],
            "messages": [GO, use(), user([result() | {"content": [{"type": "tool_reference", "tool_name": "g"}]}])],
        },
    ),
    ("openai-chat", "user-after-result", "[3]", [GO, CHAT_CALL, CHAT_RESULT, GO], "mistral-large-latest"),
    ("openai-chat", "repeated-call", "[1].tool_calls[1]", [GO, chat_calls("af", "af"), CHAT_RESULT]),
    (
        "openai-chat",
        "duplicate-call-id",
        "[1].tool_calls[1]",
        [GO, chat_calls("af", "ag"), CHAT_RESULT, CHAT_RESULT],
        "gpt-4o",
    ),
    (
        "openai-chat",
        "invalid-call-id",
        "[1].tool_calls[0]",
        [GO, chat_calls((LONG_ID, "f")), CHAT_RESULT | {"tool_call_id": LONG_ID}],
        "gpt-4o",
    ),
    ("openai-responses", "repeated-call", "[2]", [GO, ITEM, ITEM, CALLS_AND_RESULTS["openai-responses"][1]]),
    (
        "openai-responses",
        "invalid-call-id",
        "[1]",
        [GO, *(each | {"call_id": LONG_ID} for each in CALLS_AND_RESULTS["openai-responses"][:2])],
        "gpt-5",
    ),
    ("openai-responses", "reasoning-before-plain-message", "[1]", [GO, REASONING, assistant("x"), GO]),
    ("gemini", "misplaced-result", "[3].parts[0]", [GEMINI_GO, GEMINI_CALL, GEMINI_GO, GEMINI_RESULT]),
    ("gemini", "empty-turn", "[1]", [GEMINI_GO, {"role": "model", "parts": []}, GEMINI_GO]),
    ("gemini", "call-first", "[0]", [GEMINI_CALL, GEMINI_RESULT]),
    ("gemini", "missing-signature", "[1].parts[0]", [GEMINI_GO, GEMINI_CALL, GEMINI_RESULT], "gemini-3-pro"),
    (
        "bedrock-converse",
        "misplaced-result",
        "[2].content[1]",
        [BEDROCK_GO, bedrock_use(), user([{"text": "x"}, bedrock_result()])],
    ),
    (
        "bedrock-converse",
        "duplicate-call-id",
        "[1].content[1]",
        [BEDROCK_GO, assistant(bedrock_use()["content"] * 2), user([bedrock_result()] * 2)],
    ),
    (
        "bedrock-converse",
        "invalid-call-id",
        "[1].content[0]",
        [BEDROCK_GO, bedrock_use(LONG_ID), user([bedrock_result(LONG_ID)])],
    ),
    ("bedrock-converse", "empty-text", "[0].content[1]", [user([{"text": "x"}, {"text": ""}])]),
    ("bedrock-converse", "empty-turn", "[1]", [BEDROCK_GO, assistant([]), BEDROCK_GO]),
    ("bedrock-converse", "cache-breakpoints", "[0].content[1]", [cached() for _ in range(5)]),
    ("bedrock-converse", "cache-order", "[1].content[1]", [cached(), cached(ttl="1h")]),
    (
        "bedrock-converse",
        "prefill",
        ".messages[1]",
        {"messages": [BEDROCK_GO, assistant([{"text": "{"}])]},
        "claude-opus-4-6",
    ),
    ("bedrock-converse", "reply-first", "[0]", [assistant([{"text": "x"}]), BEDROCK_GO], "amazon.nova-pro-v1:0"),
    (
        "bedrock-converse",
        "missing-tool-config",
        ".toolConfig",
        {"messages": [BEDROCK_GO, bedrock_use(), user([bedrock_result()])]},
    ),
    (
        "bedrock-converse",
        "empty-error",
        "[2].content[0]",
        [BEDROCK_GO, bedrock_use(), user([bedrock_result(content=[], status="error")])],
    ),
    ("bedrock-converse", "lone-document", "[0]", [user([{"document": {"name": "a", "source": {"text": "x"}}}])]),
]
OLLAMA_CALLS = {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": {}}} for name in "fg"]}
CASES += [
    ("ollama", "missing-result", "[1].tool_calls[0]", [GO, OLLAMA_CALLS, {"role": "tool", "tool_name": "g"}]),
    ("ollama", "broken-text", "[0]", [user("Half an emoji: \ud83d")]),
    ("ollama", "oversized-media", "[0]", [GO | {"images": [png(), png(width=8001)]}], "claude-opus-4-5"),
    ("ollama", "too-much-media", "[0]", [GO | {"images": [png()] * 3001}], "claude-opus-4-5"),
]
for name, (call, answer, in_call, in_result) in CALLS_AND_RESULTS.items():
    says = FORMATS[name].user_message
    CASES.append((name, "missing-result", f"[1]{in_call}", [says("Go."), call, says("Go.")]))
    CASES.append((name, "orphan-result", f"[1]{in_result}", [says("Go."), answer]))
    CASES.append((name, "duplicate-result", f"[3]{in_result}", [says("Go."), call, answer, answer]))
    if name in ("openai-chat", "pi"):
        CASES.append((name, "misplaced-result", "[3]", [GO, call, GO, answer]))
    CASES.append((name, "broken-text", "[0]", [says("Half an emoji: \ud83d")]))
    too_large, too_many = [image(name, png(width=8001))], [image(name)] * 3001
    CASES.append((name, "oversized-media", "[0]", [says(too_large)], "claude-opus-4-5"))
    CASES.append((name, "too-much-media", "[0]", [says(too_many)], "claude-opus-4-5"))


def test_every_rule_has_a_path_and_a_fix_that_works(server):
    assert {case[:2] for case in CASES} == {(name, rule.id) for name, rules in BY_FORMAT.items() for rule in rules}
    for name, rule, path, request, *model in CASES:
        settings = {"format": name, "model": model[0] if model else None}
        linted = server.call("context/lint", request=request, repair=True, **settings)
        assert {(each["rule"], each["path"]) for each in linted["problems"]} == {(rule, f"${path}")}, name
        if linted["problems"][0]["severity"] == "error":
            assert server.call("context/lint", request=linted["request"], **settings)["problems"] == [], (name, rule)
            fitted = server.call("context/fit", request=request, budget=10**7, **settings)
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


def test_a_fit_does_not_repair_a_request_down_to_nothing(server):
    cases = [(name, [answer], "orphan-result") for name, (_, answer, _, _) in CALLS_AND_RESULTS.items()]
    cases.append(("anthropic", [user([])], "empty-turn"))
    cases.append(("openai-chat", [{"role": "system", "content": "Be brief."}, CHAT_RESULT], "orphan-result"))
    for name, messages, rule in cases:
        request = {FORMATS[name].messages_key: messages}
        for method in ("context/fit", "context/prepare"):
            error = server.error(method, request=request, format=name, budget=9000)
            assert (error.code, f"({rule})" in error.message) == (-32602, True), (name, method, error)


def test_an_output_may_answer_a_call_that_the_provider_holds(server):
    request = {"previous_response_id": "r", "input": [CALLS_AND_RESULTS["openai-responses"][1]]}
    assert server.call("context/lint", request=request)["problems"] == []


def test_the_lint_page_is_current():
    assert (ROOT / "docs/lint.md").read_text() == page(), "run python -m tests.lint_page"


def test_the_commands(warm_daemon):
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


def repaired(server, request, **settings):
    return server.call("context/lint", request=request, repair=True, **settings)["request"]


def test_a_result_that_was_sent_as_a_reply_moves_to_the_users_side(server):
    request = [GEMINI_GO, GEMINI_CALL, {**GEMINI_RESULT, "role": "model"}]
    assert repaired(server, request) == [GEMINI_GO, GEMINI_CALL, GEMINI_RESULT]
    assert repaired(server, [GO, use(), assistant([result()])]) == [GO, use(), user([result()])]


def test_a_new_id_reaches_every_result_of_a_running_call(server):
    running, final = (user([result("a|b") | {"status": status}]) for status in ("running", "completed"))
    _, call, first, _, last = repaired(server, [GO, use("a|b"), running, assistant("Waiting."), final])
    assert call["content"][0]["id"] == first["content"][0]["tool_use_id"] == last["content"][0]["tool_use_id"]


def test_calls_that_share_an_id_keep_their_own_outputs(server):
    calls = [{**ITEM, "name": name} for name in "fg"]
    outputs = [{"type": "function_call_output", "call_id": "a", "output": name} for name in "fg"]
    _, f, g, *answers = repaired(server, [GO, *calls, *outputs], model="gpt-5")
    assert {each["call_id"]: each["output"] for each in answers} == {f["call_id"]: "f", g["call_id"]: "g"}


def test_a_reply_whose_result_has_another_id_is_not_joined_to_the_next(server):
    request = [BEDROCK_GO, bedrock_use(), user([bedrock_result("z")]), bedrock_use("b"), user([bedrock_result("b")])]
    mended = repaired(server, request)
    assert (mended[2]["content"][0]["toolResult"]["toolUseId"], mended[3:]) == ("a", request[3:])


def test_a_compaction_does_not_undo_a_bridge_that_a_repair_added(server):
    agent = Agent("gemini")
    request = agent.loop(20)
    task = request["contents"].pop(0)
    request["contents"].insert(2, task)
    fitted = server.call("context/fit", request=request, model=agent.model, budget=1500, pinned=[0])["request"]
    assert server.call("context/lint", request=fitted, model=agent.model)["problems"] == []


def test_no_bridge_parts_a_call_from_its_result(server):
    request = [BEDROCK_GO, bedrock_use(), user([]), bedrock_use("b"), user([bedrock_result(), bedrock_result("b")])]
    assert server.call("context/lint", request=repaired(server, request))["problems"] == []


def test_a_system_message_does_not_take_a_turn(server):
    note, reply = {"role": "system", "content": "Be brief."}, assistant("Done.")
    request = [GO, CHAT_CALL, CHAT_RESULT, note, CHAT_RESULT, reply]
    assert repaired(server, request, model="mistral-large") == [GO, CHAT_CALL, CHAT_RESULT, note, reply]
