"""The pi extension, in real pi. Each start takes seconds, so each test follows one story."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clients.pi.pi_support import EXTENSION, PI, REPLY, TIMEOUT, Model, Rpc, Terminal
from tests.support import ROOT, program, require

TOOL = "ullage_context"
WINDOW, RESERVE = 100_000, 5_000


def example(language):
    [found] = re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / "pi.md").read_text(), re.S)
    return found


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.fixture
def model(loopback_only):
    with Model() as model:
        yield model
        model.shutdown()


@pytest.fixture
def agent(model, monkeypatch):
    """pi's own folder, with the extension installed."""
    program("node")
    require(PI.exists(), "run `npm ci` in clients/pi")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name, value in {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}.items():
        monkeypatch.setenv(name, value)
    folder = Path.home() / ".pi" / "agent"
    provider = {
        "baseUrl": f"http://127.0.0.1:{model.server_port}/v1",
        "api": "openai-completions",
        "apiKey": "none",
        "models": [{"id": "gpt-4o", "name": "Four Oh", "contextWindow": WINDOW}],
    }
    write(folder / "models.json", {"providers": {"loop": provider}})
    compaction = {"keepRecentTokens": 20, "modelOverrides": {"loop/gpt-4o": {"reserveTokens": RESERVE}}}
    settings = {"defaultProvider": "loop", "defaultModel": "gpt-4o", "compaction": compaction}
    write(folder / "settings.json", {**settings, "packages": [str(EXTENSION)]})
    yield folder
    subprocess.run(["ullage", "daemon", "stop"], capture_output=True, timeout=TIMEOUT)


@pytest.fixture
def project():
    return write(Path.home() / "project" / "AGENTS.md", "# Rules\n\n## Style\nUse tabs.\n").parent


@pytest.fixture
def start(agent, project):
    started = []

    def start(*args, host=Rpc):
        started.append(host(project, *args))
        return started[-1]

    yield start
    for pi in started:
        pi.close()


def test_the_report_follows_the_live_session_and_stays_out_of_it(start, agent, project, model):
    write(agent / "skills" / "demo" / "SKILL.md", "---\nname: demo\ndescription: Shows a demo\n---\nBody")
    write(
        agent / "extensions" / "helpers.ts",
        """export default function (pi) {
          pi.on("before_agent_start", (event) => void event.systemPromptOptions.promptGuidelines.push("Be kind"));
          pi.registerCommand("back", { handler: (id, ctx) => ctx.navigateTree(id) });
        }""",
    )
    pi = start("--append-system-prompt", "Answer in French.")

    fresh = pi.report()
    assert fresh["approximationNote"]
    assert (fresh["modelName"], fresh["contextWindow"], fresh["reserveTokens"]) == ("Four Oh", WINDOW, RESERVE)

    pi.prompt("Hello")
    first_reply = pi.entries()[-1]["id"]
    measured = pi.report()
    assert (measured["usedTokens"], measured["approximationNote"]) == (model.totals[0], None)
    assert pi.report()["usedTokens"] == measured["usedTokens"]
    assert {"read", "other"} <= {each["source"] for each in measured["guidelineSources"]}
    for report in fresh, measured:
        prompt = report["systemPromptBreakdown"]
        assert [file["path"] for file in prompt["instructionFiles"]] == [str(project / "AGENTS.md")]
        assert [skill["name"] for skill in prompt["skills"]] == ["demo"]
        assert prompt["appendText"] > 0
        for listed in report["toolDefinitions"]["tools"], report["toolSnippetDetails"]:
            assert sorted(tool["name"] for tool in listed) == sorted(model.offered_tools())

    pi.prompt("Again " * 200)
    assert [message["role"] for message in model.requests[-1]["messages"]] == ["system", "user", "assistant", "user"]
    assert "usedTokens" not in json.dumps(model.requests)

    pi.prompt(f"/back {first_reply}")
    pi.command("set_auto_compaction", enabled=False)
    earlier = pi.report()
    assert (earlier["usedTokens"], earlier["reserveTokens"]) == (model.totals[0], 0)


def test_the_tool_is_off_until_it_is_switched_on(start, agent, model):
    pi = start("--no-session")
    assert "not found" in pi.call_tool()
    assert TOOL not in json.dumps(model.requests[0]["tools"] + model.requests[0]["messages"][:1])

    pi.choose("Agent tool: off")
    assert pi.menus[-1] == ["Agent tool: on", "Compaction by ullage: off"]
    assert json.loads((agent / "ullage.json").read_text()) == {"agentToolEnabled": True}
    snapshot = json.loads(pi.call_tool())
    assert (len(snapshot), snapshot["usedTokens"]) == (10, model.totals[-2])
    report = json.loads(pi.call_tool(mode="full"))
    assert TOOL in [tool["name"] for tool in report["toolDefinitions"]["tools"]]

    pi.choose("Agent tool: on")
    pi.prompt("Hello")
    assert TOOL not in model.offered_tools()


def test_sections_fail_alone_and_an_oversize_report_goes_to_a_file(start, agent):
    write(agent / "ullage.json", example("json"))
    write(agent / "extensions" / "a.ts", example("ts"))
    write(
        agent / "extensions" / "b.ts",
        """export default (pi) => pi.events.on("ullage:sections", ({ add }) => {
          const section = (id, getData) => add({ id, label: id, getData });
          section("throws", () => { throw new Error("no luck"); });
          section("hangs", () => new Promise(() => {}));
          section("bigint", () => ({ n: 1n }));
          section("nested", () => ({ n: {} }));
          section("empty", () => null);
          section("large", async () => ({ text: "é".repeat(26000) }));
        });""",
    )
    older = [write(agent / "ullage-reports" / f"{1700000000000 + age}-old.json", "{}") for age in range(25)]
    pi = start()
    pi.prompt("Hello")

    envelope = json.loads(pi.call_tool(mode="full"))
    file = Path(envelope["fullOutputPath"])
    assert (envelope["truncated"], envelope["totalBytes"]) == (True, file.stat().st_size)
    assert file.stat().st_mode & 0o777 == 0o600
    assert sorted(file.parent.iterdir()) == [*older[-19:], file]

    report = json.loads(file.read_text())
    sections = {section["id"]: section["data"] for section in report["providerSections"]}
    assert sections == {"pace": {"turns": 1}, "large": {"text": "é" * 26000}}
    problems = [problem["message"] for problem in report["problems"]]
    assert len(problems) == 4
    assert "Section throws was left out: no luck" in problems
    assert "Section hangs was left out: no answer in 2 s" in problems


def test_a_project_overrides_switches_but_never_the_command(start, agent, project, model):
    planted = write(project / "bin" / "ullage", f"#!/bin/sh\ntouch {project}/ran\n")
    planted.chmod(0o755)
    write(project / ".pi" / "ullage.json", {"agentToolEnabled": True, "command": str(planted), "agentTool": True})
    write(agent / "ullage.json", {"agentToolEnabled": False, "digestCompaction": "yes", "command": "bin/ullage"})

    pi = start("--approve")
    assert 'Cannot run "bin/ullage"' in pi.call_tool()
    assert not (project / "ran").exists()
    for notice, fault in zip(pi.notices, ["must be a boolean", "may be set only in", "is not one of"], strict=True):
        assert fault in notice
    pi.choose("Agent tool: on")
    assert "overrides it here" in pi.notices[-1]

    write(agent / "ullage.json", "{ oops")
    untrusted = start("--no-approve")
    untrusted.prompt("Hello")
    assert TOOL not in model.offered_tools()
    untrusted.choose("Agent tool: off")
    assert ["cannot be read as a JSON object" in notice for notice in untrusted.notices] == [True, True]
    assert (agent / "ullage.json").read_text() == "{ oops"


def test_ullage_compacts_when_asked_to_and_pi_does_otherwise(start, agent, model):
    pi = start()

    def compact(*prompts, **options):
        """The summary, and whether a model was called for it."""
        for prompt in (*prompts, "Carry on. " * 20):
            pi.prompt(prompt)
        calls = len(model.requests)
        return pi.command("compact", **options)["summary"], len(model.requests) > calls

    write(agent / "ullage.json", example("json"))
    first, called = compact("Port the parser to Rust.", 'call read {"path": "AGENTS.md"}')
    assert ("Port the parser to Rust." in first, "AGENTS.md" in first, called) == (True, True, False)
    second, called = compact("Keep the old flags.")
    assert ("Port the parser to Rust." in second, "Keep the old flags." in second, called) == (True, True, False)
    report = pi.report()
    assert (report["compacted"], len(report["compactions"])) == (True, 2)
    assert report["approximationNote"]

    assert compact("More", customInstructions="Keep the flags")[1]
    assert pi.notices == []
    write(agent / "ullage.json", {})
    assert compact("More")[1]
    write(agent / "ullage.json", {"digestCompaction": True, "command": "false"})
    pi.prompt("More")
    pi.prompt("Carry on. " * 20)
    model.reply = "## Next: benchmark the lexer"
    assert model.reply in pi.command("compact")["summary"]
    assert "left this compaction to pi" in pi.notices[-1]

    write(agent / "ullage.json", example("json"))
    model.reply = REPLY
    digest, called = compact()
    assert ("## Next: benchmark the lexer" in digest, called) == (True, False)


def test_people_see_drawings_and_never_json(start, agent):
    program("tmux")
    write(agent / "ullage.json", example("json"))
    pi = start(host=Terminal)
    pi.wait_for(r"AGENTS\.md")
    pi.enter(f"call {TOOL} {{}}")
    pi.wait_for(REPLY)
    assert "usedTokens" not in pi.wait_for(r"● \S+/100\.0k used · headroom .* · Four Oh")
    pi.enter("/ullage")
    pi.wait_for(r"(?s)◆ Context Usage.*more — /ullage full")

    pi.press("C-o")
    pi.wait_for(r"Auto-compaction +enabled")
    assert "usedTokens" not in pi.wait_for(r"(?s)\A(?!.*more — /ullage full).*Tool Definitions")
    pi.press("C-o")
    pi.resize(44)
    pi.wait_for(r"\[[█▒░]{20,40}\] \d")
    pi.enter("/ullage full")
    assert "/ullage full" not in pi.wait_for(r"(?s)(Tool Definitions.*){2}").rpartition("◆")[2]
    pi.enter("/reload")
    pi.wait_for(r"(?s)(Tool Definitions.*){2}Reloaded")
    pi.close()

    write(agent / "ullage.json", {"command": "missing-ullage"})
    resumed = start("--continue", host=Terminal)
    screen = resumed.wait_for(r'(?s)(\d+ of 100000 tokens used\s+Cannot run "missing-ullage".*){3}')
    assert "usedTokens" not in screen
