"""Logs that are broken, or that keep part of the context in records of their own."""

import json

import pytest

from tests.stand_ins.transcripts import (
    PI_HEADER,
    claude_reply,
    claude_user,
    codex,
    codex_message,
    codex_usage,
    pi_chain,
    pi_user,
    text,
)
from tests.support import assistant, user, write_jsonl


@pytest.fixture
def report(server, tmp_path):
    return lambda records, **settings: server.call(
        "context/report", path=write_jsonl(tmp_path / "log.jsonl", records), **settings
    )


def turn(number, prompt, words="question"):
    parent = f"a{number - 1}" if number else None
    reply = claude_reply(f"a{number}", f"u{number}", f"m{number}", text("answer")[0], prompt)
    return [claude_user(f"u{number}", parent, words), reply]


def attachment(uuid, parent, fields, **more):
    return {"type": "attachment", "uuid": uuid, "parentUuid": parent, "attachment": fields, **more}


TURNS = [record for number in range(5) for record in turn(number, 20_000 + 10 * number)]


@pytest.mark.parametrize("kind", ["progress", "system", "attachment"])
@pytest.mark.parametrize(("parent", "lines"), [("absent", [3]), ("stray", []), ("u0", []), (None, [])])
def test_a_stray_last_record_loses_nothing(server, report, tmp_path, kind, parent, lines):
    read = report([*turn(0, 120_005), {"type": kind, "uuid": "stray", "parentUuid": parent}])
    assert (read["usedTokens"], read["source"]["messageCount"]) == (120_010, 2)
    assert [problem["line"] for problem in read["problems"] if problem["line"]] == lines
    assert len(server.call("context/fit", path=str(tmp_path / "log.jsonl"))["request"]["messages"]) == 2


def test_a_message_that_hangs_off_late_progress_keeps_what_came_between(report):
    progress = {"type": "progress", "uuid": "p", "parentUuid": "a0", "data": {"type": "bash_progress"}}
    assert report([*TURNS, progress, claude_user("last", "p", "more")])["source"]["messageCount"] == 11


CHAINS = {
    "claude-code": TURNS,
    "pi": [PI_HEADER, *pi_chain(*map(pi_user, "abcdefghij"))],
    "codex": [codex_message("user", word) | {"ordinal": number} for number, word in enumerate("abcdefghij")],
}


@pytest.mark.parametrize("kind", CHAINS)
@pytest.mark.parametrize(("left", "line"), [(["\0" * 200], 5), ([""], 6), ([], 5)], ids=["zeros", "blank", "deleted"])
def test_a_lost_line_is_listed_and_the_rest_is_kept(server, tmp_path, kind, left, line):
    lines = list(map(json.dumps, CHAINS[kind]))
    lines[4:5] = left
    (tmp_path / "log").write_text("\n".join(lines) + "\n")
    read = server.call("context/report", path=str(tmp_path / "log"))
    assert (read["source"]["messageCount"], [problem["line"] for problem in read["problems"]]) == (9, [line])


def test_a_history_that_explains_little_is_a_problem(report):
    (problem,) = report(turn(7, 120_000))["problems"]
    assert "of the 120,005 tokens" in problem["message"]
    assert report([*turn(0, 20_000), *turn(1, 120_000, "word " * 95_000)])["problems"] == []


@pytest.mark.parametrize("prompt", ["Leave the tests alone.", text("Leave the tests alone.")])
def test_a_prompt_typed_during_a_turn_is_the_users(server, report, tmp_path, prompt):
    typed = attachment("q", "a0", {"type": "queued_command", "prompt": prompt, "commandMode": "prompt"})
    notice = attachment(
        "n", "q", {"type": "queued_command", "prompt": "A job ended", "commandMode": "task-notification"}
    )
    listed = {item["label"]: item["category"] for item in report([*turn(0, 20_000), typed, notice])["largest"]}
    assert (listed["Leave the tests alone."], listed["A job ended"]) == ("userMessages", "other")
    for method in ("context/fit", "context/digest"):
        assert "Leave the tests alone." in json.dumps(server.call(method, path=str(tmp_path / "log.jsonl")))


def test_the_logged_prompt_tools_and_attachments_are_attributed(report):
    def shape(name, words):
        tools = [{"name": name, "description": "word " * 2000, "input_schema": {"type": "object"}}]
        return [
            {"type": "api-request-shape", "shapeHash": name, "shape": {"system": text(words), "tools": tools}},
            {"type": "api-request", "id": f"with {name}", "shapeHash": name},
        ]

    skills = attachment("s", "u0", {"type": "skill_listing"}, rendered=[{"content": "word " * 500}])
    reply = claude_reply("a", "s", "m", text("answer")[0], 4200, requestRef="with Read")
    read = report([TURNS[0], skills, *shape("Read", "word " * 1000), *shape("Title", "Name this."), reply])
    sizes = read["categories"]
    assert sizes["toolDefinitions"] > sizes["systemPrompt"] > sizes["other"] > 450
    assert ([tool["name"] for tool in read["toolDefinitions"]["tools"]], sizes["unattributed"]) == (["Read"], 0)


def test_pressure_is_measured_against_the_size_at_which_claude_code_compacted(report):
    def limit(trigger, prompt, **settings):
        boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "a1", "logicalParentUuid": "a0"}
        boundary["compactMetadata"] = {"trigger": trigger, "preTokens": 367_000}
        read = report([*turn(0, 366_000), boundary, *turn(2, prompt)], contextWindow=1_000_000, **settings)
        return 1_000_000 - read["reserveTokens"], round(read["pressurePercent"])

    assert limit("auto", 360_000) == (367_000, 98)
    assert limit("manual", 360_000) == (983_616, 37)
    assert limit("auto", 500_000) == (983_616, 51)
    assert limit("auto", 360_000, reserveTokens=0) == (1_000_000, 36)


@pytest.mark.parametrize(
    "item",
    [
        {"type": "CollabAgentToolCall", "tool": "spawn_agent", "receiver_thread_ids": ["t-1"]},
        {"type": "SubAgentActivity", "kind": "started", "agent_thread_id": "t-1"},
    ],
)
@pytest.mark.parametrize("day", ["01", "02"])
def test_codex_sub_agents(server, tmp_path, item, day):
    for each in ("01", "02"):
        (tmp_path / "2026/01" / each).mkdir(parents=True)
    child = [codex("session_meta", subagent_history_start_ordinal=2), codex_usage(70, 1, 70), codex_usage(800, 5, 870)]
    child = [record | {"ordinal": number} for number, record in enumerate(child)]
    write_jsonl(tmp_path / "2026/01" / day / "rollout-b-t-1.jsonl", child)
    write_jsonl(tmp_path / "2026/01" / day / "rollout-c-t-2.jsonl", child)
    path = write_jsonl(tmp_path / "2026/01/01/rollout-a.jsonl", [codex("event_msg", type="item_completed", item=item)])
    spent = server.call("context/report", path=path)["subAgents"]
    assert spent == {"count": 1, "calls": 1, "inputTokens": 800, "outputTokens": 5}


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ('const r = await tools.exec_command({cmd: "sed -n \'1,80p\' src/a.py", workdir: "/x"}); text(r)', "src/a.py"),
        ('text(await tools.shell_command({"command":"Get-Content src\\\\a.py"}))', "src\\a.py"),
        ("await Promise.all([tools.exec_command({cmd: 'cat a.py'}), tools.exec_command({cmd: `cat b.py`})])", "a.py"),
        (
            ["powershell.exe", "-NoProfile", "-Command", "Get-Content -Raw -LiteralPath 'C:\\my app\\a.py'"],
            "C:\\my app\\a.py",
        ),
        (["pwsh", "-Command", "get-content a.py -Encoding UTF8 | Select-Object -Skip 10 -First 50"], "a.py"),
        (["bash", "-lc", "cd src && nl -ba a.py | sed -n '1,9p'"], "a.py"),
        (["bash", "-lc", "cat a.py && make"], None),
        (["pwsh", "-Command", "Get-Content a.py | Set-Content b.py"], None),
    ],
)
def test_codex_reads_through_a_script_or_a_shell(report, command, file):
    script = {"type": "custom_tool_call", "name": "exec", "input": command}
    call = script if isinstance(command, str) else {"type": "function_call", "name": "shell"}
    call |= {} if call is script else {"arguments": json.dumps({"command": command})}
    records = [
        codex("response_item", call_id=call_id, **item)
        for call_id in ("c1", "c2")
        for item in (call, {"type": f"{call['type']}_output", "output": "some lines"})
    ]
    assert [(each["file"], each["reads"]) for each in report(records)["repeatedReads"]] == ([(file, 2)] if file else [])


def test_clines_history_is_refused_by_name(server, tmp_path):
    call = {"type": "tool_use", "id": "c1", "name": "read_file", "input": {"path": "a.py"}}
    reply = assistant([call]) | {"metrics": {"tokens": {"prompt": 69_000, "completion": 20}, "cost": 0.2}}
    history = [user(text("<task>Fix it</task>")), reply, user(text("[read_file for 'a.py'] Result:\npass"))]
    (path := tmp_path / "api_conversation_history.json").write_text(json.dumps(history))
    for method in ("context/report", "context/lint", "context/fit"):
        assert "Cline" in server.error(method, path=str(path)).message


@pytest.mark.parametrize("joined", [0, 1, 2])
@pytest.mark.parametrize("ending", ["", "\n"])
def test_two_records_on_one_line_are_both_read(server, report, tmp_path, joined, ending):
    records = [codex_message(role, f"Said {n}.") for n, role in enumerate(["user", "assistant"] * 2)]
    lines = list(map(json.dumps, records))
    lines[joined : joined + 2] = [lines[joined] + lines[joined + 1]]
    (path := tmp_path / "resumed.jsonl").write_text("\n".join(lines) + ending)
    read = server.call("context/report", path=str(path))
    assert (read["problems"], read["categories"]) == ([], report(records)["categories"])


def test_a_damaged_line_keeps_its_number_after_a_line_with_two_records(server, tmp_path):
    record = json.dumps(codex_message("user", "Hi"))
    (path := tmp_path / "resumed.jsonl").write_text(f"{record}\n{record}{record}\n{record}{record[:20]}\n{record}\n")
    assert [problem["line"] for problem in server.call("context/report", path=str(path))["problems"]] == [3]
