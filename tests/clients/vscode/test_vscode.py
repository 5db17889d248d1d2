"""The packaged extension, installed in code-server and driven in Chromium."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.clients.editor_support import (
    HIDDEN_TEXT_ON_LINE_3,
    MARKUP,
    append_reply,
    install_program,
    start_transcript,
    write_request_with_markup,
)
from tests.stand_ins.transcripts import PI_HEADER, pi_call, pi_chain, pi_reply, pi_user
from tests.support import ROOT, TIMEOUT, Server, program, require, user, write_jsonl

PACKAGE = ROOT / "clients/vscode/ullage.vsix"
DRIVER = Path(__file__).with_name("vscode_driver.mjs")
# The network is the test's own, so any port is free.
PORT = 8080
USER_SETTINGS = {
    "chat.disableAIFeatures": True,
    "extensions.autoCheckUpdates": False,
    "git.enabled": False,
    "telemetry.telemetryLevel": "off",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


@contextmanager
def process_group(command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


@pytest.fixture
def code_server(tmp_path, loopback_only, monkeypatch):
    require(PACKAGE.exists(), "run `npm run build` in clients/vscode")
    command = [
        program("code-server"),
        "--user-data-dir",
        tmp_path / "data",
        "--extensions-dir",
        tmp_path / "extensions",
    ]
    # conda's launcher takes the first node on PATH, and under a newer one than its own, unpacking a .vsix hangs.
    monkeypatch.setenv("PATH", str(Path(program("code-server")).resolve().parent), prepend=os.pathsep)
    monkeypatch.setenv("EXTENSIONS_GALLERY", "{}")
    (tmp_path / "bin").mkdir()
    # Extensions get the PATH of a login shell.
    monkeypatch.setenv("SHELL", "/bin/sh")
    (Path.home() / ".profile").write_text(f'PATH="{install_program(tmp_path / "bin").parent}:$PATH"\n')
    write_json(tmp_path / "data/User/settings.json", USER_SETTINGS)
    with process_group([*command, "--install-extension", PACKAGE]) as installer:
        assert installer.wait(TIMEOUT) == 0

    quiet = ["--disable-telemetry", "--disable-update-check", "--disable-workspace-trust"]
    with process_group([*command, *quiet, "--auth", "none", "--bind-addr", f"127.0.0.1:{PORT}"]) as process:
        deadline = time.monotonic() + TIMEOUT
        while not is_listening():
            assert process.poll() is None and time.monotonic() < deadline, "code-server did not start"
            time.sleep(0.1)
        yield f"http://127.0.0.1:{PORT}"


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


@pytest.fixture
def browser(tmp_path, code_server):
    """Runs one of the driver's actions. Those that take a text wait for it to appear."""
    command = [program("node"), DRIVER, program("chromium")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as driver:

        def ask(*action):
            print(json.dumps(action), file=driver.stdin, flush=True)
            return json.loads(driver.stdout.readline())

        def act(*action):
            answer = ask(*action)
            assert "error" not in answer, f"{answer['error']}\nSee {tmp_path / 'vscode.png'}"
            return answer["result"]

        yield act
        ask("screenshot", str(tmp_path / "vscode.png"))


def test_the_gauge_the_report_and_the_editor_features(browser, code_server, tmp_path):
    """One test, because VS Code takes longer to start than all of these steps."""
    project = tmp_path / "project"
    write_json(project / ".vscode/settings.json", {"ullage.path": str(project / "ullage")})
    install_program(project)
    write_request_with_markup(project / "request.json")
    (project / "SKILL.md").write_text(HIDDEN_TEXT_ON_LINE_3)
    chain = pi_chain(pi_user("a"), pi_reply([pi_call("c", "read")], 900, 40), pi_user("b"))
    write_jsonl(project / "log.jsonl", [PI_HEADER, *chain])
    transcript = start_transcript(project, "first.jsonl")
    server = Server()
    server.call("session/create", sessionId="demo", request=[user("Hi")], model="gpt-4o", contextWindow=50_000)
    server.close()

    def command(title):
        browser("palette", f">Ullage: {title}", title)

    def follow(label):
        command("Choose What to Follow")
        browser("choose", label)

    # The gauge finds the transcript, with the user's program and not the workspace's.
    browser("visit", f"{code_server}/?folder={project}")
    assert browser("gauge", "%")["text"] == "ctx 10% · 164.5k left"
    assert not (project / "server.pid").exists()

    # With a file open, the report goes beside it.
    browser("palette", "SKILL.md", "SKILL.md")
    browser("text", ".codelens-decoration", "tokens")
    browser("clickGauge")
    assert "see Show Full Report" in browser("report", "19.1k / 200.0k tokens")
    assert browser("colourInReport", "●") != browser("colourInReport", "Largest items")

    # Both keep up with the transcript.
    append_reply(transcript, 140_000)
    assert "warning-kind" in browser("gauge", "ctx 76% · 43.6k left")["classes"]
    browser("report", "140.0k / 200.0k tokens")
    command("Show Full Report")
    assert "see Show Full Report" not in browser("report", "edit call")

    # A crash costs nothing but a moment.
    os.kill(int((tmp_path / "bin/server.pid").read_text()), signal.SIGKILL)
    append_reply(transcript, 180_000)
    assert "error-kind" in browser("gauge", "ctx 98% · 3.6k left")["classes"]

    follow("demo")
    browser("gauge", "37.5k left")

    # A document's text stays text, in a lens and in the report.
    browser("palette", "request.json", "request.json")
    assert MARKUP.split()[-1] in browser("text", ".codelens-decoration", "bold")
    follow("Active file")
    command("Show Report")
    assert MARKUP in browser("report", "bold")

    browser("palette", "SKILL.md", "SKILL.md")
    browser("palette", ">Problems: Focus on Problems View", "Focus on Problems View")
    assert "Ln 3, Col 9" in browser("text", ".markers-panel .monaco-list-row", "hidden")

    # A missing or broken program is explained, and a restart recovers.
    os.rename(tmp_path / "bin/ullage", tmp_path / "bin/moved")
    write_json(tmp_path / "data/Machine/settings.json", {"ullage.path": str(tmp_path / "bin/ullage")})
    browser("gauge", "ctx ?")
    browser("report", "Cannot find")
    install_program(tmp_path / "bin").write_text("#!/bin/sh\nread -r first_header\nexit 1\n")
    command("Restart Server")
    browser("report", "The server has stopped")
    os.rename(tmp_path / "bin/moved", tmp_path / "bin/ullage")
    command("Restart Server")
    follow("Newest transcript")
    browser("gauge", "98%")
    browser("report", "180.0k / 200.0k tokens")
    browser("text", ".markers-panel .monaco-list-row", "hidden")
    browser("text", ".codelens-decoration", "tokens")

    # Actions change the buffer, or fill another.
    browser("palette", "SKILL.md", "SKILL.md")
    browser("quickFix", "Redact")
    browser("text", ".view-line", "REDACTED:hiddenText")
    browser("palette", "log.jsonl", "log.jsonl")
    browser("text", ".markers-panel .monaco-list-row", "missing-result")
    browser("quickFix", "Repair the request, as log.repair.json")
    browser("click", ".explorer-item", "log.repair.json")
    browser("text", ".view-line", '"messages"')
