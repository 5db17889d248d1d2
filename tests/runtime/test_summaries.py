"""Real SDKs against the loopback provider."""

import json
import os
import re
import subprocess
import sys
import threading

import pytest

from tests.engine.guards.test_guards import api_key
from tests.stand_ins.agent import Agent, holds
from tests.stand_ins.provider_rules import check_anthropic
from tests.support import ROOT, user
from ullage_client import Client

APIS = ["anthropic", "openai-chat", "openai-responses"]
STRATEGY = {"kind": "summarization", "summarizer": "local", "preserveRecent": 2, "maxTokens": 3000}


@pytest.fixture
def loop(server, configure):
    request = Agent("anthropic").loop(20)
    server.call("session/create", sessionId="s", request=request)
    return request


@pytest.mark.parametrize("api", APIS)
def test_a_tool_loop_gets_a_real_summary_and_keeps_its_task(server, provider, configure, loop, api):
    configure(api, "context_window = 100000")
    provider.script = [429, 500]
    result = server.call("context/compact", sessionId="s", strategy=STRATEGY)
    task, summary, digest, *tail = result["request"]["messages"]
    assert (task, tail) == (loop["messages"][0], loop["messages"][-2:])
    assert summary == user("[Summary of earlier conversation]\nSummary 3.")
    assert "src/file_" in digest["content"]
    assert result["fits"]
    assert (provider.requests[-1]["temperature"], "tools" in provider.requests[-1]) == (0, False)
    assert server.call("session/get", sessionId="s")["state"]["tokenUsage"]["inputTokens"] > 3000


@pytest.mark.parametrize("api", APIS)
def test_a_failed_summary_changes_nothing_and_fit_goes_on(server, provider, configure, loop, api):
    configure(api, "max_retries = 0\ntimeout_seconds = 1.5\ncontext_window = 100000")
    for fault, cause in [
        ("empty", "empty"),
        ("cut", "cut off"),
        ("refusal", "refused"),
        (500, "500"),
        (401, "401"),
        ("junk", "API"),
        ("slow", "1.5 s"),
    ]:
        provider.script = [fault, fault]
        error = server.error("context/compact", sessionId="s", strategy=STRATEGY)
        assert (error.kind, cause in error.message, "«" in error.message) == ("modelError", True, False), error.message
        fitted = server.call("context/fit", request=loop, budget=1500, summarizer="local")
        assert cause in fitted["notes"][0]
        assert fitted["tokensAfter"] <= 1500
        assert not holds(fitted["request"], "[Summary of")
    got = server.call("session/get", sessionId="s")
    assert (got["revision"], got["request"]) == (1, loop)


@pytest.mark.parametrize("stated_window", [2000, 100_000])
def test_a_history_larger_than_the_summarizers_window_goes_in_chunks(server, provider, configure, loop, stated_window):
    configure(more=f"context_window = {stated_window}")
    provider.window = 2000
    result = server.call("context/compact", sessionId="s", strategy=STRATEGY)
    assert bool(provider.rejected) == (stated_window > 2000)
    prompts = [request["messages"][1]["content"] for request in provider.requests]
    assert len(prompts) > 2
    assert all(f"Summary {number}." in prompt for number, prompt in enumerate(prompts[1:], 1))
    assert all(
        tag in "".join(prompts) for tag in re.findall(r"«\d+ ", json.dumps(loop["messages"][1:-2], ensure_ascii=False))
    )
    assert holds(result["request"], f"Summary {len(prompts)}.")


def test_nothing_old_or_a_dry_run_calls_no_model(server, provider, loop):
    assert not server.call("context/compact", sessionId="s", strategy=STRATEGY | {"preserveRecent": 99})["changed"]
    assert "dry run" in server.call("context/compact", sessionId="s", strategy=STRATEGY, dryRun=True)["notes"][0]
    assert provider.requests == []
    assert server.error("context/fit", sessionId="s", summarizer="nobody").kind == "notFound"


@pytest.mark.parametrize("method", ["context/compact", "context/fit"])
def test_messages_appended_during_a_summary_are_kept(server, provider, configure, method):
    configure(more="context_window = 100000")
    agent = Agent("anthropic", thinks=True)
    request = agent.loop(20)
    server.call("session/create", sessionId="s", request=request)
    asked, appended = threading.Event(), threading.Event()
    provider.script = [lambda _: (asked.set(), appended.wait(30))]
    server.begin(
        method,
        sessionId="s",
        **({"strategy": STRATEGY} if "compact" in method else {"budget": 2500, "summarizer": "local"}),
    )
    assert asked.wait(60)
    later = [*agent.reply(request, text="Finished.")[0], user("One more thing.")]
    server.call("session/append", sessionId="s", messages=later)
    appended.set()
    fitted = server.receive()["result"]["request"]
    check_anthropic(fitted)
    assert all(holds(fitted, text) for text in ("Summary 1.", "Finished.", "One more thing."))


def test_a_summary_of_messages_that_have_since_changed_is_refused(server, provider, configure, loop, start_server):
    other = start_server()
    provider.script = [lambda _: bool(other.call("context/fit", sessionId="s", budget=1500))]
    assert server.error("context/compact", sessionId="s", strategy=STRATEGY).kind == "conflict"


def test_the_summarizer_sees_neither_secrets_nor_the_providers_key(start_server, provider, configure, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-host")
    request = Agent("anthropic").loop(3)
    request["messages"][2]["content"][0]["content"] = f'key = "{api_key()}"'
    start_server().call("context/compact", request=request, strategy=STRATEGY, force=True)
    assert holds(provider.requests, "REDACTED")
    assert not holds(provider.requests, api_key()[20:40])
    assert provider.keys == ["Bearer none"]


def test_the_client_can_write_the_summary():
    asked = []

    def complete(params):
        asked.append(params)
        return {"text": "From the client."}

    request = Agent("openai-chat").loop(20)
    with Client(handlers={"client/complete": complete}) as client:
        assert holds(client.context_fit(request=request, budget=1500, summarizer="client").request, "From the client.")
    assert "Assistant called read" in asked[0]["messages"][0]["content"]
    with Client() as client:
        assert "-32601" in client.context_fit(request=request, budget=1500, summarizer="client").notes[0]


def test_a_client_that_leaves_does_not_hold_up_the_exit(start_server):
    server = start_server()
    server.begin("context/fit", request=Agent("pi").loop(20), budget=1500, summarizer="client")
    assert server.receive()["method"] == "client/complete"
    assert server.close() == 0
    assert server.receive()["result"]["notes"]


@pytest.mark.parametrize(
    "example",
    re.findall(r"```python\n(.*?)```", (ROOT / "docs/sessions.md").read_text(), re.S),
    ids=["anthropic", "openai"],
)
def test_the_agent_loops_in_the_manual(provider, tmp_path, example):
    (tmp_path / "notes").write_text("Buy more lemons. " * 700, encoding="utf-8")
    provider.script, provider.window, provider.thinks = [[{"path": "notes"}]] * 15, 15_000, True
    stand_in = {"ANTHROPIC_BASE_URL": provider.url, "OPENAI_BASE_URL": f"{provider.url}/v1"}
    stand_in |= {"ANTHROPIC_API_KEY": "none", "OPENAI_API_KEY": "none"}
    done = subprocess.run(
        [sys.executable, "-c", example], cwd=tmp_path, env=os.environ | stand_in, capture_output=True, text=True
    )
    assert (done.stdout, provider.rejected) == ("Summary 16.\n", []), done.stderr


def test_an_unknown_summarizer_is_refused_even_when_nothing_needs_one(server):
    server.call("session/create", sessionId="s", request=[{"role": "user", "content": "Hi"}])
    server.call("context/fit", sessionId="s", budget=9999)
    assert server.error("context/fit", sessionId="s", budget=9999, summarizer="absent").kind == "notFound"
