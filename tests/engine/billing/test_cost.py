import json

import pytest

from tests.stand_ins.billed_log import MILLION, SONNET, BilledLog
from tests.stand_ins.transcripts import PI_HEADER, codex, codex_message, codex_usage, pi_chain, pi_reply, pi_user
from tests.support import assistant, user, write_jsonl
from ullage_server.adapters.catalogue import catalogue_rates
from ullage_server.engine.formats import read_usage
from ullage_server.engine.session.events import Record
from ullage_server.engine.session.state import Session


@pytest.fixture
def cost_of(server, tmp_path):
    return lambda log: server.call("context/report", path=log.write(tmp_path))["cost"]


def test_reads_writes_and_output_each_have_their_price(cost_of):
    cost = cost_of(BilledLog(hidden=9990).step(950).step(for_an_hour=True))
    assert cost["dollars"] == pytest.approx((10_000 * 3.75 + 10_000 * 0.3 + 1000 * 6 + 100 * 15) / MILLION)
    assert (cost["calls"], cost["cacheHitPercent"], cost["misses"], cost["notes"]) == (2, 47.6, [], [])


@pytest.mark.parametrize(("prompt", "write", "output"), [(200_000, 3.75, 15), (200_001, 7.5, 22.5)])
def test_a_long_prompt_pays_the_higher_tier_for_every_token(cost_of, prompt, write, output):
    cost = cost_of(BilledLog(hidden=prompt - 10).step())
    assert cost["dollars"] == pytest.approx((prompt * write + 50 * output) / MILLION, abs=1e-6)


def test_a_missing_tier_and_understated_output_are_noted(cost_of):
    log = BilledLog("claude-sonnet-4-20250514", hidden=300_000).step()
    log.records[1]["message"]["content"].insert(0, {"type": "text", "text": " word" * 9000})
    understated, no_tier = cost_of(log)["notes"]
    assert "understates the output" in understated
    assert "no tier" in no_tier


def test_prices_are_those_of_the_day_and_names_may_be_wrapped():
    february, april = 1_770_000_000, 1_776_000_000
    assert [catalogue_rates("claude-opus-4-6", 300_000, at).plain * MILLION for at in (february, april)] == [10, 5]
    for name in (f"{SONNET}[1m]", "openrouter/anthropic/claude-sonnet-4.5"):
        assert catalogue_rates(name, 0, None) == catalogue_rates(SONNET, 0, None)


def test_an_unknown_price_is_not_zero(cost_of):
    log = BilledLog().step()
    log.model = "home-made"
    cost = cost_of(log.step(read=0))
    known, unknown = cost["byModel"]
    assert (cost["dollars"], unknown["dollars"], unknown["model"]) == (None, None, "home-made")
    assert cost["knownDollars"] == known["dollars"] > 0
    assert [(miss["cause"], miss["dollars"]) for miss in cost["misses"]] == [("modelSwitch", None)]


def test_without_usage_there_is_no_bill(server):
    report = server.call("context/report", request=[user("Hi"), assistant("Hello")], model=SONNET)
    assert (report["cost"]["dollars"], report["cost"]["cacheHitPercent"], report["advice"]) == (None, None, [])


def test_each_miss_has_its_likely_cause(cost_of):
    log = BilledLog().steps(3, 4000).step(wait=900, read=0).step(read=1000).step(read=5010).step(wait=900)
    misses = sorted(cost_of(log.compact().step())["misses"], key=lambda miss: miss["call"])
    causes = [(miss["call"], miss["cause"]) for miss in misses]
    assert causes == [(4, "pause"), (5, "promptChange"), (6, "historyEdit"), (8, "compaction")]
    assert (misses[0]["tokens"], misses[0]["idleSeconds"]) == (13_110, 900)
    assert misses[0]["dollars"] == pytest.approx(13_110 * (3.75 - 0.3) / MILLION, abs=1e-6)


def test_a_short_pause_does_not_explain_the_loss_of_an_hours_cache(cost_of):
    log = BilledLog().steps(2, for_an_hour=True).step(wait=900, read=0)
    assert [miss["cause"] for miss in cost_of(log)["misses"]] == ["promptChange"]


@pytest.mark.parametrize(
    ("model", "minutes", "is_a_pause"),
    [(SONNET, 8, True), ("gpt-5.4", 8, False), ("gpt-5.4", 20, True), ("gpt-5.6", 20, False), ("gpt-5.6", 40, True)],
)
def test_a_pause_is_measured_against_the_providers_own_lifetime(cost_of, model, minutes, is_a_pause):
    (miss,) = cost_of(BilledLog(model).steps(2).step(wait=60 * minutes, read=0))["misses"]
    assert (miss["cause"] == "pause") == is_a_pause


def test_a_sub_agent_is_billed_once_wherever_it_is_logged(cost_of, tmp_path):
    helper, log = BilledLog("claude-haiku-4-5").steps(3), BilledLog().step()
    alone = cost_of(log)["dollars"]
    copy = {"type": "agent_progress", "agentId": "a1", "prompt": "Look around.", "message": helper.records[1]}
    log.records.append({"type": "progress", "uuid": "p", "parentUuid": log.records[-1]["uuid"], "data": copy})
    assert [(each["task"], each["calls"]) for each in cost_of(log)["bySubAgent"]] == [("Look around.", 1)]
    helper.records = [record | {"isSidechain": True} for record in helper.records]
    helper.write(tmp_path, "log/subagents/agent-a1.jsonl")
    cost = cost_of(log)
    (spend,) = cost["bySubAgent"]
    assert (spend["id"], spend["calls"], cost["calls"]) == ("agent-a1", 3, 4)
    assert cost["dollars"] == pytest.approx(alone + spend["dollars"], abs=1e-5)


def test_the_logs_own_figure_counts_and_so_do_replies_that_were_thrown_away(server, tmp_path):
    def reply(dollars, stop="stop"):
        message = pi_reply("Done", prompt=MILLION // 10, stop=stop)
        message["usage"]["cost"] = {"total": dollars}
        return message

    records = pi_chain(pi_user("Hi"), reply(1), pi_user("More"), reply(2))
    records += pi_chain(pi_user("Else"), reply(4, "aborted"), pi_user("Again"), reply(0), parent="e2", prefix="b")
    cost = server.call("context/report", path=write_jsonl(tmp_path / "pi.jsonl", [PI_HEADER, *records]))["cost"]
    assert (cost["calls"], cost["dollars"]) == (4, pytest.approx(7.3))


def test_a_sessions_totals_are_its_own_bill(start_server):
    server = start_server()
    session = server.call("session/create", model=SONNET)["sessionId"]
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 10}
    for number in range(6):
        server.call("session/append", sessionId=session, messages=[user("Go on"), assistant("Done")], usage=usage)
        if number == 3:
            server.call("session/save", sessionId=session)
    server.close()
    cost = start_server().call("context/report", sessionId=session)["cost"]
    assert (cost["inputTokens"], cost["outputTokens"], cost["cacheHitPercent"]) == (6000, 60, 90)
    assert cost["dollars"] == pytest.approx(6 * (100 * 3 + 900 * 0.3 + 10 * 15) / MILLION)


def test_totals_and_list_prices_match_what_pi_logs(server, corpus):
    for path in corpus("pi/*.jsonl"):
        messages = [json.loads(line).get("message", {}) for line in path.read_bytes().splitlines()]
        replies = [message for message in messages if "usage" in message]
        logged, listed = sum(reply["usage"]["cost"]["total"] for reply in replies), 0
        for reply in replies:
            usage = read_usage(reply["usage"])
            listed += catalogue_rates(reply["model"], usage.prompt, reply["timestamp"] / 1000).of_call(usage)
        assert server.call("context/report", path=str(path))["cost"]["dollars"] == pytest.approx(logged)
        assert listed == pytest.approx(logged, rel=0.01)


@pytest.mark.parametrize("odd", [True, -1, 1e300, "soon", "0001-01-01T00:00:00", "9999-12-31T23:59:59-23:00", [], {}])
def test_an_odd_time_or_cost_is_passed_over(cost_of, odd):
    log = BilledLog().steps(2)
    expected = cost_of(log)["dollars"]
    log.records[1] |= {"timestamp": odd, "costUSD": odd}
    assert cost_of(log)["dollars"] == expected


def test_codex_sub_agents_of_sub_agents_are_billed_and_copied_calls_are_not(server, tmp_path):
    def own(prompt, child):
        return [codex_usage(prompt, 5, prompt), codex("event_msg", type="collab_agent_spawn_end", new_thread_id=child)]

    path = write_jsonl(tmp_path / "rollout-t-0.jsonl", own(1000, "t-1"))
    write_jsonl(tmp_path / "rollout-t-1.jsonl", own(1000, "t-1") + own(200, "t-2"))
    write_jsonl(tmp_path / "rollout-t-2.jsonl", own(1000, "t-1") + own(200, "t-2") + own(30, "t-0"))
    report = server.call("context/report", path=path)
    assert report["subAgents"] == {"count": 2, "calls": 2, "inputTokens": 230, "outputTokens": 10}
    assert (report["cost"]["calls"], report["cost"]["inputTokens"]) == (3, 1230)


def test_a_sub_agent_that_shows_only_in_progress_records_is_counted(server, tmp_path):
    log = BilledLog().step()
    copy = {"type": "agent_progress", "agentId": "a1", "message": BilledLog(hidden=90).step().records[1]}
    log.records.append({"type": "progress", "uuid": "p", "parentUuid": log.records[-1]["uuid"], "data": copy})
    spent = server.call("context/report", path=log.write(tmp_path))["subAgents"]
    assert spent == {"count": 1, "calls": 1, "inputTokens": 100, "outputTokens": 50}


def test_token_counts_in_quotes_are_read(cost_of):
    log = BilledLog().steps(2)
    expected = cost_of(log)
    log.records = json.loads(json.dumps(log.records), parse_int=str)
    assert cost_of(log) == expected
    assert read_usage({"input_tokens": "1.200"}) is read_usage({"input_tokens": "9" * 5000}) is None


def causes(report):
    return sorted((miss["call"], miss["cause"]) for miss in report["cost"]["misses"])


def test_a_slow_tool_is_the_pause_before_the_next_codex_call(server, tmp_path):
    def at(minute, record):
        return record | {"timestamp": f"2026-01-01T00:{minute:02}:00Z"}

    reply, result = codex_message("assistant", "Wait."), codex("response_item", type="function_call_output", output="")
    records = [at(0, reply), at(20, result), at(20, codex_usage(9000, 5, 1)), at(21, reply)]
    path = write_jsonl(tmp_path / "log.jsonl", [*records, at(21, codex_usage(9100, 5, 2))])
    assert causes(server.call("context/report", path=path)) == [(2, "pause")]


def test_the_miss_of_a_request_for_a_summary_is_the_compactions(server, tmp_path):
    path = BilledLog().steps(3, 4000).step(read=0).compact().step().write(tmp_path)
    assert causes(server.call("context/report", path=path)) == [(4, "compaction"), (5, "compaction")]


def test_a_prompt_that_is_seen_to_be_the_same_is_not_blamed(server):
    session = server.call("session/create", model=SONNET, system="Be brief.")["sessionId"]
    usage = {"input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 9000}
    for _ in range(2):
        server.call("session/append", sessionId=session, messages=[user("Go on"), assistant("Done")], usage=usage)
    report = server.call("context/report", sessionId=session)
    assert causes(report) == [(2, "unknown")]
    assert report["cost"]["misses"][0]["idleSeconds"] < 60


def test_a_sessions_calls_have_the_times_of_their_records():
    session = Session("s")
    appended = {"type": "appended", "first": 0, "messages": [user("Hi"), assistant("Yes")], "usage": {"input": 9}}
    session.apply(Record(1, 1, "2026-01-01T00:00:00Z", appended))
    session.apply(Record(2, 1, "2026-01-01T00:15:00Z", {"type": "observed", "usage": {"prompt": 9, "output": 1}}))
    first, second = session.conversation.calls()
    assert second.at - first.at == 900


def test_an_imported_log_keeps_its_pauses(server, tmp_path):
    path = BilledLog().steps(3, 4000).step(wait=900, read=0).write(tmp_path)
    session = server.call("session/create", path=path)["sessionId"]
    assert causes(server.call("context/report", sessionId=session)) == [(4, "pause")]


def test_a_model_with_no_list_price_takes_the_total_that_claude_code_logged(cost_of):
    log = BilledLog("claude-next", hidden=9990).step(950).step(for_an_hour=True)
    spent = {"cacheReadInputTokens": 10_000, "cacheCreationInputTokens": 11_000, "outputTokens": 100, "costUSD": 0.5}
    state = {"type": "cost-state", "modelUsage": {"claude-next[1m]": spent, "odd": 1}}
    log.records.insert(1, state)
    cost = cost_of(log)
    assert (cost["dollars"], "the agent logged" in cost["notes"][0]) == (0.5, True)
    state["hasUnknownModelCost"] = True
    assert cost_of(log)["dollars"] is None
    state["hasUnknownModelCost"] = False
    assert cost_of(log.step())["dollars"] is None  # a call that the total does not cover


def test_a_log_of_requests_is_billed_for_every_line(server, tmp_path):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 10}
    line = {"request": {"model": SONNET, "messages": [user("Hi")]}, "response": {"usage": usage}}
    report = server.call("context/report", path=write_jsonl(tmp_path / "requests.jsonl", [line] * 3))
    assert (report["usedTokens"], report["cost"]["calls"], report["cost"]["cacheHitPercent"]) == (1000, 3, 90)
    assert report["cost"]["dollars"] == pytest.approx(3 * (100 * 3 + 900 * 0.3 + 10 * 15) / MILLION)
