"""`ullage newest` and `ullage render`, which start no server."""

import json
import re
from pathlib import Path

from tests.clients.python.reports import rich_report
from tests.clients.python.support import claude_records, complaint, output
from tests.support import write_jsonl
from ullage_client.render.report import render_report
from ullage_client.render.snapshot import render_snapshot


def test_newest_prints_only_the_path(tmp_path):
    assert "No transcript" in complaint("newest", cwd=tmp_path)
    folder = Path.home() / ".claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(tmp_path.resolve()))
    folder.mkdir(parents=True)
    path = write_jsonl(folder / "a.jsonl", claude_records())
    assert output("newest", cwd=tmp_path) == path + "\n"


def test_render_draws_a_stored_result():
    report = rich_report()
    stored = json.dumps(report)
    drawn = output("render", "report", "--full", "--width", 60, "--colour", input=stored)
    assert drawn == render_report(report, width=60, full=True, colour=True) + "\n"
    assert output("render", "snapshot", input=stored) == render_snapshot(report) + "\n"
    for wrong in ("", "[1]", "{}", json.dumps({**report, "usedTokens": "many"})):
        assert "not a report" in complaint("render", "report", input=wrong)
    assert output("daemon") == "The daemon is not running.\n"
