import json

import pytest

from tests.stand_ins.transcripts import PI_HEADER, codex, pi_call, pi_chain, pi_reply, pi_result, pi_user
from tests.support import assistant, user, write_jsonl

NOTES = "Use tabs.\n\n## Build / test\n\nRun make."
SKILL = """  <skill>
    <name>a&amp;b</name>
    <description>Ships it.</description>
    <location>/s.md</location>
  </skill>"""
OLDER_PROMPT = (
    "You help.\n\nAvailable tools:\n- read: Read a file\n- bash: Run\n\nGuidelines:\n- Be kind\n- Read first\n- Log it"
    f"\n\n# Project Context\n\n## /srv/app/sub/AGENTS.md\n\n{NOTES}\n\n## /etc/style.txt\n\nShort.\n\n"
    f"\n\nThe following skills provide help.\n<available_skills>\n{SKILL}\n</available_skills>\nCurrent date: today"
)
NEWER_PROMPT = (
    "You help.\n\n<tools>\n- read: Read a file\n- bash: Run\n</tools>"
    "\n\n<rules>\n- Be kind\n- Read first\n- Log it\n</rules>"
    f'\n\n<project_context>\n<project_instructions path="/srv/app/sub/AGENTS.md">\n{NOTES}\n</project_instructions>\n\n'
    f'<project_instructions path="/etc/style.txt">\nShort.\n</project_instructions>\n</project_context>'
    f"\n<skills>\n{SKILL}\n</skills>"
)


def parts_total(breakdown):
    listed = [each for key in ("instructionFiles", "contextFiles", "skills") for each in breakdown[key]]
    return sum(each["tokens"] for each in listed) + sum(value for value in breakdown.values() if isinstance(value, int))


@pytest.mark.parametrize("prompt", [OLDER_PROMPT, NEWER_PROMPT])
def test_the_prompt_is_taken_apart_from_its_text(server, prompt):
    options = {"toolGuidelines": {"read": ["Read first"]}, "promptGuidelines": ["Log it"]}
    request = {"system": prompt, "messages": []}
    report = server.call("context/report", request=request, counter="ratio", cwd="/srv/app", promptOptions=options)
    breakdown = report["systemPromptBreakdown"]
    assert breakdown["instructionFiles"] == [
        {"path": "/srv/app/sub/AGENTS.md", "tokens": 10, "lines": 5, "origin": "project"}
    ]
    assert breakdown["contextFiles"] == [{"path": "/etc/style.txt", "tokens": 2, "lines": 1, "origin": "global"}]
    assert report["skills"] == [{"name": "a&b", "tokens": -(-len(SKILL) // 4)}]
    assert report["guidelineBullets"] == ["Be kind", "Read first", "Log it"]
    assert [(each["source"], each["bulletCount"]) for each in report["guidelineSources"]] == [
        ("default", 1),
        ("read", 1),
        ("other", 1),
    ]
    assert [each["name"] for each in report["toolSnippetDetails"]] == ["read", "bash"]
    assert parts_total(breakdown) == report["categories"]["systemPrompt"] == report["usedTokens"]


def test_everything_is_on_one_scale_and_sums_exactly(server):
    skills = [{"name": "hidden", "disableModelInvocation": True, "baseDir": "/"}]
    options = {"customPrompt": "x" * 12, "skills": skills}
    server.call("session/create", sessionId="s", counter="ratio", system="x" * 24, promptOptions=options)
    usage = {"input_tokens": 90, "output_tokens": 10}
    server.call("session/append", sessionId="s", messages=[user("x" * 24), assistant("x" * 24)], usage=usage)
    report = server.call("context/report", sessionId="s")
    assert report["scaled"]
    assert list(report["categories"].values()) == [34, 33, 33, 0, 0, 0, 0, 0]
    assert (report["systemPromptBreakdown"]["customPrompt"], parts_total(report["systemPromptBreakdown"])) == (10, 34)
    assert report["skills"] == [{"name": "hidden", "tokens": 0}]


def test_tool_definitions_have_a_category(server):
    tools = [{"name": name, "description": "word " * size, "input_schema": {}} for name, size in [("a", 1), ("b", 90)]]
    report = server.call("context/report", request={"tools": tools, "messages": [user("hi")]})
    definitions = report["toolDefinitions"]
    assert [tool["name"] for tool in definitions["tools"]] == ["b", "a"]
    assert sum(tool["tokens"] for tool in definitions["tools"]) == report["categories"]["toolDefinitions"] > 550


def test_one_bad_provider_section_spoils_nothing(server):
    def section(name, data):
        return {"id": name, "label": name.title(), "data": data}

    server.call("session/create", sessionId="s", providerSections=[section("git", {"n": 1}), section("none", {})])
    report = server.call(
        "context/report", sessionId="s", providerSections=[section("bad", {"x": []}), section("git", {"n": "2"})]
    )
    assert report["providerSections"] == [section("git", {"n": "2"})]
    (problem,) = report["problems"]
    assert problem["message"] == "Provider section 'bad' was left out: data.x must be a string or a number."


def test_where_the_window_went(server, tmp_path):
    injected = '<extension-context source="supi-claude-md" file="docs/CLAUDE.md" turn="2">a\nb</extension-context>'
    steps = [
        ("read", {"path": "big.py"}),
        ("read", {"path": "big.py", "offset": 9}),
        ("read", {"path": "big.py"}),
        ("bash", {"command": "ls"}),
    ]
    messages = [pi_user("task")]
    for number, (name, arguments) in enumerate(steps):
        messages.append(pi_reply([pi_call(f"c{number}", name, **arguments)], 5000 + 1000 * number, 60))
        messages.append(pi_result(f"c{number}", injected * 2 if name == "bash" else "word " * 900))
    report = server.call("context/report", path=write_jsonl(tmp_path / "log", [PI_HEADER, *pi_chain(*messages)]))
    assert 4980 < report["categories"]["unattributed"] < 5000
    assert report["largest"][0] == {
        "index": 2,
        "category": "toolResults",
        "tool": "read",
        "file": "big.py",
        "label": "big.py",
        "tokens": pytest.approx(940, abs=3),
    }
    assert [(each["name"], each["calls"]) for each in report["byTool"]] == [("read", 3), ("bash", 1)]
    assert report["byFile"] == [{"name": "big.py", "calls": 3, "tokens": pytest.approx(3000, abs=5)}]
    assert report["repeatedReads"] == [{"file": "big.py", "reads": 2, "tokens": pytest.approx(940, abs=3)}]
    assert [call["growth"] for call in report["timeline"]] == [None, 1000, 1000, 1000]
    assert report["callsLeft"] == report["headroomTokens"] // 1000
    assert [(each["file"], each["turn"], each["lines"]) for each in report["injectedFiles"]] == [
        ("docs/CLAUDE.md", 2, 2)
    ]


def test_a_file_has_one_row_however_its_path_is_given(server, tmp_path):
    records = [codex("session_meta", cwd="/srv/app")]
    reads = [("src/a.py", "/srv/app"), ("/srv/app/src/a.py", "/srv"), ("./a.py", "src"), ("src/a.py", "/srv/other")]
    for number, (path, folder) in enumerate(reads):
        arguments, call_id = json.dumps({"cmd": f"cat {path}", "workdir": folder}), f"c{number}"
        records += [
            codex("response_item", type="function_call", name="exec_command", arguments=arguments, call_id=call_id),
            codex("response_item", type="function_call_output", output="x = 1", call_id=call_id),
        ]
    rows = server.call("context/report", path=write_jsonl(tmp_path / "log.jsonl", records))["byFile"]
    assert [(row["name"], row["calls"]) for row in rows] == [("src/a.py", 3), ("/srv/other/src/a.py", 1)]
