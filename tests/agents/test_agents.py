"""Real coding agents under `ullage run`. Only the model is a stand-in."""

from tests.agents.trial import run_trial

STEPS = 50
# The history passes this at about step 25.
WINDOW = 35_000


def assert_went_well(outcome, steps):
    assert (outcome["status"], outcome["finished"], outcome["steps"]) == (0, True, steps), outcome
    assert (outcome["rejected"], outcome["edited"], outcome["keyArrived"]) == ([], [], True)
    assert f"ullage: {outcome['calls']} model calls sent about" in outcome["stderr"]


def test_a_long_task_fits_a_small_window(agent, tmp_path):
    outcome = run_trial(agent, tmp_path, steps=STEPS, window=WINDOW, options=["--budget", "30k"])
    assert_went_well(outcome, STEPS)
    assert outcome["overflows"] == 0
    assert 1 <= outcome["compactions"] <= STEPS // 6
    assert "which saved" in outcome["stderr"]


def test_a_provider_in_the_agent_s_settings_is_honoured_and_its_window_is_learnt(agent, tmp_path):
    outcome = run_trial(agent, tmp_path, steps=25, window=25_000, configured=True)
    assert_went_well(outcome, 25)
    assert outcome["overflows"] >= 1
