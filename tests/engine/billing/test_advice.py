import pytest

from tests.stand_ins.billed_log import MILLION, SONNET, BilledLog
from tests.support import ROOT, assistant, user


@pytest.fixture
def advice_on(server, tmp_path):
    return lambda log: server.call("context/report", path=log.write(tmp_path))["advice"]


def test_a_thrifty_conversation_gets_none(advice_on):
    assert advice_on(BilledLog().steps(40)) == []


def test_a_file_read_nine_times(advice_on):
    (found,) = advice_on(BilledLog().steps(9, 1500, file="/srv/app/main.py").steps(5))
    assert (found["kind"], found["finding"].partition(".py")[0]) == ("repeatedRead", "main")
    assert "9 times" in found["finding"]
    assert found["tokens"] == pytest.approx(1500 * sum(range(5, 13)), rel=0.05)


def test_reading_again_after_a_compaction_is_no_repeat(advice_on):
    log = BilledLog().step(1900, file="a.py").steps(30).compact().step(1900, file="a.py").steps(30)
    assert advice_on(log) == []


def test_a_large_result_costs_a_cache_read_on_each_call_until_it_goes(advice_on):
    (found,) = advice_on(BilledLog().step(10_000).steps(50).compact().steps(20))
    assert (found["kind"], "50 calls" in found["finding"]) == ("largeResult", True)
    assert found["dollars"] == pytest.approx(10_000 * 49 * 0.3 / MILLION, rel=0.02)


def test_only_the_five_costliest_are_given(advice_on):
    log = BilledLog(hidden=50_000)
    for number in range(8):
        log.step(9000 + 1000 * number, file=f"{number}.py")
    advice = advice_on(log.steps(40).steps(3, wait=4000, read=0))
    assert [each["kind"] for each in advice] == ["cacheMisses", "longHistory", *["largeResult"] * 3]
    assert "(7.py)" in advice[2]["finding"]
    assert [each["dollars"] for each in advice] == sorted((each["dollars"] for each in advice), reverse=True)


def test_without_a_price_the_figure_is_in_tokens(advice_on):
    (found,) = advice_on(BilledLog("home-made").step(10_000).steps(50))
    assert (found["dollars"], found["tokens"]) == (None, pytest.approx(490_000, rel=0.02))


def test_tools_that_are_never_called(server):
    tools = [{"name": name, "description": "word " * 3000, "input_schema": {}} for name in ("used", "idle")]
    call = {"type": "tool_use", "id": "a", "name": "used", "input": {}}
    messages = [user("Go"), assistant([call]), user([{"type": "tool_result", "tool_use_id": "a", "content": "ok"}])]

    def advice(turns):
        request = {"model": SONNET, "tools": tools, "messages": messages + [assistant("Yes"), user("More")] * turns}
        return server.call("context/report", request=request)["advice"]

    (found,) = advice(20)
    assert (found["kind"], found["finding"].endswith(": idle.")) == ("unusedTools", True)
    assert advice(2) == []


def test_a_cache_that_is_never_used(server):
    report = server.call("context/report", path=str(ROOT / "docs/sample.jsonl"))
    assert (report["advice"][0]["kind"], report["cost"]["misses"]) == ("noCache", [])
    assert report["cost"]["dollars"] / 2 < report["advice"][0]["dollars"] < report["cost"]["dollars"]
