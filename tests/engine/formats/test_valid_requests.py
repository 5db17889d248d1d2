"""A request that its provider accepts is never damaged."""

import json

import pytest

from tests.engine.compaction.support import errors
from tests.engine.guards.test_guards import api_key
from tests.stand_ins.agent import MISTRAL, Agent, holds, start
from tests.stand_ins.provider_rules import CHECKS, listed
from tests.support import assistant, user

GO = user("Go.")
USE = {"type": "tool_use", "id": "a", "name": "read", "input": {}}
CALL = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
REFERENCE = {"type": "item_reference", "id": "fc_1"}
PROGRAM = {"type": "program", "id": "p_1", "call_id": "p", "code": "f()", "fingerprint": "x"}


def result(**fields):
    return user([{"type": "tool_result", "tool_use_id": "a", "content": "ok", **fields}])


def claude(*messages, **fields):
    return {"model": "claude-opus-4-5", "max_tokens": 100, "messages": list(messages), **fields}


def gpt(*items):
    return {"model": "gpt-5", "input": [GO, *items]}


VALID = {
    "options alone": claude(GO, {"role": "system", "content": [], "output_config": {"effort": "low"}}, GO),
    "running": claude(
        GO, assistant([USE]), result(status="running"), assistant("Waiting."), result(status="completed")
    ),
    "thread": claude(result(), thread={"type": "continue"}),
    "reused id": claude(GO, assistant([USE]), result(), assistant([USE]), result()),
    "unknown call": claude(GO, assistant([{"type": "new_tool_use", "id": "a"}]), result()),
    "unknown result": claude(GO, assistant([USE]), user([{"type": "new_result", "tool_use_id": "a"}])),
    "unknown to another server": claude(GO, assistant([{"type": "thinking", "thinking": "x"}]), GO, model="kimi-k2"),
    "referenced call": gpt(REFERENCE, OUTPUT),
    "reference without a type": gpt({"id": "fc_1"}, OUTPUT),
    "referenced call, answered late": gpt(REFERENCE, CALL, OUTPUT, assistant("Waiting."), {**OUTPUT, "call_id": "b"}),
    "referenced output": gpt(CALL, {**REFERENCE, "id": "fco_1"}),
    "reasoning, then a reference": gpt(REASONING, REFERENCE, OUTPUT),
    "reasoning, then a program": gpt(REASONING, PROGRAM),
    "reasoning, then the unknown": gpt(REASONING, {"type": "new_kind"}, GO),
    "async": gpt({**CALL, "async": True}, GO),
    "client tool search": gpt({"type": "tool_search_call", "call_id": "a", "execution": "client"}, OUTPUT),
    "unknown output": gpt(CALL, {"type": "new_output", "call_id": "a"}),
    "unknown key": {"model": "gpt-4o", "messages": [GO, {"role": "assistant", "audio": {"id": "x"}}, GO]},
    "snake case": {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "contents": [
            {"parts": [{"text": "Go."}]},
            {"role": "model", "parts": [{"function_call": {"id": "a", "name": "f"}}, {"text": ""}]},
            {"role": "user", "parts": [{"function_response": {"name": "f", "response": {}}}]},
        ],
    },
    "the role that Gemini's SDK gives results": {
        "contents": [
            {"role": "user", "parts": [{"text": "Go."}]},
            {"role": "model", "parts": [{"functionCall": {"name": "f"}}]},
            {"role": "tool", "parts": [{"functionResponse": {"name": "f", "response": {}}}]},
        ]
    },
    "one content": {"contents": {"parts": {"text": "Go."}}},
}


@pytest.mark.parametrize("name", VALID)
def test_it_comes_back_unchanged(server, name):
    assert errors(server.call("context/lint", request=VALID[name])) == []
    fitted = server.call("context/fit", request=VALID[name], budget=9000)
    assert (fitted["changed"], fitted["request"]) == (False, VALID[name])


def test_every_recording_comes_back_unchanged(server, corpus):
    files = [path for path in corpus("cassettes/*.jsonl", "extended/cassettes/*.jsonl") if path.stem != "rejected"]
    for path in files:
        for number, line in enumerate(filter(None, path.read_text("utf-8").split("\n")), 1):
            call = json.loads(line)
            fitted = server.call("context/fit", request=call["request"], model=call["model"], budget=10**6)
            assert (fitted["edits"], fitted["request"]) == ([], call["request"]), (path.name, number)


@pytest.mark.parametrize(
    ("message", "shape"),
    [
        (assistant([{"type": "tool-call", "toolCallId": "a", "toolName": "f", "input": {}}]), "Vercel"),
        ({"role": "tool", "content": [{"type": "tool-result", "toolCallId": "a", "output": {}}]}, "Vercel"),
        ({"role": "user", "id": "1", "parts": [{"type": "text", "text": "Hi"}]}, "Vercel"),
        ({"type": "ai", "content": "Hi"}, "LangChain"),
        ({"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Hi"}]}, "pydantic-ai"),
        ({"type": "function_call", "callId": "a", "name": "f"}, "Agents SDK"),
        ({"type": "function_result", "call_id": "a", "result": "ok"}, "Interactions"),
        ({"role": "user", "parts": "Hi"}, "Gemini's SDK"),
        ({"role": "tool", "toolCallId": "a", "content": "ok"}, "renames `tool_call_id`"),
        ({"role": "user", "words": "Hi"}, "`words`"),
    ],
)
def test_another_shape_is_refused_by_name(server, message, shape):
    for request in ([GO, message], {"messages": [GO, message]}):
        error = server.error("context/fit", request=request, budget=9000)
        assert (error.code, shape in error.message) == (-32602, True), error.message


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ({"contents": [{"parts": [{"text": "Hi"}]}], "config": {"system_instruction": "Be brief."}}, "Gemini's SDK"),
        ({"message": "Hi", "chat_history": []}, "`chat_history`"),
    ],
)
def test_another_body_is_refused_by_name(server, body, shape):
    assert shape in server.error("context/fit", request=body, budget=9000).message


def test_system_notes_outlast_their_steps_within_a_share_and_in_valid_places(server):
    agent = Agent("anthropic")
    request = agent.loop(0)
    for _ in range(40):
        agent.step(request, [100])
        listed(request).append({"role": "system", "content": agent.text(20)})
    fitted = server.call("context/fit", request=request, budget=4000)["request"]
    CHECKS["anthropic"](fitted)
    roles = [message["role"] for message in listed(fitted)]
    assert roles.count("assistant") < roles.count("system") < 40


def test_a_single_instruction_after_a_result_stays(server):
    agent, rule = Agent("openai-chat"), {"role": "developer", "content": "From now on, answer in French."}
    request = agent.loop(40)
    listed(request).insert(4, rule)
    assert rule in listed(server.call("context/fit", request=request, budget=2000)["request"])


@pytest.mark.parametrize("second", [REFERENCE, PROGRAM])
def test_nothing_comes_between_reasoning_and_what_follows_it(server, second):
    request = gpt()
    for n in range(40):
        answer = {"type": "program_output", "result": "word " * 100} if second is PROGRAM else OUTPUT
        own = {"call_id": f"c{n}"} if second is PROGRAM else {}
        request["input"] += [{**REASONING, "id": f"rs_{n}"}, {**second, **own, "id": f"it_{n}"}]
        request["input"].append({**answer, "call_id": f"c{n}", **({} if own else {"output": "word " * 100})})
    items = server.call("context/fit", request=request, budget=800)["request"]["input"]
    kinds = [item["type"] for item in items if "role" not in item]
    assert 0 < len(kinds) < 120
    assert kinds == ["reasoning", second["type"], answer["type"]] * (len(kinds) // 3)
    assert [item.get("role") for item in items[2:]] == [None] * len(kinds)


def test_a_sub_agent_keeps_its_task(server):
    request = Agent("openai-responses").loop(40)
    task = {"type": "agent_message", "author": "/root", "recipient": "/root/a"}
    listed(request).insert(1, task | {"content": [{"type": "input_text", "text": "Count the files."}]})
    assert listed(request)[1] in listed(server.call("context/fit", request=request, budget=1500)["request"])


def test_what_the_provider_has_summarised_stays_and_is_not_counted(server):
    summary = assistant([{"type": "compaction", "content": "So far."}, {"type": "text", "text": "Done."}])
    request = claude(user("word " * 50_000), summary, GO)
    fitted = server.call("context/fit", request=request, budget=4000)
    assert (fitted["request"], fitted["tokensAfter"] < 200) == (request, True)


@pytest.mark.parametrize("model", [MISTRAL, "gemma-3-27b", "my-local-model"])
def test_roles_still_take_turns_for_a_strict_template(server, model):
    request = Agent("openai-chat", model=MISTRAL).loop(80) | {"model": model}
    fitted = server.call("context/fit", request=request, budget=4000)["request"]
    CHECKS["openai-chat"](fitted | {"model": MISTRAL})
    assert holds(fitted, "<ullage-digest>")


def test_a_round_that_loses_its_thinking_keeps_its_cache_mark(server):
    request = Agent("anthropic", thinks=True).loop(30)
    listed(request)[-1]["content"][-1]["cache_control"] = mark = {"type": "ephemeral", "ttl": "1h"}
    last = listed(server.call("context/fit", request=request, budget=4000)["request"])[-1]["content"][-1]
    assert (last["type"], last["cache_control"]) == ("tool_result", mark)


@pytest.mark.parametrize("items", [[CALL, CALL, OUTPUT], [CALL, OUTPUT, CALL]])
def test_the_same_call_twice_becomes_one(server, items):
    assert server.call("context/fit", request=gpt(*items))["request"] == gpt(CALL, OUTPUT)


@pytest.mark.parametrize("name", ["gemini", "bedrock-converse"])
def test_a_session_adds_no_model_to_a_body_that_has_none(server, name):
    agent = Agent(name)
    server.call("session/create", sessionId="s", model=agent.model, system="Be brief.")
    request = agent.loop(2)
    tools = request.get("tools") or request["toolConfig"]["tools"]
    server.call("session/append", sessionId="s", messages=listed(request))
    server.call("session/update", sessionId="s", tools=tools)
    assert server.call("context/fit", sessionId="s")["request"] == request | start(name, "Be brief.") | {
        "contents" if name == "gemini" else "messages": listed(request)
    }


@pytest.mark.parametrize("is_signed", [True, False])
@pytest.mark.parametrize("name", ["gemini", "bedrock-converse"])
def test_redaction_spares_only_thinking_that_is_signed(server, name, is_signed):
    thought = {"text": f"The key is {api_key()}"}
    if name == "gemini":
        seal = {"thoughtSignature": "c2ln"} if is_signed else {}
        reply = {"role": "model", "parts": [thought | {"thought": True} | seal]}
    else:
        seal = {"signature": "c2ln"} if is_signed else {}
        reply = assistant([{"reasoningContent": {"reasoningText": thought | seal}}])
    server.call("session/create", sessionId="s", format=name, guardAppends="redact")
    server.call("session/append", sessionId="s", messages=[Agent(name).user(), reply])
    assert holds(server.call("session/get", sessionId="s")["request"], api_key()) == is_signed
