import json
import sqlite3
from contextlib import closing

import pytest

from tests.stand_ins.provider_rules import CHECKS
from tests.stand_ins.transcripts import (
    opencode_call,
    opencode_database,
    opencode_message,
    opencode_reply,
    opencode_time,
    save_opencode_session,
)

START = [
    opencode_message(1, "user", "task", {"type": "text", "text": "for the screen", "ignored": True}),
    opencode_reply(2, 7000, "looking", opencode_call("c1", "the apple")),
    opencode_reply(3, 7040, "done"),
]
TEXTS = ["task", "looking+c1", "the apple", "done"]


def words(content):
    if isinstance(content, str):
        return content
    return "+".join(each.get("text") or each.get("id") or words(each.get("content", each["type"])) for each in content)


@pytest.fixture
def export(tmp_path):
    def export(messages, **info):
        session = {"info": {"id": "ses_a", "directory": "/srv/app", **info}, "messages": messages}
        (tmp_path / "export.json").write_text(json.dumps(session, indent=2))
        return str(tmp_path / "export.json")

    return export


@pytest.fixture
def read(server):
    def read(path):
        messages = server.call("context/fit", path=path)["request"]["messages"]
        return [words(each["content"]) for each in messages], server.call("context/report", path=path)

    return read


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd #?% name" / "opencode.db"


@pytest.fixture
def database(path):
    with closing(opencode_database(path)) as database:
        save_opencode_session(database, "ses_a", START)
        yield database


def test_the_database_and_an_export_read_alike_and_nothing_is_written(read, export, database, path):
    texts, report = read(export(START))
    assert (texts, report["usedTokens"], report["source"]["cwd"]) == (TEXTS, 7045, "/srv/app")
    assert report["byFile"][0]["name"] == "c1.py"
    assert read(f"{path}#ses_a") == (texts, report)
    database.close()
    before = path.read_bytes()
    assert read(str(path)) == (texts, report)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_session_is_followed_while_opencode_writes(server, database, path):
    subscription = server.call("context/subscribe", path=f"{path}#ses_a")["subscriptionId"]
    save_opencode_session(database, "ses_a", [opencode_message(4, "user", "more"), opencode_reply(5, 7050, "ok")])
    assert (server.notifications or [server.next_message()])[0]["params"]["snapshot"]["usedTokens"] == 7055
    server.call("context/unsubscribe", subscriptionId=subscription)
    save_opencode_session(database, "ses_b", [opencode_reply(6, 500, "other")], updated=9)
    assert server.call("context/snapshot", path=str(path))["usedTokens"] == 505
    assert server.call("context/snapshot", path=f"{path}#ses_a")["usedTokens"] == 7055


def test_sub_agents_are_sessions_of_their_own(read, database, path):
    save_opencode_session(database, "ses_b", [opencode_reply(4, 500, "x")], parent="ses_a", updated=9)
    save_opencode_session(database, "ses_c", [opencode_reply(5, 600, "y")], parent="ses_b", updated=9)
    texts, report = read(str(path))
    assert (texts, report["subAgents"]) == (TEXTS, {"count": 2, "calls": 2, "inputTokens": 1100, "outputTokens": 10})


def test_what_is_wrong_with_a_database_is_named(server, read, database, path, tmp_path):
    database.execute("UPDATE part SET data = '{' WHERE id = 'prt_msg_002_1'")
    texts, report = read(str(path))
    assert texts == ["task", "c1", "the apple", "done"]
    assert "prt_msg_002_1" in report["problems"][0]["message"]
    assert "no session ses_x" in server.error("context/report", path=f"{path}#ses_x").message
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE accounts (name)")
    (tmp_path / "cut.db").write_bytes(path.read_bytes()[:200])
    for name in ("other.db", "cut.db"):
        assert "opencode's database" in server.error("context/report", path=str(tmp_path / name)).message


@pytest.mark.parametrize(("tail", "kept"), [({}, []), ({"tail_start_id": "msg_003"}, ["done"])])
def test_a_compaction(server, read, export, tail, kept):
    request = opencode_message(4, "user", {"type": "compaction", "auto": True, **tail})
    summary = opencode_reply(5, 900, "so far", summary=True, parentID="msg_004")
    texts, report = read(path := export([*START, request, summary]))
    assert texts == ["[Summary of earlier conversation]\nso far", *kept]
    assert (report["compacted"], len(report["timeline"])) == (True, 2)
    assert 6990 < report["usedTokens"] < 7040
    assert not server.call("context/recall", path=path, query="apple")["items"][0]["inContext"]
    summary["info"]["error"] = {"name": "APIError"}
    assert read(export([*START, request, summary]))[0] == TEXTS


def test_a_pruned_result_leaves_the_window_and_can_be_recalled(server, read, export):
    call = opencode_call("c1", "apple " * 3000, time={"compacted": opencode_time(3.5)})
    texts, report = read(path := export([START[0], opencode_reply(2, 7000, call), opencode_reply(3, 10_040, "done")]))
    assert texts == ["task", "c1", "[Old tool result content cleared]", "done"]
    assert report["usedTokens"] < 7100
    assert "apple" in server.call("context/recall", path=path, query="apple")["items"][0]["text"]


def test_failed_and_undone_messages_are_not_in_the_window(read, export):
    failed = opencode_reply(4, 9000, "half", error={"name": "APIError"})
    stopped = opencode_reply(5, 7050, "cut short", error={"name": "MessageAbortedError"})
    assert read(export([*START, failed, stopped]))[0] == [*TEXTS, "cut short"]
    assert read(export([*START, opencode_message(4, "user", "oops")], revert={"messageID": "msg_004"}))[0] == TEXTS


def test_an_older_message_holds_several_calls(read, export):
    both = START[1] | {"parts": START[1]["parts"] + START[2]["parts"]}
    assert read(export([START[0], both])) == read(export(START))


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "gpt-5"])
def test_a_session_is_valid_and_fits(server, export, model):
    picture = {"type": "file", "mime": "image/png", "url": "https://pictures.test/a.png"}
    steps = [
        opencode_reply(n, 7000 + 400 * n, opencode_call(f"c{n}", f"w{n} " * 200), modelID=model) for n in range(2, 22)
    ]
    steps.append(opencode_reply(22, 16_000, opencode_call("c22", None, status="error", error="No"), modelID=model))
    path = export([opencode_message(1, "user", "task", picture), *steps])
    assert server.call("context/lint", path=path)["problems"] == []
    request = server.call("context/fit", path=path, budget=5000)["request"]
    CHECKS["anthropic"](request, model=model)
    assert "w2 " * 200 not in json.dumps(request)
    assert request["messages"][-1]["content"][0]["is_error"]
