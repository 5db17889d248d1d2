import json
import os

import pytest
import zstandard

from tests.stand_ins.transcripts import (
    PI_HEADER,
    claude_reply,
    claude_user,
    codex,
    codex_message,
    codex_usage,
    pi_chain,
    pi_reply,
    pi_user,
    text,
)
from tests.support import assistant, user, write_jsonl


@pytest.fixture
def read(server, tmp_path):
    """The texts in a transcript's context, and its report."""

    def read(records):
        path = write_jsonl(tmp_path / "log.jsonl", records)
        request = server.call("session/get", sessionId=server.call("session/create", path=path)["sessionId"])["request"]
        report = server.call("context/report", path=path)
        return [words(message) for message in request.get("messages") or request["input"]], report

    return read


def words(message):
    content = message.get("content", message.get("summary"))
    if isinstance(content, str):
        return content
    return "+".join(block.get("text") or block.get("id") or block["tool_use_id"] + "!" for block in content)


def test_pi_follows_the_active_branch(read):
    trunk = pi_chain(pi_user("task"), pi_reply("plan", 1000, 10), pi_user("dead end"), pi_reply("no", 9000, 10))
    fork = pi_chain({"type": "branch_summary", "summary": "tried"}, pi_user("again"), parent="e2", prefix="f")
    texts, report = read([PI_HEADER, *trunk, *fork])
    assert texts == ["task", "plan", "tried", "again"]
    assert 1010 < report["usedTokens"] < 1040


@pytest.mark.parametrize(("first_kept", "kept"), [("e3", ["more", "done"]), ("e5", [])])
def test_pi_compaction_drops_stale_usage_and_remembers_the_unseen_prompt(read, first_kept, kept):
    old = [pi_user("task"), pi_reply("ok", 5000, 5), pi_user("more"), pi_reply("done", 5014, 5)]
    old[1] = pi_reply("ok " * 3000, 5000, 3000)
    old[3] = pi_reply("done", 8005, 5)
    texts, report = read(
        [PI_HEADER, *pi_chain(*old, {"type": "compaction", "summary": "so far", "firstKeptEntryId": first_kept})]
    )
    assert texts == ["so far", *kept]
    assert report["compacted"]
    assert report["approximationNote"].startswith("Token count pending")
    assert 4990 < report["usedTokens"] < 5030


def test_pi_without_ids_compacts_by_position(read):
    entries = [{"type": "message", "message": pi_user(word)} for word in ("a", "b", "c")]
    entries.insert(1, {"type": "thinking_level_change"})
    texts, _ = read(
        [{"type": "session", "cwd": "/"}, *entries, {"type": "compaction", "summary": "s", "firstKeptEntryIndex": 3}]
    )
    assert texts == ["s", "b", "c"]


def test_pi_context_edits(read):
    def edit(target, content):
        return {"type": "context_edit", "targetId": target, "replacement": content and {"content": content}}

    edits = [edit("e1", None), edit("e2", "first"), edit("e2", "latest"), edit("e3", None), edit("e3", "back")]
    texts, _ = read([PI_HEADER, *pi_chain(pi_user("a"), pi_reply("b"), pi_user("c"), *edits)])
    assert texts == ["latest", "back"]


def test_pi_aborted_replies_and_zero_usage_are_not_counted(read):
    messages = [pi_user("a"), pi_reply("b", 1000, 5), pi_reply("word " * 5000, 7000, 9, "aborted"), pi_reply("c")]
    _, report = read([PI_HEADER, *pi_chain(*messages)])
    assert 1005 < report["usedTokens"] < 1020


def test_claude_code_merges_streamed_records_and_gathers_parallel_results(read):
    def use(call_id):
        return {"type": "tool_use", "id": call_id, "name": "Read", "input": {}}

    def result(call_id):
        return [{"type": "tool_result", "tool_use_id": call_id, "content": "ok"}]

    texts, report = read(
        [
            {"type": "summary", "summary": "a title", "leafUuid": "x"},
            claude_user("u", None, "task"),
            claude_reply("a1", "u", "m1", use("c1"), 20_000, output=1),
            claude_reply("a2", "a1", "m1", use("c2"), 20_000, output=90),
            claude_user("r1", "a1", result("c1")),
            claude_user("r2", "a2", result("c2")),
            claude_user("s1", None, "side task", isSidechain=True),
            claude_reply("s2", "s1", "m2", text("side")[0], 70_000, isSidechain=True),
            {"type": "system", "uuid": "link", "parentUuid": "r2"},
            claude_reply("a3", "link", "m3", text("done")[0], 20_120),
            claude_reply("a4", "a3", "m4", text("no reply needed")[0], 3, model="<synthetic>"),
        ]
    )
    assert texts == ["task", "c1+c2", "c1!", "c2!", "done"]
    assert [call["promptTokens"] for call in report["timeline"]] == [20_000, 20_120]
    assert report["usedTokens"] == 20_125
    assert report["subAgents"] == {"count": 1, "calls": 1, "inputTokens": 70_000, "outputTokens": 5}
    assert not report["compacted"]


def test_claude_code_distrusts_a_placeholder_output(read):
    _, report = read(
        [claude_user("u", None, "task"), claude_reply("a", "u", "m", text("word " * 1000)[0], 5000, output=1)]
    )
    assert 6000 <= report["usedTokens"] < 6300


@pytest.mark.parametrize(
    "preserved",
    [
        {"preservedMessages": {"anchorUuid": "sum", "uuids": ["u2", "a2"]}},
        {"preservedSegment": {"anchorUuid": "sum", "headUuid": "u2", "tailUuid": "a2"}},
    ],
)
def test_claude_code_compaction(read, preserved):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "b", "parentUuid": None}
    texts, report = read(
        [
            claude_user("u1", None, "task"),
            claude_reply("a1", "u1", "m1", text("word " * 9000)[0], 15_000, output=9000),
            claude_user("u2", "a1", "kept"),
            claude_reply("a2", "u2", "m2", text("also kept")[0], 24_005),
            {**boundary, "logicalParentUuid": "a2", "compactMetadata": preserved},
            claude_user("sum", "b", "summary", isCompactSummary=True),
            claude_user("u3", "sum", "next"),
        ]
    )
    assert texts == ["summary", "kept", "also kept", "next"]
    assert report["compacted"]
    assert 15_000 < report["usedTokens"] < 15_050


def test_claude_code_sub_agents_in_their_own_files(read, tmp_path):
    (folder := tmp_path / "log" / "subagents").mkdir(parents=True)
    side = [
        claude_user("s", None, "go", isSidechain=True),
        claude_reply("t", "s", "m", text("x")[0], 800, isSidechain=True),
    ]
    write_jsonl(folder / "agent-1.jsonl", side)
    write_jsonl(tmp_path / "agent-2.jsonl", [{"sessionId": "log", **record} for record in side])
    write_jsonl(tmp_path / "agent-3.jsonl", [{"sessionId": "another", **record} for record in side])
    _, report = read([claude_user("u", None, "task")])
    assert report["subAgents"] == {"count": 2, "calls": 2, "inputTokens": 1600, "outputTokens": 10}


CODEX_START = [
    codex("session_meta", cwd="/srv", base_instructions={"text": "Be brief."}),
    codex("turn_context", model="gpt-5.4"),
    codex_message("user", "one"),
    codex("event_msg", type="user_message", message="one"),
    codex("event_msg", type="token_count", info=None),
    codex_message("assistant", "first"),
    codex_usage(9000, 5, 9000),
    codex_usage(9000, 5, 9000),
    codex_message("user", "two"),
    codex_message("assistant", "second"),
    codex_usage(9010, 5, 18_010),
]


def test_codex_uses_the_last_usage_and_its_own_window(read):
    texts, report = read(CODEX_START)
    assert texts == ["one", "first", "two", "second"]
    assert (report["usedTokens"], report["contextWindow"], len(report["timeline"])) == (9015, 258_400, 2)


def test_codex_rollback_and_compaction(read):
    assert read([*CODEX_START, codex("event_msg", type="thread_rolled_back", num_turns=1)])[0] == ["one", "first"]
    assert read([*CODEX_START, codex("compacted", message="sum")])[0] == ["one", "two", "sum"]
    history = [codex_message("user", "new")["payload"]]
    texts, report = read([*CODEX_START, codex("compacted", message="", replacement_history=history)])
    assert (texts, report["compacted"]) == (["new"], True)


CLEAN = [PI_HEADER, *pi_chain(pi_user("grüß \u2028 \u0a0a 🙂"), pi_reply("hello", 900, 5), pi_user("more"))]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in CLEAN)
SAVED_FORMS = {
    "bom": LINES.encode("utf-8-sig"),
    "crlf": LINES.replace("\n", "\r\n").encode(),
    "utf-16": LINES.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be without a mark": LINES.encode("utf-16-be"),
    "blank lines": ("\n" + LINES.replace("\n", "\n \n")).encode(),
    "no last line end": LINES.rstrip().encode(),
    "half a last line": (LINES + '{"type":"message","id":"é').encode()[:-1],
    "pretty-printed": "\n".join(json.dumps(record, indent=2) for record in CLEAN).encode(),
    "array": json.dumps(CLEAN, indent=2).encode(),
    "zstandard": zstandard.compress(LINES.encode()),
}


def test_the_way_a_file_was_saved_changes_nothing(server, tmp_path):
    expected = server.call("context/report", path=write_jsonl(tmp_path / "clean", CLEAN))
    for name, data in SAVED_FORMS.items():
        (tmp_path / name).write_bytes(data)
        assert server.call("context/report", path=str(tmp_path / name)) == expected, name


@pytest.mark.parametrize("damaged", [1, 3])
def test_a_damaged_line_is_listed_and_the_branch_survives_it(server, tmp_path, damaged):
    lines = LINES.split("\n")
    lines[damaged - 1] = lines[damaged - 1][:30]
    (path := tmp_path / "log").write_text("\n".join(lines))
    report = server.call("context/report", path=str(path))
    assert [problem["line"] for problem in report["problems"]] == [damaged]
    assert report["source"]["messageCount"] == (3 if damaged == 1 else 2)
    assert "problem" in report["approximationNote"]


def test_files_that_cannot_be_read_name_the_cause(server, tmp_path):
    for data in (b"", b"# Notes\n", b'{"a": 1}', bytes(range(256)) * 50, b"[1, 2]"):
        (tmp_path / "f").write_bytes(data)
        error = server.error("context/snapshot", path=str(tmp_path / "f"))
        assert error.kind == "unreadable"
        assert all(name in error.message for name in ("pi", "Claude Code", "Codex", "Anthropic", "neuron"))
    (tmp_path / "f").write_text('{"messages": [\n{"role": "user", "content": "a"}\n')
    assert "not valid JSON" in server.error("context/snapshot", path=str(tmp_path / "f")).message
    assert server.error("context/snapshot", path=str(tmp_path / "none")).kind == "notFound"
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        assert "not a regular file" in server.error("context/snapshot", path=str(path)).message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_growing_by_odd_amounts_reads_as_a_fresh_one(server, tmp_path, encoding):
    data, path = (LINES + "damage\n").encode(encoding), tmp_path / "growing"
    for end in [*range(len(data) // 3, len(data), 7), len(data)]:
        with path.open("ab") as file:
            file.write(data[file.tell() : end])
        (fresh := tmp_path / f"fresh{end}").write_bytes(data[:end])
        followed, expected = (server.call("context/snapshot", path=str(each)) for each in (path, fresh))
        assert followed == expected
    assert server.call("context/report", path=str(path))["problems"][0]["line"] == 5


def bytes_read(server):
    with open(f"/proc/{server.process.pid}/io") as counters:
        return int(counters.readline().split()[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's IO counters")
def test_only_what_is_new_is_read(server, tmp_path):
    path = write_jsonl(tmp_path / "log", [PI_HEADER, *pi_chain(*[pi_user("word " * 2000)] * 400)])
    first = server.call("context/snapshot", path=path)
    before = bytes_read(server)
    with open(path, "a") as file:
        file.write(json.dumps(pi_chain(pi_user("one more"), parent="e400", prefix="f")[0]) + "\n")
    assert server.call("context/snapshot", path=path)["usedTokens"] > first["usedTokens"]
    assert bytes_read(server) - before < os.path.getsize(path) / 10


def test_a_rewritten_file_is_noticed(server, tmp_path):
    for prompt, extra in [(1000, 0), (2000, 0), (3000, 5), (4000, 1)]:
        path = write_jsonl(tmp_path / "log", [PI_HEADER, *pi_chain(*[pi_user("a")] * extra, pi_reply("b", prompt, 5))])
        assert server.call("context/snapshot", path=path)["usedTokens"] == prompt + 5


def test_saved_requests_and_message_lists(server, tmp_path):
    messages = [user("What is the time?"), assistant("Noon.")]
    expected = server.call("context/count", request=messages)
    forms = [json.dumps(form, indent=2) for form in (messages, {"messages": messages}, {"history": messages})]
    for form in [*forms, "\n".join(map(json.dumps, messages)), json.dumps({"request": {"messages": messages}})]:
        (tmp_path / "saved").write_text(form)
        assert server.call("context/count", path=str(tmp_path / "saved")) == expected


NEURON = {
    "id": "old-1",
    "messages": [
        {
            "role": "User",
            "content": [{"Text": "Open b.md"}, {"Image": {"source": {"Url": {"url": "https://x.test/a"}}}}],
        },
        {"role": "Assistant", "content": [{"ToolUse": {"id": "t", "name": "open", "input": {"path": "b.md"}}}]},
        {
            "role": "User",
            "content": [{"ToolResult": {"tool_use_id": "t", "content": [{"Text": "no"}], "is_error": True}}],
        },
    ],
    "state": {
        "cwd": "/srv",
        "token_usage": {"input_tokens": 90_000, "output_tokens": 7},
        "event_count": 4,
        "custom": {"n": None},
    },
    "created_at": "2026-01-02T03:04:05.123456789Z",
    "updated_at": "2026-01-02T05:00:00+01:00",
}


@pytest.mark.parametrize("indent", [None, 2])
def test_neuron_import(server, tmp_path, indent):
    (path := tmp_path / "any.json").write_text(json.dumps(NEURON, indent=indent))
    server.call("session/create", path=str(path))
    got = server.call("session/get", sessionId="old-1")
    assert (got["createdAt"], got["updatedAt"]) == ("2026-01-02T03:04:05.123456Z", "2026-01-02T04:00:00.000000Z")
    assert got["state"] | {"tokenUsage": 0} == {
        "cwd": "/srv",
        "tokenUsage": 0,
        "eventCount": 4,
        "custom": {"n": None},
        "pinned": [],
    }
    assert got["state"]["tokenUsage"]["inputTokens"] == 90_000
    result = {"type": "tool_result", "tool_use_id": "t", "content": text("no"), "is_error": True}
    assert got["request"]["messages"][2] == user([result])
    # The bill is not the window: three messages, 3 + 300 + 1 + 4 + 1.
    assert server.call("context/snapshot", sessionId="old-1", counter="ratio")["usedTokens"] == 12 + 309


def test_neuron_import_refuses_what_it_would_lose(server, tmp_path):
    unknown = [{"role": "User", "content": [{"Hologram": {}}]}]
    for change, complaint in [
        ({"id": "../x"}, "sessionId"),
        ({"created_at": 5}, "created_at"),
        ({"messages": unknown}, "Message 0"),
    ]:
        (path := tmp_path / "any.json").write_text(json.dumps(NEURON | change))
        assert complaint in server.error("session/create", path=str(path)).message
    assert server.call("session/list")["sessions"] == []


def test_every_real_file_reads_and_imports_alike(server, corpus):
    for path in corpus("*/*.json*", "extended/claude-code/*", "extended/gemini-cli/*"):
        report = server.call("context/report", path=str(path))
        # This one starts in the middle of its conversation.
        expected = ["The log explains only"] if path.name == "episodic-large.jsonl" else []
        assert [problem["message"][:21] for problem in report["problems"]] == expected
        assert sum(report["categories"].values()) == report["usedTokens"] > 0
        imported = server.call("context/report", sessionId=server.call("session/create", path=str(path))["sessionId"])
        for key in ("usedTokens", "categories", "approximationNote", "contextWindow"):
            assert imported[key] == report[key], (path.name, key)


def test_losing_a_line_that_a_compaction_rests_on_does_not_lose_the_compaction(read):
    pi = pi_chain(*map(pi_user, "abc"), {"type": "compaction", "summary": "s", "firstKeptEntryId": "e2"})
    assert read([PI_HEADER, pi[0], "damaged", *pi[2:]])[0] == ["s", "c"]
    old = [claude_user("u", None, "task"), claude_reply("a", "u", "m", text("old")[0], 20_000)]
    texts, report = read([*old, "damaged", claude_user("s", "lost", "summary", isCompactSummary=True)])
    assert (texts, report["compacted"]) == (["summary"], True)


def test_claude_codes_unlogged_prompt_outlives_a_rewind_and_a_drop_in_usage(read):
    start = [claude_user("u", None, "task"), claude_reply("a", "u", "m", text("old")[0], 20_000)]
    assert read([*start, claude_user("again", None, "new task")])[1]["usedTokens"] > 19_900
    grown = [claude_user("v", "a", "word " * 9000), claude_reply("b", "v", "n", text("x")[0], 29_500)]
    dropped = [claude_user("w", "b", "go"), claude_reply("c", "w", "o", text("y")[0], 21_000)]
    assert read([*start, *grown, *dropped])[1]["categories"]["unattributed"] > 19_900
