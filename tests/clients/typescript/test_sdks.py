"""`ullageFetch()`, from the installed tarball, under the real SDKs. Only the model is a stand-in."""

import json
import os
import re
import signal
from contextlib import ExitStack
from dataclasses import dataclass, field

import pytest

from tests.stand_ins.bodies import objects
from tests.stand_ins.streaming_provider import DONE, Fail, Say, StreamingProvider, refusal
from tests.support import TIMEOUT

SDKS = ["anthropic", "openai-chat", "openai-responses", "ai-anthropic", "ai-openai", "ai-google"]
FILE = "".join(f"def handler_{line}(request):\n    return request.get('field_{line}')\n" for line in range(30))
SECRET = "AKIA" + "Q7RZ4M2XK5TB3WNP"


@dataclass
class Agent:
    """One run of an SDK's tool loop, with a provider of its own. `run` fills in the fields after `aborts`."""

    sdk: str
    stream: bool
    provider: StreamingProvider
    options: dict
    file: str = FILE
    aborts: bool = False
    text: str | None = None
    error: str | None = None
    status: int | None = None
    fetches: int = 0
    calls: list = field(default_factory=list)
    warnings: list = field(default_factory=list)

    def __str__(self):
        return f"{self.sdk}, {'streamed' if self.stream else 'whole'}"

    def check_finished(self):
        assert (self.error, self.text, self.warnings, self.provider.rejected) == (None, DONE, [], []), str(self)


@pytest.fixture
def agents(loopback_only):
    """Makes an agent for each SDK, streamed and not. They share one Node process, because each start is slow."""
    with ExitStack() as providers:

        def agents(options, sdks=SDKS, streams=(False, True), **model):
            return [
                Agent(sdk, stream, providers.enter_context(StreamingProvider(**model)), options)
                for sdk in sdks
                for stream in streams
            ]

        yield agents


@pytest.fixture
def run(node):
    def run(agents):
        jobs = [
            {name: getattr(agent, name) for name in ("sdk", "stream", "options", "file", "aborts")}
            | {"url": agent.provider.url, "prompt": f"Review the code, as reviewer {number}."}
            for number, agent in enumerate(agents)
        ]
        for agent, outcome in zip(agents, node("runAgents.ts", json.dumps(jobs)), strict=True):
            vars(agent).update(outcome)
        return agents

    return run


@pytest.mark.slow
def test_a_long_loop_stays_in_a_small_window(agents, run):
    for agent in run(agents({"budget": 7000}, steps=40, window=8000, thinks=True)):
        agent.check_finished()
        assert (len(agent.provider.calls), len(agent.calls), agent.provider.overflows) == (41, 41, []), str(agent)
        assert agent.calls[-1]["originalTokens"] > 2 * 8000
        assert len({call["sessionId"] for call in agent.calls}) == 1, str(agent)
        # Most calls leave the cached prefix alone.
        assert sum(call["cachedTokensLost"] > 0 for call in agent.calls) < 15, str(agent)


def test_an_overflow_is_retried_out_of_sight(agents, run):
    for agent in run(agents({}, steps=12, window=5000)):
        agent.check_finished()
        assert agent.provider.overflows, str(agent)
        assert agent.fetches == len(agent.calls) == len(agent.provider.answered) == 13, str(agent)


def test_errors_that_look_like_an_overflow_are_passed_on(agents, run):
    output_cap = "max_tokens: 1500 > 1024, which is the maximum allowed number of output tokens for this model"
    per_minute = "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000."
    capped, limited = agents({}), agents({}, sdks=["openai-chat"])
    for agent in capped:
        agent.provider.script[2] = lambda call: refusal(call.api, output_cap)
    for agent in limited:
        agent.provider.script[2] = Fail(429, {"error": {"message": per_minute, "code": "rate_limit_exceeded"}})
    run(capped + limited)
    for agent in capped:
        assert (agent.status, len(agent.provider.calls), agent.warnings) == (400, 2, []), str(agent)
        assert output_cap in agent.error
    for agent in limited:
        # The SDK saw the 429 and retried by itself, with a request that ullage had not shrunk.
        agent.check_finished()
        assert agent.fetches == len(agent.provider.calls) == 5
        assert agent.provider.calls[1].body == agent.provider.calls[2].body


def test_a_killed_daemon_is_replaced_in_the_middle_of_a_loop(agents, run, ullage):
    killed = []

    def kill(call):
        killed.append(int(ullage.with_name("server.pid").read_text()))
        os.kill(killed[-1], signal.SIGKILL)

    fitted = {"options": {"budget": 4500}, "steps": 16, "window": 5000}
    chosen = agents(sdks=["anthropic", "ai-openai"], streams=[True], **fitted)
    chosen += agents(sdks=["openai-chat"], streams=[False], **fitted)
    for agent in chosen:
        agent.provider.script[12] = kill
    for agent in run(chosen):
        agent.check_finished()
        assert (len({call["sessionId"] for call in agent.calls}), agent.provider.overflows) == (1, []), str(agent)
    assert len(set(killed)) == 3


def test_without_a_daemon_requests_go_unchanged_unless_a_guard_is_set(agents, run, ullage):
    ullage.write_text("#!/bin/sh\necho 'Out of order.' >&2\nexit 1\n")
    unguarded, guarded = agents({"budget": 500}, steps=1), agents({"guardAppends": "redact"})
    run(unguarded + guarded)
    warning = "ullage sent a request unchanged. The server exited with status 1: Out of order."
    for agent in unguarded:
        assert (agent.text, agent.warnings) == (DONE, [warning]), str(agent)
    for agent in guarded:
        assert (agent.status, agent.fetches, agent.provider.calls) == (400, 1, []), str(agent)
        reason = "A guard is set, and the request could not be checked. The server exited"
        assert f"ullage did not send this request. {reason}" in agent.error


def test_a_guard_keeps_a_secret_from_the_provider(agents, run):
    rejecting, redacting = agents({"guardAppends": "reject"}), agents({"guardAppends": "redact"}, steps=2)
    for number, agent in enumerate(rejecting + redacting):
        # A message that the daemon has already checked is not warned of again.
        agent.file = f"# Copy {number}\nAWS_ACCESS_KEY_ID={SECRET}"
    for agent in run(rejecting + redacting):
        assert not any(SECRET.encode() in call.body for call in agent.provider.calls), str(agent)
    for agent in rejecting:
        assert (agent.status, agent.fetches, len(agent.provider.calls)) == (400, 2, 1), str(agent)
        assert "ullage did not send" in agent.error and SECRET not in agent.error
    for agent in redacting:
        agent.check_finished()
        assert agent.calls[1]["warnings"], str(agent)


def test_a_stream_arrives_before_it_ends_and_an_abort_reaches_the_provider(agents, run):
    streaming = agents({}, streams=[True])
    for agent in streaming:
        agent.aborts = True
        agent.provider.flowing.clear()
    # The last agent runs while Node is still alive, so the hang-ups that it finds were not made by Node's exit.
    (last,) = agents({}, sdks=["anthropic"], streams=[False], steps=0)
    left = []
    last.provider.script[1] = lambda call: left.extend(
        each.provider.caller_left.wait(TIMEOUT / 9) for each in streaming
    )
    run([*streaming, last])
    last.check_finished()
    assert left == [True] * len(SDKS)
    for agent in streaming:
        assert ("abort" in agent.error, len(agent.provider.calls), agent.warnings) == (True, 1, []), str(agent)


def test_the_model_recalls_what_was_removed_through_an_agent_that_lacks_the_tool(agents, run):
    def recall(call):
        assert b"src/file_1.py holds:" not in call.body
        (name,) = {each["name"] for each in objects(call.request) if re.search("recall", str(each.get("name")))}
        return Say(f"[step {call.step}] I need that again.", name, {"query": "src/file_1.py holds"})

    recalling = agents({"budget": 5000, "recall": True}, steps=15, thinks=True)
    for agent in recalling:
        agent.provider.script[14] = recall
    for agent in run(recalling):
        agent.check_finished()
        after = agent.provider.answered[14].body
        assert b"src/file_1.py holds:" in after, str(agent)
        assert not re.search(b"Unknown tool|unavailable tool", after), str(agent)
