"""What ullage reads from a real agent's log, against what that agent sent. And ullage running inside the agent."""

import json
import re

import pytest

from tests.agents import scenes
from tests.stand_ins.provider_rules import CHECKS
from tests.support import program

LOGS = {
    "claude": (scenes.claude_delegates, ".claude/projects/*/*.jsonl", 0, 1),
    "codex": (scenes.codex_delegates_and_compacts, ".codex/sessions/*/*/*/*.jsonl", 1, 1),
    "gemini": (scenes.gemini_resumes_and_compacts, ".gemini/tmp/*/chats/*.jsonl", 1, 0),
    "opencode": (scenes.opencode_delegates_and_compacts, ".local/share/opencode/opencode.db", 1, 1),
}


def steps_and_files(request):
    return re.findall(r"\[step \d+\]|def check_\d+_\d+", json.dumps(request))


def test_the_log_is_read_as_the_agent_sent_it(agent, server, tmp_path):
    scene, pattern, compactions, sub_agents = LOGS[agent]
    report, calls = scenes.play(scene, agent, tmp_path)
    assert report["timeline"][-1]["promptTokens"] == calls[-1]["tokens"]
    assert (len(report["compactions"]), report["problems"]) == (compactions, [])
    spent = report["subAgents"] or {"count": 0, "calls": 0}
    assert spent["count"] == spent["calls"] == sub_agents
    assert report["byFile"][0]["name"].startswith("/home/trial/project/file_")
    if agent == "claude":
        assert report["toolDefinitions"]["count"] == len(
            [t for t in calls[-1]["request"]["tools"] if "defer_loading" not in t]
        )
        assert report["categories"]["unattributed"] == 0
        logged = re.findall(r'"totalCostUSD":([\d.]+)', min(tmp_path.glob(pattern)).read_text())
        assert report["cost"]["dollars"] == pytest.approx(float(logged[-1]), rel=0.01)

    path = str(min(tmp_path.glob(pattern)))
    whole = server.call("context/fit", path=path, budget=100_000)["request"]
    assert steps_and_files(whole) == steps_and_files(calls[-1]["request"])
    assert "def check_1_7" in json.dumps(server.call("context/recall", path=path, query="check_1_7"))
    replay = server.call("context/replay", path=path, budget=100_000)
    assert (replay["compactions"], replay["unfittedCalls"]) == (0, 0)
    assert len(replay["timeline"]) == len(report["timeline"])
    assert replay["original"]["peakTokens"] == max(call["promptTokens"] for call in report["timeline"])
    if agent != "claude":  # its tools alone are most of this short conversation
        budget = report["usedTokens"] - report["categories"]["unattributed"] - 300
        fitted = server.call("context/fit", path=path, budget=budget)["request"]
        assert len(steps_and_files(fitted)) < len(steps_and_files(whole))
        CHECKS[report["source"]["format"]](fitted, model=report["modelName"])


@pytest.mark.parametrize("agent", ["claude", "codex"], indirect=True)
def test_the_hook_the_status_line_and_the_mcp_server_work_inside_it(agent, tmp_path):
    program("tmux")
    seen, calls = scenes.play(getattr(scenes, f"{agent}_with_ullage_inside"), agent, tmp_path)
    everything, last = json.dumps(calls), json.dumps(calls[-1])
    # The model wrote the 900 itself. Claude Code shows no hook a file named with @ or CLAUDE.md, and an error stays.
    passed = {"ACME-900", "ACME-200", "ACME-300", "ACME-400"} if agent == "claude" else {"ACME-900"}
    assert set(re.findall(r"ACME-\d+", everything)) == passed
    assert not (tmp_path / "project/made").exists()
    for expected in ("is [REDACTED:tickets:", "Never push to main.", "Mind the plan.", "headroomTokens", "inContext"):
        assert expected in last
    if agent == "claude":
        assert "ullage blocked this prompt" in seen["blocked"]
        assert "0/1.0M used · headroom 367.0k" in seen["status"]
