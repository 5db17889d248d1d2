"""What the manual shows is what happens."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, write_jsonl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATED = {"methods.md", "lint.md"}


def blocks(language):
    found = [
        (page.name, body) for page in PAGES for body in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
    ]
    return [pytest.param(body, id=name) for name, body in found]


def shell(command, daemon=False):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path} | ({} if daemon else {"ULLAGE_NO_DAEMON": "1"})
    return subprocess.run(command, shell=True, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=90)


@pytest.mark.parametrize("config", blocks("toml"))
def test_config_examples_are_accepted(server, start_server, home, config):
    (home / "config.toml").write_text(config)
    server = start_server() if "\nurl =" in config else server
    assert server.call("guard/check", text="")["verdict"] == "pass"


@pytest.mark.parametrize("session", blocks("console"))
def test_console_examples_print_what_they_show(warm_daemon, session):
    for example in session.removeprefix("$ ").split("\n$ "):
        command, _, shown = example.partition("\n")
        assert shell(command, daemon=True).stdout.strip() == shown.strip()


def test_the_first_command_replays_the_sample():
    first = blocks("sh")[0].values[0]
    assert "ullage would have saved" in shell(first.rpartition(".venv/bin/")[2]).stdout


def test_the_manual_can_be_read_in_a_sitting():
    words = {page.name: len(page.read_text("utf-8").split()) for page in PAGES if page.name not in GENERATED}
    assert sum(words.values()) <= 18_000, words


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in set(re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8"))):
        linked = page.parent / path if path else page
        assert linked.exists() and (not anchor or anchor in anchors(linked)), (path, anchor)


def test_shell_examples_run(server, tmp_path):
    server.call("session/create", sessionId="damaged")
    (tmp_path / "notes.md").write_text("Buy lemons.")
    (tmp_path / ".env").write_text("DEBUG=1")
    # The transcript that `ullage report` finds for this folder.
    records = [json.loads(line) for line in (ROOT / "docs/sample.jsonl").read_text().splitlines()]
    records[0]["cwd"] = str(tmp_path)
    folder = Path.home() / ".pi/agent/sessions" / f"--{str(tmp_path).strip('/').replace('/', '-')}--"
    folder.mkdir(parents=True)
    write_jsonl(folder / "a.jsonl", records)
    lines = [line for block in blocks("sh") for line in block.values[0].splitlines()]
    # Installing and watching have tests of their own.
    examples = [line for line in lines if re.search(r"(^|\| )ullage ", line) and "--watch" not in line]
    assert examples
    for line in examples:
        done = shell(f"cd {tmp_path}; git() {{ echo text; }}; less() {{ cat; }}; {line}")
        assert (done.returncode, "ullage:" in done.stderr) == (0, False), (line, done.stderr)


def test_without_unix_features_commands_use_stdio(tmp_path, home):
    # As on Windows, which still has socketpair.
    (tmp_path / "sitecustomize.py").write_text(
        "import functools, os, socket\n"
        "socket.socketpair = functools.partial(socket.socketpair, socket.AF_UNIX)\n"
        "del socket.AF_UNIX, os.killpg"
    )
    done = shell(f"unset ULLAGE_NO_DAEMON; PYTHONPATH={tmp_path} ullage report docs/sample.jsonl")
    assert ("Largest items" in done.stdout, done.stderr, (home / "run").exists()) == (True, "", False)
