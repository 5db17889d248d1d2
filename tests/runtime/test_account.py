"""The running account of an agent under ullage, against bills that a stand-in for the provider keeps."""

import copy
import json

import pytest

from tests.stand_ins.agent import Agent, holds
from tests.stand_ins.cache_bill import CacheBill
from tests.stand_ins.provider_rules import listed, size
from tests.support import assistant, user

START = 1_790_000_000
PLAIN, OUTPUT = 5e-6, 25e-6  # Opus 4.5's list prices


class Run:
    """An agent under ullage. `paid` is its real input bill, and `alone` that of the same steps without ullage."""

    def __init__(self, server, model="claude-opus-4-5", **params):
        self.server, self.params, self.agent = (
            server,
            {"conversationId": "one", **params},
            Agent("anthropic", model=model),
        )
        self.history = self.agent.loop(0) | {"cache_control": {"type": "ephemeral"}}
        self.own, self.paid, self.alone, self.at = copy.deepcopy(self.history), CacheBill(), CacheBill(), START
        self.own_compactions = 0

    def call(self, reports=True, **params):
        self.at += 10
        self.prepared = self.server.call("context/prepare", request=self.history, at=self.at, **self.params | params)
        response = self.answer(self.prepared["request"]) if reports else {"status": 200, "body": "{}"}
        self.session_id = self.prepared["sessionId"]
        return self.server.call("context/observe", sessionId=self.session_id, response=response)["charge"]

    def answer(self, request):
        read, written = self.paid.charge(request)
        usage = {"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        return {"status": 200, "body": json.dumps({"type": "message", "usage": usage | {"output_tokens": 0}})}

    def steps(self, count, threshold=10**9, **params):
        for _ in range(count):
            self.call(**params)
            self.step_alone(threshold)
        return self

    def step_alone(self, threshold=10**9):
        if size(self.own) > threshold:
            self.alone.total += 0.1 * size(self.own) + 4000 * OUTPUT / PLAIN
            self.own_compactions += 1
            self.own["messages"] = [user(str(self.own_compactions) * 60_000)]
        self.alone.charge(self.own)
        length = len(listed(self.history))
        self.agent.step(self.history, [700])
        self.own["messages"] += self.history["messages"][length:]

    def pause(self):
        self.at += 400
        for bill in (self.paid, self.alone):
            bill._cached.clear()

    def under(self):
        return self.server.call("context/snapshot", sessionId=self.session_id)["underUllage"]

    def assert_true_account(self):
        charge = self.under()["charge"]
        assert charge["dollars"] == pytest.approx(self.paid.total * PLAIN)
        assert charge["baselineDollars"] == pytest.approx(self.alone.total * PLAIN, rel=0.02)
        return charge


def test_the_baseline_is_the_agent_with_its_own_compaction(server):
    run = Run(server, contextWindow=130_000).steps(170, threshold=97_000)
    charge = run.assert_true_account()
    assert run.own_compactions >= 2 and charge["calls"] == 170 and charge["dollars"] < charge["baselineDollars"]


def test_a_compaction_that_has_not_paid_yet_shows_as_a_loss(server):
    run = Run(server, budget=20_000)
    while not run.steps(1).under()["compactions"]:
        charge = run.under()["charge"]
        assert charge["dollars"] == charge["baselineDollars"]
    charge = run.assert_true_account()
    assert charge["dollars"] > 1.1 * charge["baselineDollars"]


def test_a_pause_costs_the_baseline_its_cache_too(server):
    run = Run(server, budget=20_000)
    for _ in range(20):
        run.steps(2).pause()
    run.assert_true_account()


def test_an_unfitted_call_counts_and_is_a_warning_until_the_next_is_fitted(server):
    run = Run(server, budget=20_000).steps(30)
    result = server.call("context/unfitted", conversationId="one", response=run.answer(run.history), at=run.at)
    run.step_alone()
    assert result["charge"]["dollars"] > 3 * result["charge"]["baselineDollars"]
    assert [each["code"] for each in run.under()["warnings"]] == ["unfitted"]
    charge = run.steps(2).assert_true_account()
    assert (charge["calls"], charge["unfittedCalls"], run.under()["warnings"]) == (33, 1, [])


def test_rewinds_sub_agents_and_side_requests_count_once_and_other_conversations_not_at_all(server):
    run = Run(server, budget=20_000).steps(20)
    first = run.session_id
    del run.history["messages"][-6:]
    run.history["messages"] += [assistant("Done."), user("Try another way.")]
    run.steps(3)
    others = [Run(server, conversationId=name) for name in ("one/helper", "one", "two")]
    for number, other in enumerate(others):
        other.history["messages"] = [user(f"Another task, number {number}.")]
        other.call()
    charge = run.under()["charge"]
    assert run.session_id != first and charge["calls"] == 25
    assert charge["dollars"] == pytest.approx(PLAIN * sum(each.paid.total for each in (run, *others[:2])))


def test_with_no_price_or_no_usage_there_is_still_a_share(server):
    run = Run(server, "home-made", budget=20_000, contextWindow=200_000).steps(50, reports=False)
    charge = run.under()["charge"]
    assert (charge["unpricedCalls"], charge["estimatedCalls"], charge["dollars"]) == (50, 50, 0)
    assert 0 < charge["weight"] < 0.9 * charge["baselineWeight"]


def test_a_refused_call_costs_nothing(server):
    session_id = server.call("context/prepare", request=Run(server).history)["sessionId"]
    error = json.dumps({"type": "error", "error": {"message": "Overloaded"}})
    for status in (529, 200):
        response = {"status": status, "body": error}
        assert server.call("context/observe", sessionId=session_id, response=response)["charge"] is None


def test_a_summarizer_is_on_ullage_s_side_of_the_account(server, configure):
    run = Run(server, budget=20_000, summarizer="local").steps(20)
    assert run.under()["compactions"] and run.under()["charge"]["dollars"] > 1.001 * run.paid.total * PLAIN


def test_the_account_outlasts_the_daemon_but_the_text_does_not(start_server):
    run = Run(start_server(), budget=20_000).steps(20)
    before = run.under()
    run.server.close()
    run.server = start_server()
    assert run.under() == before
    assert "no text is stored" in str(run.server.error("context/seen", sessionId=run.session_id))
    run.steps(10).assert_true_account()


def test_a_warning_holds_for_as_long_as_its_cause(server):
    run = Run(server, budget=5000)
    run.history["system"] = "You are careful. " * 2000
    under = run.steps(3).under()
    assert [each["code"] for each in under["warnings"]] == ["overBudget"] and under["limit"] > size(
        run.prepared["request"]
    )
    under = run.steps(1, budget=50_000).under()
    assert (under["warnings"], under["limit"]) == ([], 50_000)


def test_what_is_listed_as_seen_is_what_was_sent(server):
    def rule(text):
        return f"<system-reminder>\nContents of /app/CLAUDE.md:\n\n{text}\n</system-reminder>"

    run = Run(server, budget=12_000).steps(2)
    for text in ("Use npm.", "Use pnpm."):
        blocks = [{"type": "text", "text": each} for each in (rule(text), f"Go on. {text}")]
        run.history["messages"] += [assistant("Done."), user(blocks)]
        run.steps(10)
    run.call()
    seen, sent = server.call("context/seen", sessionId=run.session_id), run.prepared["request"]
    assert [(each["label"], each["fate"]) for each in seen["instructions"]] == [("/app/CLAUDE.md", "whole")]
    assert [each["label"] for each in seen["said"] if each["source"] == "user"][1:] == [
        "Go on. Use npm.",
        "Go on. Use pnpm.",
    ]
    assert len(seen["results"]) == 22 and {each["fate"] for each in seen["results"]} >= {"whole", "removed"}
    for each in seen["results"]:
        text = run.history["messages"][each["index"]]["content"][0]["content"]
        fate = "whole" if holds(sent, text) else "shortened" if holds(sent, text[:8]) else "removed"
        assert each["fate"] == fate
    assert seen["added"] and all(holds(sent, text) for text in seen["added"])
