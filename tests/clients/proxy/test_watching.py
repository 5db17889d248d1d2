"""What a user sees of an agent behind the proxy: the status line, the report, `ullage seen` and the last lines."""

import gzip
import json
import re
import subprocess
import threading
from datetime import UTC, datetime

import pytest

from tests.clients.proxy.test_proxy import HELLO, READ, fetch
from tests.clients.python.support import ULLAGE, claude_records, complaint, output, result
from tests.support import TIMEOUT, assistant, user, write_jsonl
from ullage_client.warm_daemon import ask_if_running


class Claude:
    """Keeps its history and its transcript as Claude Code does."""

    def __init__(self, proxy, path):
        self.proxy, self.path, self.messages, self.records = proxy, path, [], []
        self.model, self.system = "claude-opus-4-5", "Be careful."
        self.add(user("Read the files, and never push."))

    def add(self, message, **logged):
        number = len(self.records)
        record = {"type": message["role"], "uuid": f"r{number}", "parentUuid": f"r{number - 1}" if number else None}
        now = datetime.now(UTC).isoformat()
        self.records.append(record | {"sessionId": "abc", "timestamp": now, "message": message | logged})
        self.messages.append(message)
        write_jsonl(self.path, self.records)

    def steps(self, count, *, compressed=False):
        for _ in range(count):
            request = {"model": self.model, "max_tokens": 500, "system": self.system, "tools": [READ]}
            body = json.dumps(request | {"messages": self.messages, "cache_control": {"type": "ephemeral"}})
            headers = {"x-claude-code-session-id": "abc"} | ({"content-encoding": "gzip"} if compressed else {})
            body = gzip.compress(body.encode()) if compressed else body
            reply = json.loads(fetch(self.proxy, body=body, headers=headers)[1])
            self.add(assistant(reply["content"]), **{key: reply[key] for key in ("id", "model", "usage")})
            text = "a line of text\n" * 300
            self.add(user([{"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": text}]))
        return self

    def status(self, *options):
        event = {"transcript_path": str(self.path), "context_window": {"context_window_size": 1_000_000}}
        return output("statusline", *options, input=json.dumps(event), env={"NO_COLOR": "1"})


@pytest.fixture
def claude(start_proxy, upstream, tmp_path):
    upstream.steps = 1000
    return Claude(start_proxy("--budget", "20k"), tmp_path / "abc.jsonl")


def test_every_view_shows_the_budget_the_compactions_and_the_money(claude, upstream):
    line = claude.steps(45).status()
    sent, compactions, saved = re.match(
        r"● ([\d.]+)k/20.0k sent · ullage: (\d) compactions, saved (\S+) ·", line
    ).groups()
    assert float(sent) * 1000 == pytest.approx(upstream.answered[-1].tokens, abs=150)
    assert "/15.0k sent" in claude.status("--reserve-tokens", "985k")

    report = result("report", claude.path)
    assert [miss["cause"] for miss in report["cost"]["misses"]] == ["ullageCompaction"] * int(compactions)
    assert sum(call["compacted"] for call in report["timeline"]) == len(report["compactions"]) == int(compactions)
    assert report["cost"]["dollars"] == pytest.approx(report["underUllage"]["charge"]["dollars"], abs=1e-5)
    assert report["byTool"][0]["calls"] < 20 and not report["advice"]
    for page in (output("report", claude.path), output("report", claude.path, "--html")):
        assert f"ullage saved {saved}" in page and "20.0k" in page and "a compaction by ullage" in page

    seen = output("seen", claude.path, "--full")
    assert re.search(r"whole +\d+ +user +Read the files, and never push", seen)
    assert re.search(r"removed +\S+ +read +src/file_1.py", seen) and re.search(r"whole .* src/file_44.py", seen)

    ask_if_running("daemon/stop")
    assert claude.status() == line and "/ 20.0k tokens" in output("report", claude.path)
    assert "no text is stored" in complaint("seen", claude.path)
    assert f"with the agent's own compaction.\nullage saved {saved} (" in claude.proxy.stop()


def test_a_loss_is_called_a_loss(claude):
    assert re.search(r"1 compaction, cost \$0\.\d\d more", claude.steps(19).status())
    assert re.search(r"ullage cost \$0\.\d\d more \(", claude.proxy.stop())


def test_with_no_price_the_last_lines_give_a_share(claude):
    claude.model = "home-made"
    printed = claude.steps(45).proxy.stop()
    assert re.search(r"45 model calls cost about [\d.]+% less than without ullage", printed) and "$" not in printed


def test_a_warning_reaches_the_status_line_and_a_watch_while_the_agent_runs(claude):
    claude.steps(2)
    with subprocess.Popen([*ULLAGE, "report", claude.path, "--watch", "--json"], stdout=subprocess.PIPE) as watch:
        deadline = threading.Timer(TIMEOUT, watch.kill)
        deadline.start()
        try:
            assert json.loads(watch.stdout.readline())["underUllage"]["warnings"] == []
            claude.system = "Be careful. " * 16_000
            assert "! over budget" in claude.steps(1).status()
            assert any(json.loads(line)["underUllage"]["warnings"] for line in watch.stdout)
        finally:
            deadline.cancel()
            watch.kill()
    assert "Raise the budget" in output("report", claude.path)


def test_an_unfitted_call_is_shown_and_paid_for(claude, upstream):
    claude.steps(20)
    read = upstream._read
    upstream._read = lambda call, named: (setattr(call, "body", gzip.decompress(call.body)), read(call, named))
    assert "! not fitted" in claude.steps(1, compressed=True).status()
    printed, cost = claude.proxy.stop(), result("report", claude.path)["cost"]["dollars"]
    assert f"21 model calls cost ${cost:.2f}," in printed and "1 model call passed through unfitted" in printed


def test_a_side_request_does_not_take_the_conversation_s_place(claude):
    before = claude.steps(5).status()
    fetch(claude.proxy, body=json.dumps(HELLO), headers={"x-claude-code-session-id": "abc"})
    assert claude.status() == before


def test_a_conversation_that_goes_on_without_ullage_is_measured_by_its_window_again(claude, upstream):
    claude.steps(20).proxy.stop()
    claude.proxy.port = upstream.server_port
    assert "/1.0M used" in claude.steps(1).status()
    report = output("report", claude.path)
    assert "Earlier under ullage" in report and "a compaction by ullage" in report
    assert "not known to be under ullage" in complaint("seen", claude.path)


def test_looking_at_another_transcript_makes_no_store(tmp_path, home):
    path = write_jsonl(tmp_path / "other.jsonl", claude_records())
    assert "underUllage" not in result("snapshot", path)
    assert [each.name for each in home.iterdir()] == ["run"]
