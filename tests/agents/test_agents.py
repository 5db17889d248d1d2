"""Real coding agents under `ullage run`. Only the model is a stand-in."""

import json
import re

import pytest

from tests.agents import scenes
from tests.agents.conftest import MORE
from tests.agents.drivers import TASK
from tests.agents.trial import run_trial
from ullage_client.proxy.recall_server import RECEIPT

STEPS = 50
# The history passes this at about step 25.
WINDOW = 35_000


def assert_went_well(outcome, steps):
    assert (outcome["status"], outcome["finished"], outcome["steps"]) == (0, True, steps), outcome
    assert (outcome["rejected"], outcome["edited"], outcome["keyArrived"]) == ([], [], True)
    assert f"ullage: {outcome['calls']} model calls cost" in outcome["stderr"]


def test_a_long_task_fits_a_small_window_and_the_user_sees_it(agent, tmp_path):
    outcome = run_trial(agent, tmp_path, steps=STEPS, window=WINDOW, look_at=STEPS, options=["--budget", "30k"])
    assert_went_well(outcome, STEPS)
    assert outcome["overflows"] == 0
    assert 1 <= outcome["compactions"] <= STEPS // 6
    assert "without ullage, with the agent's own compaction" in outcome["stderr"]
    if agent == "gemini":  # its requests do not name their conversation
        return
    shown = outcome["shown"]
    assert f"/30.0k sent · ullage: {outcome['compactions']} compaction" in shown["statusline"]
    assert "a compaction by ullage" in shown["report"] and "Edit the history" not in shown["report"]
    assert re.search(rf"whole +\d+ +user +\"?{TASK}", shown["seen"]) and "Results removed" in shown["seen"]


def test_a_provider_in_the_agent_s_settings_is_honoured_and_its_window_is_learnt(agent, tmp_path):
    outcome = run_trial(agent, tmp_path, steps=25, window=25_000, configured=True)
    assert_went_well(outcome, 25)
    assert outcome["overflows"] >= 1


@pytest.mark.parametrize("agent", ["claude", "codex", MORE[1]], indirect=True)
def test_recall_is_a_tool_that_the_agent_knows(agent, tmp_path):
    shown, calls = scenes.play(scenes.recalls, agent, tmp_path)
    first, last = (json.dumps(call["request"]) for call in calls)
    assert RECEIPT in shown
    assert not re.search(r'"is_error":true|"status":"(failed|error)"', shown)
    assert re.findall(r'"name": "\w*?(ullage_recall\w*)"', first) == ["ullage_recall_removed"]
    assert re.search(rf"\[m\d+, user\].*{TASK}", last)
    assert RECEIPT not in last
    stored = [path.read_bytes() for path in (tmp_path / "ullage").rglob("*") if path.is_file()]
    assert stored
    assert not any(TASK.encode() in content for content in stored)
