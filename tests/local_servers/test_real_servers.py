"""Long conversations with no options, on the real llama-server and the real Ollama."""

import pytest

from tests.local_servers.player import TASK, Player, code, csv, prose
from tests.local_servers.servers import LlamaServer, Ollama
from tests.stand_ins.bodies import listed


def assert_went_well(played, window):
    assert all(each.is_whole for each in played)
    compactions = sum(bool(each.prepared["edits"]) for each in played)
    assert 0 < compactions < 0.6 * len(played)
    assert window / 2 < max(each.prompt for each in played) < window
    errors = [abs(each.prepared["tokensAfter"] / each.prompt - 1) for each in played[3:]]
    print(f"largest error {max(errors):.1%}, {compactions} compactions in {len(played)} calls")
    assert max(errors) <= 0.1


@pytest.mark.parametrize(
    ("api", "model", "habit", "lines", "stream"),
    [
        ("openai-chat", "local", "chat", prose, False),
        ("openai-chat", "local", "tools", csv, True),
        ("openai-chat", "gpt-4o", "chat", code, True),
        ("openai-chat", "gpt-4o", "tools", code, False),
        ("openai-responses", "local", "chat", csv, False),
        ("openai-responses", "local", "tools", prose, True),
        ("openai-responses", "gpt-5", "chat", prose, True),
        ("openai-responses", "gpt-5", "tools", csv, False),
        ("anthropic", "local", "chat", code, False),
        ("anthropic", "local", "tools", code, True),
        ("anthropic", "claude-sonnet-4-5", "chat", csv, True),
        ("anthropic", "claude-sonnet-4-5", "tools", prose, False),
    ],
)
def test_llama_server_answers_a_hundred_calls(start, api, model, habit, lines, stream):
    server = start(LlamaServer, 2048)
    assert_went_well(Player(server.url, api, habit, lines, model=model, stream=stream).play(100), 2048)
    assert TASK in server.last_prompt()
    assert "exceeds the available context size" not in server.log()


def test_without_ullage_the_server_refuses_and_its_template_is_strict(start):
    server = start(LlamaServer, 2048)
    twice = server.http.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": "Hi"}] * 2})
    assert "must alternate" in twice.text
    server.http.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": "Hi " * 3000}]})
    assert "exceeds the available context size" in server.log()


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_a_strict_template_takes_requests_between_tool_loops(start, api):
    server = start(LlamaServer, 2048)
    assert_went_well(Player(server.url, api, "both", code).play(30), 2048)


def test_a_template_that_drops_old_reasoning_is_not_taken_for_a_cut(start):
    server = start(LlamaServer, 4096)
    played = Player(server.url, "openai-chat", "both", thinks=True).play(40)
    assert_went_well(played, 4096)
    assert {each.prepared["budget"] for each in played} == {3072}


def test_a_large_output_cap_or_system_prompt_leaves_room_to_work(start):
    server = start(LlamaServer, 4096)
    assert_went_well(Player(server.url, "openai-chat", model="gpt-4o", max_tokens=4000).play(25), 4096)
    player = Player(server.url, "openai-chat")
    listed(player.request)[0]["content"] = "Be careful. " * 900
    assert all(each.is_whole and each.prompt > 2700 for each in player.play(20))
    assert TASK in server.last_prompt()


def test_a_server_that_starts_again_with_another_window_is_followed(start):
    server = start(LlamaServer, 2048)
    player = Player(server.url, "openai-chat")
    player.play(15)
    for window in (4096, 1536):
        server.stop()
        server = start(LlamaServer, window, port=server.port)
        assert window / 2 < max(each.prompt for each in player.play(15)[-15:]) < window


@pytest.mark.parametrize(
    ("api", "habit", "lines", "stream"), [("ollama", "tools", csv, True), ("openai-chat", "chat", code, False)]
)
def test_ollama_keeps_the_task_for_a_hundred_calls(start, api, habit, lines, stream):
    player = Player(start(Ollama, OLLAMA_CONTEXT_LENGTH="2048").url, api, habit, lines, stream=stream)
    assert_went_well(player.play(100), 2048)
    assert TASK in player.rendering()


def test_ollama_s_default_window_beats_a_larger_budget_and_a_request_may_choose_another(start):
    server = start(Ollama)
    player = Player(server.url, "ollama", lines=csv, stream=False)
    assert {each.prepared["budget"] for each in player.play(2, budget=6000)} == {3072}
    player.request["options"] = {"num_ctx": 8192}
    assert player.play(1)[-1].prepared["budget"] == 6144


def test_ollama_keeps_the_task_in_a_stream_that_reports_no_usage(start):
    player = Player(start(Ollama, OLLAMA_CONTEXT_LENGTH="2048").url, "openai-chat", lines=csv, stream=True)
    for _ in range(12):
        assert player.play(1)[-1].prompt is None
        assert TASK in player.rendering()


def test_a_cut_in_silence_is_noticed_when_the_given_window_is_wrong(start, caplog):
    player = Player(start(Ollama, OLLAMA_CONTEXT_LENGTH="2048").url, "ollama", lines=code, stream=False)
    played = player.play(20, context_window=32_768)
    assert (played[0].prepared["budget"], played[-1].prepared["budget"]) == (24_576, 1536)
    assert ["seems to be 2,048 tokens" in each for each in caplog.messages] == [True]
    assert TASK in player.rendering()
