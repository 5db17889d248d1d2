"""context/prepare when the budget cannot be met, and what else would get the agent refused."""

import json

import pytest

from tests.engine.compaction.support import check
from tests.runtime.test_observe import error, observe, prepared
from tests.runtime.test_prepare import Caller
from tests.stand_ins.agent import Agent, holds, start
from tests.stand_ins.bodies import is_reply, listed, objects
from tests.stand_ins.provider_rules import size
from tests.support import assistant, user


def words(tokens):
    return "word " * (tokens * 4 // 5)


def with_system(caller, tokens):
    caller.request["system"] = words(tokens)
    return caller


def test_a_paste_that_cannot_fit_the_budget_goes_with_little_else(server):
    caller = with_system(Caller(server, budget=60_000, counter="ratio"), 42_000)
    for _ in range(360):
        caller.agent.step(caller.request, [380])
    listed(caller.request).extend([assistant("Done."), user(paste := "line " * 16_000)])
    assert size(caller.request) > 280_000
    sent = caller.prepare()
    assert (holds(sent, paste), 62_000 < size(sent) < 70_000) == (True, True)
    assert caller.result["noteCodes"] == ["overBudget"]


def test_a_system_prompt_over_the_budget_is_told_of_once_and_does_not_compact_on_every_call(server):
    caller, notes, compactions = with_system(Caller(server, budget=60_000, counter="ratio"), 62_000), [], 0
    for _ in range(100):
        assert size(caller.prepare()) < 80_000
        notes, compactions = notes + caller.result["notes"], compactions + bool(caller.result["edits"])
        caller.agent.step(caller.request, [380])
    assert 0 < compactions < 15
    (note,) = notes
    assert "the system prompt and the tools take about 62," in note and "raise the budget" in note


def test_an_overflow_shrinks_a_request_whose_budget_had_already_given_way(server):
    caller = with_system(Caller(server, budget=400), 1300)
    caller.agent.step(caller.request, [1500])
    first = size(caller.prepare())
    observe(server, caller.result, 400, error("Input is too long for requested model."))
    assert size(caller.prepare()) < 0.85 * first


def test_a_long_first_message_uses_the_budget_and_a_cut_in_it_is_told_of(server):
    request = start("anthropic") | {"messages": [user(words(57_000)), assistant("I have read it."), user("Why?")]}
    assert not prepared(server, request, budget=60_000, counter="ratio")["changed"]
    request["messages"] += [assistant(words(4000)), user("And then?")]
    result = prepared(server, request, budget=60_000, counter="ratio")
    assert 45_000 < size(result["request"]) <= 60_000
    assert holds(result["request"], words(57_000)) or "requestClipped" in result["noteCodes"]


def test_the_header_for_a_long_window_is_honoured_unless_a_local_server_answers(server):
    request = start("anthropic", model="claude-sonnet-4-5") | {"messages": [user("Go.")]}
    headers = {"anthropic-beta": "other,context-1m-2025-08-07"}
    cases = [{}, {"headers": headers}, {"headers": headers, "serverWindow": 8000}]
    budgets = [prepared(server, request, conversationId=str(n), **case)["budget"] for n, case in enumerate(cases)]
    assert budgets == [183_616, 983_616, 6000]


def test_thinking_that_is_refused_after_the_store_was_lost_goes_for_one_retry(server):
    caller = Caller(server, thinks=True)
    caller.run(40)
    # Under another id nothing is known of the cuts, and so of what each reply was signed over.
    params = {"conversationId": "lost", "budget": 100_000}
    first = prepared(server, caller.request, **params)
    with pytest.raises(AssertionError, match="voided thinking"):
        check(caller.agent, first["request"])
    refusal = error("messages.41.content.0: Invalid `signature` in `thinking` block")
    observed = observe(server, first, 400, refusal)
    assert (observed["retry"], observed["overflow"], "thinking" in observed["note"]) == (True, False, True)
    second = prepared(server, caller.request, **params)
    check(caller.agent, second["request"])
    assert not observe(server, second, 400, refusal)["retry"]


@pytest.mark.parametrize("name", ["anthropic", "openai-chat"])
def test_deepseek_gets_every_reply_with_its_reasoning(server, name):
    agent = Agent(name, thinks=True, model="deepseek-reasoner")
    request, compactions = agent.loop(0), 0
    for number in range(40):
        if number % 9 == 8:
            listed(request).extend([*agent.reply(request)[0], agent.user()])
        agent.step(request, [200])
        for reply in filter(is_reply, listed(request) if name == "openai-chat" else ()):
            reply.setdefault("reasoning_content", agent.text(20))
        result = prepared(server, request, budget=5000)
        compactions += bool(result["edits"])
        for reply in filter(is_reply, listed(result["request"])):
            assert any(each.get("thinking") or each.get("reasoning_content") for each in objects(reply)), number
    assert compactions > 2


COUNTS = [
    ("anthropic", "/v1/messages", "/v1/messages/count_tokens", lambda body: body),
    ("openai-responses", "/v1/responses", "/v1/responses/input_tokens", lambda body: body),
    ("gemini", "/models/{}:generateContent", "/models/{}:countTokens", lambda body: {"generateContentRequest": body}),
    ("bedrock-converse", "/model/{}/converse", "/model/{}/count-tokens", lambda body: {"input": {"converse": body}}),
]


@pytest.mark.parametrize(("name", "path", "count_path", "wrap"), COUNTS)
def test_a_count_is_of_the_request_that_its_conversation_sends(server, name, path, count_path, wrap):
    caller = Caller(server, name, thinks=True, recall=True)
    caller.params |= {"format": None, "model": None, "url": path.format(caller.agent.model)}
    caller.run(40)
    params = caller.params | {"url": count_path.format(caller.agent.model), "dryRun": True}
    counted = prepared(server, wrap(caller.request), **params)["request"]
    assert counted == wrap(caller.prepare()) != wrap(caller.request)


def test_a_count_of_bare_contents_gains_no_field(server, home):
    (home / "config.toml").write_text("[presets.careful.sections]\nRules = 'Never push.'")
    request = {"contents": listed(Agent("gemini").loop(40))}
    params = {"budget": 3000, "recall": True, "preset": "careful", "dryRun": True}
    sent = prepared(server, request, url="/models/gemini-3-pro:generateContent", **params)["request"]
    counted = prepared(server, request, url="/models/gemini-3-pro:countTokens", **params)["request"]
    assert (holds(sent, "Never push."), counted) == (True, {"contents": sent["contents"]})


@pytest.mark.parametrize(
    "name", ["anthropic", "openai-chat", "openai-responses", "gemini", "bedrock-converse", "ollama"]
)
def test_a_guard_covers_the_definitions_of_tools(server, home, name):
    (home / "config.toml").write_text("[guards.tickets]\npatterns.ticket = 'ACME-\\d+'")
    request = json.loads(json.dumps(Agent(name).loop(1)).replace("Read a file.", "Read ACME-12."))
    result = prepared(server, request, guardAppends="redact", guards=["tickets"])
    assert (holds(result["request"], "ACME-12"), holds(result["request"], "Read ")) == (False, True)
