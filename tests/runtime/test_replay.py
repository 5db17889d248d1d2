from contextlib import closing

import pytest

from tests.stand_ins.billed_log import MILLION, SONNET, BilledLog
from tests.stand_ins.cache_bill import CacheBill
from tests.stand_ins.transcripts import (
    opencode_call,
    opencode_database,
    opencode_message,
    opencode_reply,
    save_opencode_session,
)
from tests.support import SERVE, assistant, user

BUDGET = 20_000


@pytest.fixture
def replay_of(server, tmp_path):
    return lambda log, budget=BUDGET: server.call("context/replay", path=log.write(tmp_path), budget=budget)


def sizes(replay, side="fitted"):
    return [call[f"{side}Tokens"] for call in replay["timeline"]]


def test_a_long_conversation_costs_less_and_its_hidden_prompt_counts(server, tmp_path, replay_of):
    log = BilledLog(hidden=8000).steps(120, 800)
    replay, cost = replay_of(log), server.call("context/report", path=log.write(tmp_path))["cost"]
    original, fitted = replay["original"], replay["fitted"]
    assert original["inputDollars"] == pytest.approx(cost["dollars"] - 120 * 50 * 15 / MILLION)
    assert (replay["loggedInputDollars"], replay["modelErrorPercent"]) == (original["inputDollars"], 0)
    assert fitted["inputDollars"] < 0.8 * original["inputDollars"]
    assert replay["hiddenTokens"] == pytest.approx(8000, abs=50)
    assert 8000 < min(sizes(replay)) <= fitted["peakTokens"] <= BUDGET < original["peakTokens"]
    assert (original["cacheMisses"], fitted["cacheMisses"]) == (0, replay["compactions"])
    assert "same steps" in replay["notes"][0]


def test_within_the_budget_both_sides_are_equal(replay_of):
    replay = replay_of(BilledLog().steps(5).step(wait=900, read=0).compact().steps(5))
    assert replay["original"] == replay["fitted"]
    assert (replay["savedPercent"], replay["compactions"], len(replay["timeline"])) == (0, 0, 11)


def test_it_agrees_with_a_client_of_prepare(server):
    messages = [
        each for n in range(40) for each in (user(f"Ask {n} " + "why " * 200), assistant(f"{n} " + "so " * 900))
    ]
    frame, bill = {"model": SONNET, "system": "rule " * 2000}, CacheBill()
    settings = {"budget": 12_000, "counter": "ratio", "format": "anthropic", "lowWaterPercent": 60}
    requests = ({**frame, "messages": messages[:cut]} for cut in range(1, len(messages), 2))
    charges = [bill.charge(server.call("context/prepare", request=each, **settings)["request"]) for each in requests]
    replay = server.call("context/replay", request={**frame, "messages": messages}, **settings)
    assert replay["compactions"] > 1
    assert sizes(replay) == list(map(sum, charges))
    assert replay["fitted"]["inputDollars"] == pytest.approx(bill.total * 3 / MILLION, rel=0.01)


def test_a_lost_cache_is_lost_on_both_sides(replay_of):
    log = BilledLog().steps(30, 800).step(read=0).step(wait=900).step(wait=900, read=0)
    calls = replay_of(log)["timeline"][-3:]
    assert [bool(call["originalCachedTokens"]) for call in calls] == [False, True, False]
    assert [bool(call["fittedCachedTokens"]) for call in calls] == [False, True, False]


def test_text_that_only_the_usage_shows_is_kept_within_the_budget(replay_of):
    replay = replay_of(BilledLog().steps(12, 800).step(unlogged=6000).steps(20, 800).compact(attached=30_000).steps(9))
    assert (replay["unfittedCalls"], replay["fitted"]["peakTokens"] <= BUDGET) == (0, True)


def test_what_the_agent_drops_in_silence_is_not_saved_twice(replay_of):
    log = BilledLog().steps(60, 800)
    log.prompt, log.cached = log.prompt - 20_000, 5010
    assert min(sizes(replay_of(log.steps(5)))[30:]) > 8000


def test_a_log_that_starts_midway_can_be_fitted(replay_of):
    log = BilledLog(hidden=150_000).steps(10)
    log.records[0]["parentUuid"] = "in another file"
    replay = replay_of(log, 60_000)
    assert (replay["unfittedCalls"], replay["fitted"]["peakTokens"] <= 60_000) == (0, True)
    assert "starts midway" in replay["notes"][1]


def test_a_first_call_that_read_from_the_cache_is_billed_so_only_as_it_was(replay_of):
    log = BilledLog(hidden=150_000).step(read=147_000).steps(20)
    log.records[0]["parentUuid"] = "in another file"
    replay = replay_of(log, 60_000)
    assert replay["original"]["inputDollars"] == replay["loggedInputDollars"]
    assert [replay["timeline"][0][f"{side}CachedTokens"] for side in ("original", "fitted")] == [147_000, 20_000]


def test_calls_over_a_budget_that_cannot_be_met_are_billed_and_it_says_why(replay_of):
    replay = replay_of(BilledLog().steps(4), 3000)
    assert (replay["unfittedCalls"], replay["lowered"]) == (4, [])
    assert min(sizes(replay)) > 5000
    assert "4 of 4 calls could not be fitted" in replay["notes"][1]
    assert "the system prompt and the tools take" in replay["notes"][1]


def compacted_at(replay):
    return [number for number, call in enumerate(replay["timeline"]) if call["compacted"]]


def test_with_no_budget_it_compacts_when_that_pays_and_with_the_window_only_when_full(replay_of):
    log = BilledLog().steps(120, 800)
    paying, full = replay_of(log, None), replay_of(log, "window")
    assert (paying["budget"], full["budget"], full["compactions"]) == (None, 200_000 - 16_384, 0)
    assert paying["savedPercent"] > 20


def test_the_logs_own_clock_and_cache_lifetime_decide_when_to_compact(replay_of):
    def first_compaction(wait, **options):
        log = BilledLog().steps(36, 800, **options).step(wait=wait, **options).steps(70, 800, **options)
        return compacted_at(replay_of(log, None))[0]

    assert 36 == first_compaction(900) < first_compaction(10) < first_compaction(900, for_an_hour=True)


def test_a_compaction_leaves_about_as_much_each_time_though_the_log_hides_most_of_the_growth(replay_of):
    replay = replay_of(BilledLog().steps(100, 300).steps(60, 300, unlogged=1500), None)
    left = [sizes(replay)[number] - 5000 for number in compacted_at(replay)]
    assert len(left) > 1
    assert all(10_000 < each < 30_000 for each in left)


def test_an_edit_of_text_that_is_gone_costs_one_more_call(replay_of):
    line = "total = price * count + delivery"

    def replay(replaces):
        log = BilledLog().step(9000, file="/srv/app/till.py", shows=" word" * 3000 + f"\n{line}\n").steps(40, 800)
        return replay_of(
            log.step(file="/srv/app/till.py", replaces=replaces).step(file="/srv/app/till.py", replaces=replaces)
        )

    needed, unneeded = replay(line), replay("a line that no read has shown")
    assert [each["fitted"]["rereads"] for each in (needed, unneeded)] == [1, 0]
    assert (needed["original"]["rereads"], needed["lowered"][0]["bill"]["rereads"]) == (0, 1)
    assert needed["fitted"]["inputDollars"] - unneeded["fitted"]["inputDollars"] > 12_000 * 3.75 / MILLION


def test_the_agents_own_threshold_is_shown_where_the_conversation_reaches_it(replay_of):
    log = BilledLog().steps(80, 950)  # 5,010 tokens, and 1,000 more for each call
    (lowered,) = replay_of(log, None)["lowered"]
    assert (lowered["threshold"], lowered["compactions"], lowered["bill"]["peakTokens"]) == (60_000, 1, 59_010)
    before, after = range(5010, 60_000, 1000), range(25_000, 50_000, 1000)
    # The call for the summary reads the last prompt, and the next call reads only the system prompt.
    read, written = sum(before) + 5000 + sum(after[:-1]), 60_010 + after[-1] - 5000
    assert lowered["bill"]["inputDollars"] == pytest.approx((0.3 * read + 3.75 * written + 15 * 4000) / MILLION, 0.002)
    assert [each["threshold"] for each in replay_of(log, 30_000)["lowered"]] == [30_000]


def test_an_unknown_price_still_gives_a_share(replay_of):
    replay = replay_of(BilledLog("home-made").steps(120, 800))
    assert (replay["original"]["inputDollars"], replay["fitted"]["inputDollars"]) == (None, None)
    assert replay["savedPercent"] > 20


def test_no_reply(replay_of):
    replay = replay_of(BilledLog())
    assert (replay["timeline"], replay["savedPercent"], replay["fitted"]["peakTokens"]) == ([], None, 0)


@pytest.mark.parametrize("store", [[], ["--memory"]])
def test_nothing_is_stored_and_no_session_is_touched(start_server, home, tmp_path, store):
    (home / "config.toml").write_text("guard_appends = 'redact'")
    server, turns = start_server(command=[*SERVE, *store]), [user("Hi"), assistant("Hello"), user("More")]
    for cut in (1, 3):
        request = {"model": SONNET, "messages": turns[:cut]}
        session = server.call("context/prepare", request=request, guardAppends="off")["sessionId"]

    def state():
        return server.call("session/list"), {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}

    before = state()
    assert server.call("context/replay", path=BilledLog().steps(30, 800).write(tmp_path), budget=BUDGET)["compactions"]
    assert len(server.call("context/replay", sessionId=session, budget=BUDGET)["timeline"]) == 1
    assert state() == before


def test_progress_counts_the_calls_and_it_can_be_cancelled(server, tmp_path):
    request_id = server.begin(
        "context/replay", path=BilledLog().steps(2000).write(tmp_path), budget=BUDGET, workDoneToken="t"
    )
    while "Call 21 of 2,000" not in str(message := server.next_message()):
        assert "id" not in message
    server.notify("$/cancelRequest", id=request_id)
    assert server.receive()["error"]["code"] == -32800


@pytest.mark.slow
def test_real_logs_cost_less_and_the_model_is_near_the_logged_bill(server, corpus):
    replays = [
        server.call("context/replay", path=str(path))
        for path in corpus("pi/*.jsonl", "**/claude-code/*.jsonl", "codex/*.jsonl", "**/gemini-cli/*.json")
    ]
    long_ones = [each for each in replays if len(each["timeline"]) > 100]
    assert long_ones
    assert all(abs(each["modelErrorPercent"]) < 5 and each["savedPercent"] >= 0 for each in replays)
    assert all(each["savedPercent"] >= 5 for each in long_ones)


def test_prepare_has_a_lower_mark_than_a_session_unless_one_is_set(server, tmp_path):
    path = BilledLog().steps(60, 800).write(tmp_path)

    def timeline(**settings):
        return server.call("context/replay", path=path, budget=BUDGET, **settings)["timeline"]

    assert timeline() == timeline(lowWaterPercent=60) != timeline(lowWaterPercent=70)


def test_a_repair_is_no_compaction(replay_of):
    log = BilledLog().steps(3)
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    log.records[3]["message"]["content"][:0] = [{"type": "text", "text": "\n\n"}, thinking]
    assert replay_of(log)["compactions"] == 0


@pytest.mark.parametrize("model", [SONNET, "gpt-5"])
def test_an_opencode_session(server, tmp_path, model):
    steps = [
        opencode_reply(n, 4000 + 1020 * n, opencode_call(f"c{n}", f"{n}" + " word" * 1000), modelID=model)
        for n in range(1, 41)
    ]
    with closing(opencode_database(tmp_path / "opencode.db")) as database:
        save_opencode_session(database, "ses_a", [opencode_message(0, "user", "Read them all."), *steps])
    replay = server.call("context/replay", path=f"{tmp_path}/opencode.db#ses_a", budget=BUDGET)
    assert sizes(replay, "original") == [4000 + 1020 * n for n in range(1, 41)]
    assert (replay["unfittedCalls"], replay["hiddenTokens"]) == (0, pytest.approx(5000, abs=50))
    assert replay["fitted"]["peakTokens"] <= BUDGET
    assert replay["fitted"]["inputDollars"] > 0 < replay["compactions"]
