"""What context/prepare stores, and what it does when it cannot."""

import copy
import json
import sqlite3
import time
from contextlib import closing

import pytest

from tests.engine.guards.test_guards import stored_bytes
from tests.runtime.test_prepare import Caller, sessions
from tests.stand_ins.agent import Agent
from tests.stand_ins.cache_bill import CacheBill
from tests.stand_ins.provider_rules import listed, size
from tests.support import assistant, ullage, user


def in_the_store(home, statement, *values):
    with closing(sqlite3.connect(home / "cuts.sqlite")) as database, database:
        return database.execute(statement, values).fetchall()


def size_of_the_rows(home):
    return sum(len(json.dumps(row)) for row in in_the_store(home, "select * from ullage_cuts"))


def test_no_text_reaches_the_disk(server, home):
    caller = Caller(server, thinks=True)
    caller.request["system"] = "The vault is at corner-shop."
    listed(caller.request).extend([assistant("Which password?"), user("It is hunter2-zebra.")])
    caller.run(80)
    caller.branch(41).run(40)
    stored = stored_bytes(home)
    assert len(sessions(server)) == 2 and size_of_the_rows(home) > 0
    for text in ("corner-shop", "hunter2", "Which password", "parser", "src/file_", "Read a file", "shortened"):
        assert text.encode() not in stored
    assert [each["storedText"] for each in server.call("session/list")["sessions"]] == [[], []]


def test_users_who_open_alike_get_only_their_own_text(server, home):
    for name in ("Ada", "Bob"):
        request = {"model": "claude-opus-4-5", "messages": [user("Hi")]}
        for added in ([], [assistant("Hello"), user(f"I am {name}.")], [assistant("Noted."), user("Who am I?")]):
            request["messages"] += added
            assert server.call("context/prepare", request=request)["request"] == request
    assert b"Ada" not in stored_bytes(home) and b"I am" not in stored_bytes(home)


def blank_old_results(request, number):
    for message in [each for each in listed(request)[1:] if each["role"] == "user"][:-5]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            block["content"] = "[cleared]"


def move_a_note(request, number):
    [each for each in listed(request) if isinstance(each["content"], str)][-1]["content"] += (
        f"\nOpen: {number // 10}.py"
    )


def put_the_time_first(request, number):
    listed(request)[0]["content"] += f" It is minute {number}."


@pytest.mark.parametrize("rewrite", [blank_old_results, move_a_note, put_the_time_first])
def test_an_agent_that_rewrites_its_history_pays_no_more_and_fills_no_disk(server, home, rewrite):
    agent, own, ours = Agent("anthropic"), CacheBill(), CacheBill()
    history = agent.loop(0)
    for number in range(120):
        rewrite(request := copy.deepcopy(history), number)
        own.charge(request)
        ours.charge(server.call("context/prepare", request=request, budget=40_000)["request"])
        agent.step(history, [250])
        listed(history).extend([assistant("Done."), agent.user()] if number % 10 == 9 else [])
    assert ours.total <= 1.05 * own.total
    assert size_of_the_rows(home) < len(json.dumps(history))
    assert len(sessions(server)) == 1 or rewrite is put_the_time_first


def test_branches_of_a_long_history_take_little_room(server, home):
    caller = Caller(server, budget=60_000)
    caller.request = caller.agent.loop(440)
    caller.run(10)
    before = size_of_the_rows(home)
    for seed in range(1, 11):
        caller.branch(897 - 2 * (seed % 4), seed).run(3)
    assert len(sessions(server)) == 11 and size_of_the_rows(home) - before < 100_000


@pytest.mark.slow
@pytest.mark.parametrize("config", ["[prepare]\nkeep_days = 0", "[store]\nmax_hot_megabytes = 1"])
def test_many_conversations_in_turn_never_miss_the_cache(server, home, config):
    (home / "config.toml").write_text(config)
    callers = [Caller(server, seed=seed, budget=3000) for seed in range(200)]
    for caller in callers:
        caller.request = caller.agent.loop(8)
    first = [listed(caller.prepare()) for caller in callers]
    assert all(caller.result["changed"] for caller in callers)
    for caller, sent in zip(callers, first, strict=True):
        caller.agent.step(caller.request, [5])
        assert listed(caller.prepare())[: len(sent)] == sent
    assert (home / "cuts.sqlite").exists() == ("keep_days" not in config)


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_two_daemons_that_share_a_store_send_the_same_bytes_as_one(request, start_server, home, store):
    if store == "postgres":
        (home / "config.toml").write_text(f"[store]\nurl = '{request.getfixturevalue('postgres').url}'")
    daemons = [start_server(), start_server()]
    alone, shared = Caller(daemons[0], thinks=True, conversationId="a"), Caller(None, thinks=True, conversationId="b")
    for number in range(70):
        shared.server = daemons[number % 2]
        assert json.dumps(alone.prepare()) == json.dumps(shared.prepare())
        for caller in (alone, shared):
            usage = {"input_tokens": round(1.1 * size(caller.result["request"])), "output_tokens": 50}
            caller.server.call("context/observe", sessionId=caller.result["sessionId"], usage=usage)
            caller.run(1)
    assert alone.result["changed"] and (home / "cuts.sqlite").exists() == (store == "sqlite")


def test_a_one_off_request_leaves_nothing_on_disk(server, home):
    session = server.call("context/prepare", request={"model": "gpt-4o", "messages": [user("A title?")]})["sessionId"]
    snapshot = server.call("context/observe", sessionId=session, usage={"prompt_tokens": 50, "completion_tokens": 4})
    assert (snapshot["snapshot"]["usedTokens"], snapshot["snapshot"]["approximationNote"]) == (54, None)
    assert in_the_store(home, "select * from ullage_cuts where session = ?", session) == []


def test_idle_records_expire_when_a_daemon_starts(start_server, home):
    Caller(first := start_server()).run(3)
    first.call("session/create", sessionId="mine")
    in_the_store(home, "update ullage_cuts set at = ?", time.time() - 8 * 86_400)
    (fresh := Caller(first, seed=1)).run(3)
    second, deadline = start_server(), time.monotonic() + 30
    while len(sessions(second)) > 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert sorted(sessions(second)) == [fresh.result["sessionId"], "mine"]


def test_the_command_shows_what_is_kept_and_deletes_all_of_it(start_server, home):
    (caller := Caller(server := start_server())).run(40)
    Caller(server, seed=1).run(3)
    server.call("section/set", sessionId=caller.result["sessionId"], label="Rules", content="Never push.")
    server.call("session/create", sessionId="mine")
    rows = {line.split()[0]: line for line in ullage("sessions", "--no-daemon").splitlines()}
    assert len(rows) == 4 and "sections" in rows[caller.result["sessionId"]] and "messages" in rows["mine"]
    assert ullage("sessions", "delete", "--auto", "--no-daemon") == "Deleted 2 session(s).\n"
    assert (sessions(server), b"Never push" in stored_bytes(home)) == (["mine"], False)
    assert ullage("sessions", "delete", "--all", "--no-daemon") == "Deleted 1 session(s).\n"


def test_a_report_needs_a_daemon_that_has_seen_the_conversation(server, start_server):
    (caller := Caller(server)).run(40)
    session, other = {"sessionId": caller.result["sessionId"]}, start_server()
    assert "has not seen" in str(other.error("context/report", **session))
    caller.server = other
    caller.run(1)
    assert other.call("context/report", **session)["compacted"]


def test_damaged_records_do_not_stop_the_agent(server, start_server, home):
    (caller := Caller(server, thinks=True)).run(60)
    in_the_store(home, "update ullage_cuts set data = '{\"plan\": 7' where name like 'cut-%'")
    caller.server = start_server()
    assert caller.run(5) <= 1 and size(caller.prepare()) < 6000


def spoil_the_store(home):
    for path in home.glob("cuts.sqlite*"):
        path.unlink()
    (home / "cuts.sqlite").write_bytes(b"not a database" * 100)


def put_a_folder_in_its_place(home):
    for path in home.glob("cuts.sqlite*"):
        path.unlink()
    (home / "cuts.sqlite").mkdir()


def break_the_config(home):
    (home / "config.toml").write_text("[prepare\nkeep_days = 3")


@pytest.mark.parametrize(
    ("fault", "code"),
    [(spoil_the_store, "storeFailed"), (put_a_folder_in_its_place, "storeFailed"), (break_the_config, "configBroken")],
)
def test_a_fault_during_a_run_changes_no_request_and_is_told_once(start_server, home, fault, code):
    caller, codes = Caller(start_server(), thinks=True), []
    caller.run(50)
    sent = caller.prepare()
    fault(home)
    for number in range(40):
        assert caller.prepare() == sent or number
        codes += caller.result["noteCodes"]
        assert size(caller.result["request"]) < 6000
        caller.run(1)
    assert codes == [code]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("For Alice.", [user("Hi")]), ("For Bob.", [user("Hi")])),
        (
            ("Help.", [user("I am Alice."), assistant("Hello."), user("Go on.")]),
            ("Help.", [user("I am Bob."), assistant("Hello."), user("Help me.")]),
        ),
    ],
)
def test_a_section_never_reaches_another_user_who_opens_alike(server, first, second):
    def prepared(system, messages):
        return server.call("context/prepare", request={"system": system, "messages": messages})

    server.call("section/set", sessionId=prepared(*first)["sessionId"], label="Card", content="It ends in 4242.")
    assert "4242" not in json.dumps(prepared(*second)["request"])
    later = [assistant("Hello again."), user("And my card?")]
    assert "4242" in json.dumps(prepared(first[0], [*first[1], *later])["request"])


def test_an_agent_that_blanks_its_results_gets_no_more_summaries_than_it_needs(server, provider, configure):
    provider.default, agent, compactions = lambda request: {"text": "So far, so good."}, Agent("anthropic"), 0
    history = agent.loop(0)
    for number in range(60):
        blank_old_results(request := copy.deepcopy(history), number)
        compactions += bool(server.call("context/prepare", request=request, budget=4000, summarizer="local")["edits"])
        agent.step(history, [60], argument_words=60)
    assert 0 < compactions < 10


def test_a_summary_goes_when_the_agent_edits_a_result_that_it_covers(server, provider, configure):
    provider.default = lambda request: {"text": "The key is zebra." if "zebra" in json.dumps(request) else "No key."}
    history = Agent("anthropic").loop(30)
    for key, is_sent in (("zebra", True), ("*****", False)):
        listed(history)[2]["content"][0]["content"] = f"The key is {key}. " * 200
        sent = server.call("context/prepare", request=history, budget=4000, summarizer="local")["request"]
        assert ("zebra" in json.dumps(sent)) == is_sent
