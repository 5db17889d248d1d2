"""Sub-agents, through the Python client and the real SDKs, against the loopback provider."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest

from tests.engine.guards.test_guards import api_key, stored_bytes
from tests.stand_ins.agent import holds
from ullage_client import AsyncClient, Client
from ullage_protocol.agents import HookEvent
from ullage_protocol.errors import UllageError

READ = [{"path": "notes"}]


@pytest.fixture
def heard():
    """`events` and `waiting` gather what the server sends; `answers` holds a hook's answer by event."""
    return type("Heard", (), {"events": [], "waiting": [], "answers": {}, "reads": []})


@pytest.fixture
def client(configure, heard):
    def hook(call):
        heard.events.append((call["name"], call["event"], call["payload"]))
        answer = heard.answers.get((call["name"], call["event"]), {})
        return answer() if callable(answer) else answer

    with Client(handlers={"client/hook": hook, "agent/waiting": heard.waiting.append}) as client:

        @client.tool
        def read(path: str, idempotency_key: str) -> str:
            """Read a file."""
            heard.reads.append(idempotency_key)
            time.sleep(30 if path == "slow" else 0)
            return {"notes": "Buy lemons. " * 400, "slow": "", "key": api_key()}[path]

        yield client


def register(client, name="reader", **more):
    client.call(
        "agent/register",
        {"name": name, "model": "local", "systemPrompt": f"You are {name}.", "tools": ["read"], **more},
    )


def run(client, message="Go.", **more):
    return client.call("agent/run", {"name": "reader", "message": message, **more})


def failure(client, **more):
    with pytest.raises(UllageError) as caught:
        run(client, **more)
    if session := caught.value.data.get("sessionId"):
        assert client.call("context/lint", {"sessionId": session})["problems"] == []
    return caught.value


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_child_reads_much_and_its_parent_pays_but_stays_small(client, provider, configure):
    client.session_create(session_id="parent", request=[{"role": "user", "content": "Plan."}])
    client.section_set(session_id="parent", label="Rules", content="No tabs.")
    before, spent = client.context_snapshot(session_id="parent").used_tokens, 0
    for api in ("anthropic", "openai-chat", "openai-responses"):
        configure(api, "context_window = 6000")
        provider.script, provider.window, provider.thinks = [READ] * 8 + [{"text": "Lemons."}], 6000, True
        register(client)
        steps = []
        result = client.call(
            "agent/run", {"name": "reader", "message": "Go.", "sessionId": "parent"}, on_progress=steps.append
        )
        assert (result["response"], result["turns"], provider.rejected) == ("Lemons.", 9, [])
        assert "reader: turn 9" in [step.message for step in steps]
        assert all(
            holds(provider.requests[-1], text) for text in ("You are reader.", "No tabs.", "Read a file.", "Go.")
        )
        assert not holds(provider.requests[-1], "idempotency")
        assert client.context_snapshot(session_id=result["sessionId"]).compacted
        spent += result["usage"]["inputTokens"]
    report = client.context_report(session_id="parent")
    assert (report.used_tokens, report.sub_agents.calls, report.sub_agents.input_tokens) == (before, 27, spent)
    assert client.session_get(session_id="parent").state.token_usage.input_tokens == spent
    assert [agent.name for agent in client.agent_list().agents] == ["reader"]


def test_tool_faults_go_back_to_the_model(client, provider, heard):
    retry = {"maximumAttempts": 2, "initialInterval": 0.01}
    register(client, toolOptions={"timeoutSeconds": 0.5, "retry": retry})
    provider.script = [{"tool": "write", "calls": READ}, [{"path": 5}, {"path": "missing"}, {"path": "slow"}]]
    assert run(client)["turns"] == 3
    results = [message["content"] for message in provider.requests[-1]["messages"] if message["role"] == "tool"]
    for result, cause in zip(
        results, ["tool not found: write", "invalid input: $.path", "KeyError", "timed out"], strict=True
    ):
        assert (result.startswith("Error: "), cause in result) == (True, True), result
    missing, first_try, second_try = heard.reads
    assert missing != first_try == second_try
    with pytest.raises(UllageError, match="write, which is not registered"):
        register(client, tools=["write"])


def test_limits_and_failures_still_return_the_usage(client, provider, configure):
    provider.default = READ * 2
    for limit, message, turns in [
        ({"maxTurns": 2}, "max turns reached (2)", 2),
        ({"maxToolCalls": 3}, "tool call limit of 3 would be exceeded (2 + 2 calls)", 2),
        ({"maxOutputTokens": 1}, "output token limit of 1 exceeded", 1),
        ({"maxTotalTokens": 500}, "total token limit of 500 exceeded", 2),
    ]:
        register(client, **limit)
        error = failure(client)
        assert (error.kind, message in error.message, error.data["turns"]) == ("limitReached", True, turns), (
            error.message
        )
        assert error.data["usage"]["inputTokens"] > 0
    configure(more="max_retries = 0")
    register(client, modelOptions={"retry": {"maximumAttempts": 3, "initialInterval": 0.01}})
    provider.script = [500, 429, READ, 401]
    error = failure(client)
    assert (error.kind, "401" in error.message, error.data["turns"]) == ("modelError", True, 1)


def test_many_runs_come_back_in_order_and_fail_alone(client, provider):
    together = threading.Barrier(3, timeout=30)

    def answer(request):
        together.wait()
        message = request["messages"][-1]["content"]
        return 401 if message == "b" else {"text": message.upper()}

    provider.default = answer
    register(client)
    runs = [{"name": "reader", "message": each} for each in "abc"] + [{"name": "nobody", "message": "d"}]
    outcomes = client.call("agent/runMany", {"runs": runs})["outcomes"]
    assert [each["result"]["response"] if each["result"] else each["error"]["data"]["kind"] for each in outcomes] == [
        "A",
        "modelError",
        "C",
        "notFound",
    ]


def test_spawning_is_bounded_by_depth_and_by_the_limits_above(client, provider):
    spawn = {"tool": "spawn", "calls": [{"name": "helper", "message": "Look."}]}
    register(client, "helper", tools=["spawn", "read"], maxDepth=2)
    register(client, tools=["spawn"])
    provider.script = [spawn, spawn, {"text": "Deep enough."}]
    result = run(client)
    assert holds(provider.requests[2], "max depth exceeded: 2")
    assert (holds(provider.requests[3], "Deep enough."), result["turns"]) == (True, 2)
    assert (
        result["usage"]["inputTokens"]
        == client.session_get(session_id=result["sessionId"]).state.token_usage.input_tokens
    )
    assert "max depth exceeded: 1" in failure(client, sessionId=result["sessionId"]).message
    register(client, tools=["spawn"], maxToolCalls=2)
    provider.script = [spawn, READ, READ]
    run(client)
    assert holds(provider.requests[-1], "tool call limit of 2")


def test_hooks(client, provider, heard, configure):
    configure(more="context_window = 3000")
    for name in ("first", "second"):
        client.hook_register(name=name, events=list(get_args(HookEvent)))
    register(client)
    heard.answers["first", "PreLlmCall"] = {"action": "skip"}
    provider.script = [READ] * 3
    run(client)
    events = [event for name, event, _ in heard.events if name == "second"]
    assert events[:7] == [
        "SessionStart",
        "LoopIteration",
        "PreLlmCall",
        "PostLlmCall",
        "PreToolExecution",
        "PostToolExecution",
        "LoopIteration",
    ]
    assert (set(events), events[-1]) == (set(get_args(HookEvent)), "SessionEnd")
    heard.answers["first", "PreToolExecution"] = {"action": "skip", "reason": "not today"}
    provider.script = [READ]
    run(client)
    assert (holds(provider.requests[-1], "Tool call skipped: not today"), len(heard.reads)) == (True, 3)
    for answer, message in [
        ({"action": "terminate", "reason": "enough"}, "terminated by hook: enough"),
        (lambda: 1 / 0, "first failed"),
    ]:
        heard.answers["first", "PreToolExecution"], provider.script = answer, [READ * 2]
        error = failure(client)
        assert (error.kind, message in error.message) == ("terminated", True)


def test_a_tripwire_ends_the_run_before_anything_is_stored_sent_or_released(client, provider, home, heard):
    register(client)
    assert failure(client, message=api_key()).kind == "tripwire"
    assert provider.requests == []
    for script in ({"text": api_key()}, [{"path": api_key()}], [*READ, {"path": "key"}]):
        provider.script = [script]
        error = failure(client)
        assert (error.kind, error.data["usage"]["outputTokens"] > 0) == ("tripwire", True)
    assert api_key()[20:40].encode() not in stored_bytes(home) + repr(provider.requests).encode()
    register(client, guardrails=False)
    assert run(client, api_key())["turns"] == 1
    client.session_create(session_id="parent", guard_appends="reject")
    assert failure(client, message=api_key(), sessionId="parent").kind == "tripwire"


def test_approval_and_cancellation(client, provider, heard):
    register(client, approve=["read"])
    provider.script = [[*READ, *READ, *READ]]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(failure, client, runId="r")
        for count, approved in [(1, True), (2, False)]:
            until(lambda: len(heard.waiting) == count)  # noqa: B023
            assert (client.agent_status(run_id="r").status, len(heard.reads)) == ("waiting", count - 1)
            client.agent_signal(run_id="r", call_id=heard.waiting[-1]["callId"], approved=approved, reason="too much")
        until(lambda: len(heard.waiting) == 3)
        client.agent_cancel(run_id="r")
        assert running.result().kind == "cancelled"
    results = client.session_get(session_id="r").request["messages"][-3:]
    assert [
        cause in each["content"] for each, cause in zip(results, ["lemons", "too much", "cancelled"], strict=True)
    ] == [True] * 3


async def test_cancelling_the_request_stops_a_running_tool(configure, provider):
    started = asyncio.Event()
    async with AsyncClient() as client:

        async def read(path: str) -> str:
            started.set()
            await asyncio.sleep(60)

        await client.tool(read)
        await client.agent_register(name="reader", model="local", system_prompt="", tools=["read"])
        provider.script = [READ]
        running = asyncio.ensure_future(client.agent_run(name="reader", message="Go.", run_id="r"))
        await asyncio.wait_for(started.wait(), 60)
        running.cancel()
        while (await client.agent_status(run_id="r")).status != "failed":
            await asyncio.sleep(0.05)
        assert "cancelled" in (await client.session_get(session_id="r")).request["messages"][-1]["content"]


def test_the_blocking_client_runs_an_async_tool_whose_key_is_no_secret(client, provider):
    @client.tool
    async def read(path: str, idempotency_key: str) -> str:
        return f"ULLAGE_IDEMPOTENCY_KEY={idempotency_key}"

    provider.script = [READ, lambda request: {"text": request["messages"][-1]["content"]}]
    register(client)
    assert run(client)["response"].startswith("ULLAGE_IDEMPOTENCY_KEY=")


def test_deleting_a_run_deletes_the_agents_that_it_spawned(client, provider):
    def stored():
        return {each.session_id for each in client.session_list().sessions}

    spawn = {"tool": "spawn", "calls": [{"name": "helper", "message": "Look."}]}
    register(client, "helper", tools=["spawn"], maxDepth=3)
    register(client, tools=["spawn"])
    client.session_create(session_id="parent")
    provider.script = [spawn, spawn]
    run(client, runId="r", sessionId="parent")
    client.session_create(session_id="fork", fork_of="r")
    for name in ("fork", "parent"):
        client.session_delete(session_id=name)
    assert len(stored()) == 3
    client.session_delete(session_id="r")
    assert stored() == set()
