"""Runs and sessions through killed processes and a restarted database."""

import collections
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.clients.python.support import ULLAGE, output
from tests.runtime.agents.test_runs import until
from tests.support import ROOT, RpcError, user
from ullage_client import Client


def counting_model(steps):
    """Calls `read` with NAME-0, NAME-1 and so on, then answers."""

    def answer(request):
        listed = request["messages"]
        name = next(each["content"] for each in listed if each["role"] == "user")
        done = sum(each["role"] == "assistant" for each in listed)
        return [{"path": f"{name}-{done}"}] if done < steps else {"text": f"{name} is done."}

    return answer


def times_asked(provider):
    return collections.Counter(json.dumps(request["messages"]) for request in provider.requests)


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_second_daemon_finishes_what_a_killed_one_began(request, configure, provider, home, database):
    url = "sqlite" if database == "sqlite" else request.getfixturevalue("postgres").url
    configure(
        more=f"[models.other]\napi = 'anthropic'\nmodel = 'tiny'\nbase_url = '{provider.url}'\n[durable]\nurl = '{url}'"
    )
    provider.default, calls, killed = counting_model(4), [], threading.Event()

    def connect():
        client = Client()

        @client.tool
        def read(path: str, idempotency_key: str) -> str:
            calls.append((path, idempotency_key))
            if path.endswith("-2"):
                killed.wait(60)
            return path

        return client

    with connect() as first, ThreadPoolExecutor() as pool:
        first.session_create(session_id="parent")
        for name, model in [("a", "local"), ("b", "other")]:
            first.agent_register(name=name, model=model, system_prompt="Count.", tools=["read"])
        runs = [{"name": name, "message": name, "runId": name, "sessionId": "parent"} for name in "ab"]
        running = pool.submit(first.call, "agent/runMany", {"runs": runs})
        until(lambda: len(calls) == 6 or running.done())
        os.kill(first.daemon_status().pid, signal.SIGKILL)
        killed.set()
        assert running.exception(), running.result()
    with connect() as second, ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda name: second.agent_resume(run_id=name), "ab"))
        assert [(each.response, each.turns) for each in results] == [("a is done.", 5), ("b is done.", 5)]
        assert second.agent_resume(run_id="a") == results[0]
        assert second.session_get(session_id="parent").state.token_usage.input_tokens == sum(
            each.usage.input_tokens for each in results
        )
    assert list(times_asked(provider).values()) == [1] * 10
    # Only the calls that the kill interrupted were made again, each with the key that it had.
    assert sorted(path for (path, _), times in collections.Counter(calls).items() if times > 1) == ["a-2", "b-2"]
    assert len(calls) == 10
    if database == "sqlite":
        assert (home / "runs.sqlite").stat().st_mode & 0o077 == 0
        stored = sqlite3.connect(home / "runs.sqlite").execute(
            "SELECT output FROM operation_outputs WHERE output NOT NULL"
        )
        assert {type(json.loads(text)) for (text,) in stored} == {dict}


@pytest.mark.slow
def test_a_long_run_continues_as_new_and_waits_for_approval_across_a_crash(configure, provider, start_server, home):
    tools = "[tools.read]\ncommand = ['cat']\n[tools.last]\ncommand = ['cat']\n[sandbox]\nkind = 'none'\n"
    configure(more=f"context_window = 100000\n{tools}[durable]\nurl = 'sqlite'")
    provider.script = [500, 500, 500, *[[{}]] * 55, {"tool": "last", "calls": [{}]}]
    first, retry = start_server(), {"retry": {"maximumAttempts": 2, "initialInterval": 0.1}}
    first.call(
        "agent/register",
        name="a",
        model="local",
        systemPrompt="",
        tools=["read", "last"],
        approve=["last"],
        maxTurns=60,
        modelOptions=retry,
    )
    first.begin("agent/run", name="a", message="Go.", runId="r")
    call_id = first.next_message()["params"]["callId"]
    first.kill()
    second = start_server()
    assert second.call("agent/status", runId="r")["waitingFor"]["callId"] == call_id
    second.call("agent/signal", runId="r", callId=call_id, approved=True)
    assert second.error("agent/signal", runId="r", callId=call_id, approved=False).kind == "conflict"
    assert (second.call("agent/resume", runId="r")["turns"], len(provider.requests)) == (57, 60)
    assert sqlite3.connect(home / "runs.sqlite").execute("SELECT count(*) FROM workflow_status").fetchone() == (2,)
    second.call("session/delete", sessionId="r")
    for table in ("workflow_status", "operation_outputs"):
        assert sqlite3.connect(home / "runs.sqlite").execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)
    assert second.close() == 0


def test_a_damaged_run_is_deleted_whole_and_before_the_next_request(configure, start_server, home):
    configure(more="[durable]\nurl = 'sqlite'")
    server = start_server()
    server.call("agent/register", name="a", model="local", systemPrompt="")
    server.call("agent/run", name="a", message="Find the zebra.", runId="r")
    assert server.close() == 0
    journal, server = home / "sessions/r.jsonl", start_server()
    journal.write_bytes(journal.read_bytes().replace(b"zebra", b"z3bra"))
    server.begin("session/delete", sessionId="r")
    server.begin("session/create", sessionId="r")
    assert ["result" in server.receive() for _ in range(2)] == [True, True]
    assert server.call("session/load", sessionId="r")["messageCount"] == 0
    assert sqlite3.connect(home / "runs.sqlite").execute("SELECT count(*) FROM workflow_status").fetchone() == (0,)


@pytest.mark.slow
def test_a_worker_is_killed_and_the_database_restarts(configure, provider, postgres, start_server):
    shared = f"[store]\nurl = '{postgres.url}'\n[durable]\nurl = '{postgres.url}'\n"
    configure(more=f"[tools.read]\ncommand = ['cat']\n[sandbox]\nkind = 'none'\n{shared}")
    answer, reached, go_on = counting_model(4), threading.Event(), threading.Event()
    provider.default = answer
    provider.script = [answer, answer, lambda request: (reached.set(), go_on.wait(60), answer(request))[2]]
    server, workers = start_server(), []

    def start_worker():
        workers.append(subprocess.Popen([*ULLAGE, "worker"], stderr=subprocess.PIPE))
        assert b"serving" in workers[-1].stderr.readline()

    try:
        start_worker()
        server.call("agent/register", name="a", model="local", systemPrompt="", tools=["read"])
        server.begin("agent/run", name="a", message="a", runId="r", queue=True)
        assert reached.wait(60)
        workers[0].kill()
        go_on.set()
        server.kill()
        start_worker()
        server = start_server()
        assert server.call("agent/status", runId="r")["status"] == "running"
        postgres.crash()
        postgres.start()
        assert server.call("agent/resume", runId="r")["response"] == "a is done."
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    assert sorted(times_asked(provider).values()) == [1, 1, 1, 1, 2]


def test_four_daemons_lose_nothing_through_an_outage(postgres, home, start_server):
    (home / "config.toml").write_text(f"[store]\nurl = '{postgres.url}'")
    servers, outages, done = [start_server() for _ in range(4)], [], []
    servers[0].call("session/create", sessionId="s")

    def write(who):
        for text in (f"{who}.{number}" for number in range(50)):
            while text not in done:
                try:
                    servers[who].call("session/append", sessionId="s", messages=[user(text)], idempotencyKey=text)
                    done.append(text)
                except RpcError as error:
                    outages.append(error)
                    time.sleep(0.1)

    with ThreadPoolExecutor(4) as pool:
        writers = pool.map(write, range(4))
        until(lambda: len(done) > 60)
        postgres.crash()
        until(lambda: outages)
        postgres.start()
        list(writers)
    assert {(each.kind, "Cannot reach" in each.message, "unused-password" in each.message) for each in outages} == {
        ("unavailable", True, False)
    }
    stored = [each["content"] for each in start_server().call("session/get", sessionId="s")["request"]["messages"]]
    assert sorted(stored) == sorted(done)
    assert len(stored) == 200


def test_sessions_are_copied_between_stores(postgres, home, start_server):
    server = start_server()
    for name in "ab":
        server.call("session/create", sessionId=name, request=[user(f"\0 \ud800 {name}")])
    before = server.call("session/get", sessionId="a")
    (home / "config.toml").write_text(f"[store]\nurl = '{postgres.url}'")
    assert "Restart" in server.error("session/append", sessionId="a", messages=[]).message
    assert output("sessions", "copy", "--to", "postgres", "--no-daemon") == "Copied 2 session(s).\n"
    server = start_server()
    assert server.call("session/get", sessionId="a") == before
    server.call("session/append", sessionId="a", messages=[user("later")])
    server.call("session/delete", sessionId="b")
    server.call("session/create", sessionId="b")
    copied = server.call("session/copy", to="files")
    assert (copied["copied"], [each["sessionId"] for each in copied["problems"]]) == (["a"], ["b"])
    assert "later" in (home / "sessions/a.jsonl").read_text()


def test_the_default_install_imports_no_extra():
    extras = "anthropic openai mcp psycopg dbos sqlalchemy"
    script = "import sys, ullage_client\nfrom ullage_server.__main__ import main\nmain()\n"
    script += f"sys.exit(any(map(sys.modules.get, {extras.split()})))"
    request = {"jsonrpc": "2.0", "id": 1, "method": "context/fit", "params": {"request": [user("a")], "model": "gpt-5"}}
    assert (
        b"tokensAfter"
        in subprocess.run(
            [sys.executable, "-c", script], input=json.dumps(request).encode(), capture_output=True, check=True
        ).stdout
    )


def test_the_example_in_the_manual(configure, provider, tmp_path):
    (tmp_path / "notes.md").write_text("Buy lemons.")
    provider.script = [[{"path": "notes.md"}], lambda request: {"text": request["messages"][-1]["content"]}]
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/agents.md").read_text(), re.S)
    assert (
        subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True).stdout
        == "Buy lemons.\n"
    )
