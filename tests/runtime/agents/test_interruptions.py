"""Runs whose client, server, store or config goes away, and runs that are cut short."""

import signal
import subprocess
import sys
import threading
import time

import pytest

from tests.clients.python.support import ullage
from tests.runtime.agents.test_runs import until

DURABLE = "[durable]\nurl = 'sqlite'\n"
COMMANDS = "[tools.read]\ncommand = ['cat']\n[sandbox]\nkind = 'none'\n"


def register(server, name="a", **more):
    server.call("agent/register", name=name, model="local", systemPrompt="", **more)


def with_tool(server, *events):
    server.call("tool/register", name="read")
    if events:
        server.call("hook/register", name="watch", events=list(events))
    register(server, tools=["read"])
    return server


def answer(server, method, result):
    asked = server.next_message()
    assert asked["method"] == method
    server.send({"jsonrpc": "2.0", "id": asked["id"], "result": result})


def cancel(server, request_id):
    server.send({"jsonrpc": "2.0", "method": "$/cancelRequest", "params": {"id": request_id}})
    return server.next_message()


def test_a_stopped_server_leaves_a_durable_run_to_be_resumed(configure, provider, start_server):
    configure(more=DURABLE)
    provider.script, first = [[{}], {"text": "Done."}], with_tool(start_server())
    first.begin("agent/run", name="a", message="Go.", runId="r")
    assert first.next_message()["method"] == "client/tool"
    first.process.send_signal(signal.SIGTERM)
    assert "agent/resume" in first.next_message()["error"]["message"]
    assert first.process.wait(30) == 0
    second = with_tool(start_server())
    second.begin("agent/resume", runId="r")
    answer(second, "client/tool", {"content": "Lemons."})
    assert (second.next_message()["result"]["response"], len(provider.requests)) == ("Done.", 2)


@pytest.mark.parametrize("waits_for", ["client/tool", "agent/waiting"])
def test_a_local_run_ends_when_it_needs_a_client_that_has_gone(configure, provider, start_server, waits_for):
    provider.default, server = [{}], with_tool(start_server())
    register(server, tools=["read"], approve=["read"] if waits_for == "agent/waiting" else [])
    server.begin("agent/run", name="a", message="Go.", runId="r")
    assert server.next_message()["method"] == waits_for
    server.process.send_signal(signal.SIGTERM)
    assert server.next_message()["error"]["data"]["turns"] == len(provider.requests) == 1
    assert server.process.wait(30) == 0


def test_a_crash_in_a_hook_does_not_repeat_the_call_before_it(configure, provider, start_server):
    configure(more=DURABLE)
    provider.script, first = [[{}], {"text": "Done."}], with_tool(start_server(), "PostToolExecution")
    first.begin("agent/run", name="a", message="Go.", runId="r")
    answer(first, "client/tool", {"content": "Lemons."})
    assert first.next_message()["method"] == "client/hook"
    first.kill()
    second = with_tool(start_server(), "PostToolExecution")
    second.begin("agent/resume", runId="r")
    answer(second, "client/hook", {})
    assert second.next_message()["result"]["response"] == "Done."


@pytest.mark.slow
def test_a_long_outage_is_reported_and_the_run_survives_it(configure, provider, postgres, start_server):
    configure(more=f"{COMMANDS}[store]\nurl = '{postgres.url}'\n[durable]\nurl = '{postgres.url}'")
    provider.script, server = [lambda request: (postgres.crash(), [{}])[1], {"text": "Done."}], start_server()
    register(server, tools=["read"])
    assert server.error("agent/run", name="a", message="Go.", runId="r").kind == "unavailable"
    postgres.start()
    assert (server.call("agent/resume", runId="r")["response"], len(provider.requests)) == ("Done.", 2)


def test_a_config_that_is_broken_for_a_moment_is_waited_out(configure, provider, server, home):
    configure(more=COMMANDS)
    register(server, tools=["read"])

    def break_config(request):
        (home / "config.toml").write_text("[")
        threading.Timer(1, lambda: configure(more=COMMANDS)).start()
        return [{}]

    provider.script, provider.default = [break_config], {"text": "Done."}
    assert server.call("agent/run", name="a", message="Go.", runId="r")["response"] == "Done."
    assert server.call("context/lint", sessionId="r")["problems"] == []


def test_cancelling_reaches_a_pause_and_a_queue_with_no_worker(configure, provider, start_server):
    configure(more=DURABLE)
    provider.default, server = 500, start_server()
    register(server, modelOptions={"retry": {"maximumAttempts": 2, "initialInterval": 50}})
    for run_id, queue in (("r", False), ("R", True)):
        request_id = server.begin("agent/run", name="a", message="Go.", runId=run_id, queue=queue)
        until(lambda: provider.requests)
        time.sleep(3)
        began = time.monotonic()
        assert cancel(server, request_id)["error"]["data"]["turns"] == 0
        assert time.monotonic() - began < 20


def test_a_cancelled_batch_keeps_what_had_finished(configure, provider, server):
    provider.default = lambda request: {"text": "Done."} if request["messages"][-1]["content"] == "fast" else "slow"
    register(server)
    runs = [{"name": "a", "message": each, "runId": each} for each in ("fast", "slow")]
    request_id = server.begin("agent/runMany", runs=runs)
    until(lambda: len(provider.requests) == 2 and server.call("agent/status", runId="fast")["status"] == "finished")
    fast, slow = cancel(server, request_id)["result"]["outcomes"]
    assert (fast["result"]["response"], slow["error"]["data"]["runId"]) == ("Done.", "slow")


def test_limits_hold_without_reported_usage_and_a_cut_answer_is_marked(configure, provider, server):
    configure(more=COMMANDS)
    provider.script, provider.reports_usage = ["cut", [{"text": "word " * 500}]], False
    register(server)
    assert server.call("agent/run", name="a", message="Go.")["cutOff"]
    register(server, tools=["read"], maxTotalTokens=100)
    assert "total token limit" in server.error("agent/run", name="a", message="Go.").message


def test_a_child_keeps_to_its_own_time(configure, provider, server):
    configure(more=COMMANDS)
    register(server, tools=["spawn"])
    register(server, "child", tools=["read"], maxDepth=2, maxSeconds=0.5)
    spawn = {"tool": "spawn", "calls": [{"name": "child", "message": "Go."}]}
    provider.script = [spawn, lambda request: (time.sleep(0.6), [{}])[1]]
    server.call("agent/run", name="a", message="Go.")
    assert "time limit" in provider.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("password", ["sec/retpart", "se@cretpart"])
def test_a_password_that_was_not_escaped_is_not_shown(home, password):
    (home / "config.toml").write_text(f"[store]\nurl = 'postgresql://u:{password}@127.0.0.1/db'")
    said = ullage("sessions", "list", "--no-daemon").stderr
    assert ("Percent-encode" in said, "retpart" in said) == (True, False)


def test_another_client_of_the_same_daemon_takes_over(configure, provider):
    configure(more=DURABLE)
    provider.script = [[{}], lambda request: {"text": request["messages"][-1]["content"]}]
    script = """
import os, sys
from ullage_client import Client
with Client(daemon=True) as client:
    @client.tool
    def read() -> str:
        return "Lemons." if sys.argv[1] == "resume" else os._exit(0)
    client.agent_register(name="a", model="local", system_prompt="", tools=["read"])
    if sys.argv[1] == "run":
        client.agent_run(name="a", message="Go.", run_id="r")
    print(client.agent_resume(run_id="r").response)
"""
    try:
        said = [
            subprocess.run([sys.executable, "-c", script, part], capture_output=True, text=True, timeout=60)
            for part in ("run", "resume")
        ]
    finally:
        ullage("daemon", "stop")
    assert ([each.stdout for each in said], len(provider.requests)) == (["", "Lemons.\n"], 2), said


@pytest.mark.parametrize("more", ["", DURABLE])
def test_a_cancel_that_comes_as_a_run_starts_is_never_lost(configure, provider, start_server, more):
    configure(more=more)
    provider.default, server = "slow", start_server()
    register(server, guardrails=False)
    server.begin("agent/run", name="a", message="Go.", runId="r")
    server.begin("agent/cancel", runId="r")
    replies = sorted((server.receive(), server.receive()), key=lambda reply: reply["id"])
    assert (replies[0]["error"]["code"], "result" in replies[1]) == (-32800, True)
    for number in range(12):
        request_id = server.begin("agent/run", name="a", message="Go.", runId=f"r{number}")
        time.sleep(number * 0.002)
        error = cancel(server, request_id)["error"]
        stored = [each["sessionId"] for each in server.call("session/list")["sessions"]]
        assert (error["code"], "changed nothing" in error["message"]) == (-32800, f"r{number}" not in stored)


@pytest.mark.parametrize("more", ["", DURABLE])
@pytest.mark.parametrize(("method", "params"), [("shutdown", {}), ("session/delete", {"sessionId": "r"})])
def test_a_waiting_run_outlasts_neither_its_session_nor_a_shutdown(
    configure, provider, start_server, more, method, params
):
    configure(more=COMMANDS + more)
    provider.default, server = [{}], start_server()
    register(server, tools=["read"], approve=["read"])
    server.begin("agent/run", name="a", message="Go.", runId="r")
    assert server.next_message()["method"] == "agent/waiting"
    server.begin(method, **params)
    replies = sorted((server.receive(), server.receive()), key=lambda reply: reply["id"])
    assert ("error" in replies[0], "result" in replies[1], server.close()) == (True, True, 0)


def test_waiting_for_another_servers_run_repeats_nothing(configure, provider, start_server):
    configure(more=COMMANDS + DURABLE)
    go_on, first, second = threading.Event(), start_server(), start_server()
    provider.script = [[{}], lambda request: (go_on.wait(60), {"text": "Done."})[1]]
    register(first, tools=["read"], approve=["read"])
    first.begin("agent/run", name="a", message="Go.", runId="r")
    call = first.next_message()["params"]
    for each in first, second:
        each.begin("agent/resume", runId="r", waitOnly=True)
        assert each.next_message()["params"] == call
    second.call("agent/signal", runId="r", callId=call["callId"], approved=True)
    until(lambda: len(provider.requests) >= 2)
    time.sleep(2)  # a server that had taken the run over would call the model too
    go_on.set()
    assert [each.receive()["result"]["response"] for each in (first, first, second)] == ["Done."] * 3
    assert len(provider.requests) == 2


def test_too_many_runs_are_refused_and_the_rest_are_still_heard(configure, provider, start_server):
    provider.default, server = "slow", start_server()
    register(server, guardrails=False)
    server.call("hook/register", name="watch", events=["SessionStart"])
    for _ in range(129):
        server.begin("agent/run", name="a", message="Go.")
    errors = []
    while len(errors) < 129:
        message = server.next_message()
        if "method" in message:
            server.send({"jsonrpc": "2.0", "id": message["id"], "result": {"action": "terminate", "reason": "heard"}})
        else:
            errors.append(message["error"]["message"])
    assert [sum(words in each for each in errors) for words in ("at most 128 runs", "heard")] == [1, 128]
