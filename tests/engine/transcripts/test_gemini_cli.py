import json

import pytest

from tests.stand_ins.provider_rules import CHECKS
from tests.stand_ins.transcripts import GEMINI_HEADER, gemini_call, gemini_reply, gemini_result, gemini_user
from tests.support import write_jsonl

MESSAGES = [
    gemini_user("u1", "task"),
    gemini_reply("a1", "looking", 9000, gemini_call("c1", "the apple")),
    {"id": "i", "type": "info", "content": "A notice"},
    gemini_reply("a2", "done", 9040),
]
LOG = [
    GEMINI_HEADER,
    gemini_user("u1", [{"text": "task"}]),
    {"$set": {"lastUpdated": "2026-01-01T00:00:00Z"}},
    gemini_reply("a1", "looking", 9000),
    gemini_reply("a1", "looking", 9000, gemini_call("c1")),
    MESSAGES[1],
    gemini_user("r1", gemini_result("c1", "the apple")),
    MESSAGES[3],
]
TEXTS = ["task", "looking+c1", "the apple", "done"]


def words(part):
    return part.get("text") or part.get("functionCall", {}).get("id") or part["functionResponse"]["response"]["output"]


@pytest.fixture
def read(server, tmp_path):
    def read(records=None):
        path = write_jsonl(tmp_path / "log", records) if records else str(tmp_path / "log")
        contents = server.call("context/fit", path=path)["request"]["contents"]
        return ["+".join(map(words, each["parts"])) for each in contents], server.call("context/report", path=path)

    return read


@pytest.mark.parametrize("indent", [None, 2])
def test_both_layouts_read_alike(read, tmp_path, indent):
    texts, report = read(LOG)
    assert (texts, report["usedTokens"], report["source"]["kind"]) == (TEXTS, 9045, "gemini-cli")
    assert [call["promptTokens"] for call in report["timeline"]] == [9000, 9040]
    (tmp_path / "log").write_text(json.dumps({**GEMINI_HEADER, "messages": MESSAGES}, indent=indent))
    assert read() == (texts, report)


def test_a_result_that_each_parallel_call_repeats_is_read_once(read):
    both = gemini_result("c1", "one") + gemini_result("c2", "two")
    calls = [gemini_call(call_id) | {"result": both} for call_id in ("c1", "c2")]
    assert read([*LOG[:2], gemini_reply("a", "", 9000, *calls)])[0] == ["task", "c1+c2", "one+two"]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"$rewindTo": "a1"}, ["task"]),
        ({"$rewindTo": "absent"}, TEXTS),
        ({"$patch": {"id": "r1", "content": gemini_result("c1", "masked")}}, ["task", "looking+c1", "masked", "done"]),
        ({"$patch": {"removeIds": ["a1", "r1"]}}, ["task", "done"]),
        ({"$set": {"messages": [gemini_user("n", "anew")]}}, ["anew"]),
    ],
)
def test_edits_change_the_context_and_leave_the_past(server, read, tmp_path, edit, expected):
    texts, report = read([*LOG, edit])
    assert (texts, report["compacted"], len(report["timeline"])) == (expected, False, 2)
    assert "the apple" in server.call("context/recall", path=str(tmp_path / "log"), query="apple")["items"][0]["text"]


def test_resuming_writes_replies_again_and_changes_nothing(read):
    parts = [{"text": "looking"}, {"functionCall": {"id": "c1", "name": "read_file", "args": {"file_path": "c1.py"}}}]
    assert read([*LOG, {"$patch": {"updates": [{"id": "a1", "content": parts}]}}]) == read(LOG)


COMPACTED = [
    *LOG,
    gemini_user("u2", "a pear"),
    gemini_user("s", "<state_snapshot>so far</state_snapshot>"),
    {"id": "ok", "type": "gemini", "content": [{"text": "Got it"}]},
    gemini_user("u2-again", "a pear"),
    {"$patch": {"removeIds": ["u1", "a1", "r1", "a2", "u2"]}},
]


def test_a_compaction(server, read, tmp_path):
    texts, report = read(COMPACTED)
    assert texts == ["<state_snapshot>so far</state_snapshot>", "Got it", "a pear"]
    assert [each["removed"] for each in report["compactions"]] == [4]
    assert 8990 < report["usedTokens"] < 9040
    for query, in_context in ("apple", False), ("pear", True):
        found = server.call("context/recall", path=str(tmp_path / "log"), query=query)["items"]
        assert [item["inContext"] for item in found] == [in_context]


def test_a_growing_log_reads_as_a_fresh_one(server, tmp_path):
    for count, record in enumerate(COMPACTED, 1):
        with open(tmp_path / "growing", "a") as file:
            print(json.dumps(record), file=file)
        fresh = write_jsonl(tmp_path / f"fresh{count}", COMPACTED[:count])
        assert server.call("context/report", path=file.name) == server.call("context/report", path=fresh)


def test_a_log_is_valid_and_fits(server, tmp_path):
    steps = [gemini_reply(f"a{n}", "", 9000 + 500 * n, gemini_call(f"c{n}", f"w{n} " * 200)) for n in range(20)]
    path = write_jsonl(tmp_path / "log", [*LOG[:2], *steps])
    assert server.call("context/lint", path=path)["problems"] == []
    request = server.call("context/fit", path=path, budget=3000)["request"]
    CHECKS["gemini"](request, model="gemini-3-flash-preview")
    assert "w0 " * 200 not in json.dumps(request)


def test_sub_agents_are_in_a_folder_named_after_the_session(read, tmp_path):
    (tmp_path / "demo-1").mkdir()
    replies = [gemini_reply("s1", "looking", 8000), gemini_reply("s2", "done", 10_040)]
    write_jsonl(tmp_path / "demo-1/child.jsonl", [GEMINI_HEADER | {"kind": "subagent"}, LOG[1], *replies])
    assert read(LOG)[1]["subAgents"] == {"count": 1, "calls": 2, "inputTokens": 18_040, "outputTokens": 90}
