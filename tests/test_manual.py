"""What the manual shows is what happens."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = [
        (page.name, body) for page in PAGES for body in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
    ]
    return [pytest.param(body, id=name) for name, body in found]


def shell(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "ULLAGE_NO_DAEMON": "1"}
    return subprocess.run(command, shell=True, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=90)


@pytest.mark.parametrize("config", blocks("toml"))
def test_config_examples_are_accepted(server, start_server, home, config):
    (home / "config.toml").write_text(config)
    server = start_server() if "\nurl =" in config else server
    assert server.call("guard/check", text="")["verdict"] == "pass"


@pytest.mark.parametrize("session", blocks("console"))
def test_console_examples_print_what_they_show(session):
    for example in session.removeprefix("$ ").split("\n$ "):
        command, _, shown = example.partition("\n")
        assert shell(command).stdout.strip() == shown.strip()


def test_the_first_command_reports_on_the_sample():
    first = blocks("sh")[0].values[0]
    assert "Largest items" in shell(first.rpartition(".venv/bin/")[2]).stdout


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
