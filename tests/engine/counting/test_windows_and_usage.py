"""The window, the budget, and counts that are easy to get wrong."""

import base64

import pytest

from tests.stand_ins.agent import Agent, holds
from tests.stand_ins.media import image, png
from tests.stand_ins.provider_rules import listed
from tests.support import assistant, user

GO = user("Go.")
LONG = "The parser reads each line. " * 1000


def count(server, request, **settings):
    return server.call("context/count", request=request, **settings)["tokens"]


def after_usage(server, usage, reply="Done.", model="claude-opus-4-5"):
    session = server.call("session/create", request=[GO], model=model)["sessionId"]
    snapshot = server.call("session/append", sessionId=session, messages=[assistant(reply)], usage=usage)["snapshot"]
    return session, snapshot


def test_gpt_5_takes_only_272k_of_input(server):
    request = Agent("openai-responses").loop(72, words=2500)
    assert count(server, request) > 290_000
    for given in ({}, {"budget": 380_000}):
        fitted = server.call("context/fit", request=request, **given)
        assert fitted["tokensAfter"] + fitted["margin"] <= fitted["budget"] == 272_000
    assert "272,000" in fitted["notes"][0]


@pytest.mark.parametrize(
    ("name", "model", "cap", "budget"),
    [
        ("openai-chat", "gpt-4", {"max_tokens": 4000}, 4192),
        ("openai-chat", "gpt-4", {"max_completion_tokens": 100}, 6144),
        ("openai-responses", "gpt-4o", {"max_output_tokens": 30_000}, 98_000),
        ("anthropic", "claude-opus-4-5", {"max_tokens": 64_000}, 136_000),
        ("bedrock-converse", "us.anthropic.claude-opus-4-5-v1:0", {"inferenceConfig": {"maxTokens": 64_000}}, 136_000),
    ],
)
def test_the_requests_own_output_cap_is_reserved(server, name, model, cap, budget):
    request = Agent(name, model=model).loop(15) | cap
    fitted = server.call("context/fit", request=request, model=model)
    assert fitted["tokensAfter"] <= fitted["budget"] == budget


def test_shell_output_is_clipped_like_any_result(server):
    call = {"type": "shell_call", "call_id": "a", "action": {"commands": ["make"]}}
    run = {"stdout": f"first {LONG} last", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    request = {"model": "gpt-5", "input": [GO, call, {"type": "shell_call_output", "call_id": "a", "output": [run]}]}
    (clipped,) = listed(server.call("context/fit", request=request, budget=1000)["request"])[-1]["output"]
    assert (clipped["stdout"][:5], clipped["stdout"][-4:], clipped["outcome"]) == ("first", "last", run["outcome"])


@pytest.mark.parametrize(
    ("kind", "key", "arguments"),
    [
        ("apply_patch_call", "operation", {"type": "create_file", "path": "a.py", "diff": LONG}),
        ("shell_call", "action", {"commands": [LONG]}),
    ],
)
def test_a_long_patch_or_command_is_cut_like_any_argument(server, kind, key, arguments):
    items = [GO, {"type": kind, "call_id": "a", key: arguments}, {"type": f"{kind}_output", "call_id": "a"}]
    _, call, _ = server.call("context/fit", request=items, model="gpt-5", budget=1000)["request"]
    assert call[key].keys() == arguments.keys()


@pytest.mark.parametrize(
    ("model", "window", "is_inferred"),
    [
        ("claude-opus-9-1", 1_000_000, True),
        ("claude-haiku-9", 200_000, True),
        ("gemini-9.5-pro", 1_048_576, True),
        ("gpt-9", 400_000, True),
        ("qwen9-coder", 131_072, True),
        ("llama-9-scout", 128_000, True),
        ("codellama-7b", None, False),
        ("devstral-9", 128_000, True),
        ("deepseek-chat", 131_072, False),
        ("us.anthropic.claude-opus-4-5-20251101-v1:0", 200_000, False),
        ("my-local-model", None, False),
    ],
)
def test_a_window_comes_from_the_family_when_the_catalogue_lags(server, model, window, is_inferred):
    snapshot = server.call("context/snapshot", request=[GO], model=model)
    assert (snapshot["contextWindow"], "inferred" in snapshot["approximationNote"]) == (window, is_inferred)


@pytest.mark.parametrize("model", ["claude-opus-5-6", "gemini-2.5-pro"])
def test_todays_default_models_need_no_budget(server, model):
    assert server.call("context/fit", request=[GO], model=model)["budget"] > 900_000


SEARCH = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
]


@pytest.mark.parametrize(
    ("usage", "reply"),
    [
        ({"input_tokens": 401_468, "server_tool_use": {"web_search_requests": 10}}, "Done."),
        ({"input_tokens": 90_000}, SEARCH),
        ({"input_tokens": 401_468}, "Done."),
    ],
)
def test_a_summed_or_impossible_usage_is_spend_but_not_occupancy(server, usage, reply):
    session, snapshot = after_usage(server, usage | {"output_tokens": 5}, reply)
    assert (snapshot["contextWindow"], snapshot["usedTokens"] < 200) == (200_000, True)
    assert not server.call("context/fit", sessionId=session)["changed"]
    assert server.call("session/get", sessionId=session)["state"]["tokenUsage"]["inputTokens"] == usage["input_tokens"]


def test_a_fit_still_has_a_budget_when_the_catalogue_proves_wrong(server):
    session, snapshot = after_usage(server, {"input_tokens": 210_000}, model="claude-sonnet-4-5")
    assert snapshot["contextWindow"] is None
    assert server.error("context/fit", sessionId=session).data["budget"] == 183_616


def test_a_fallback_is_the_last_call(server):
    first = {"type": "message", "input_tokens": 5000, "output_tokens": 4}
    last = {"type": "fallback_message", "input_tokens": 9000, "output_tokens": 2000}
    assert after_usage(server, {"input_tokens": 14_000, "iterations": [first, last]})[1]["usedTokens"] == 11_000


@pytest.mark.parametrize(
    "usage",
    [
        {"promptTokenCount": 900, "cachedContentTokenCount": 600, "candidatesTokenCount": 4, "thoughtsTokenCount": 36},
        {"inputTokens": 100, "cacheReadInputTokens": 600, "cacheWriteInputTokens": 200, "outputTokens": 40},
        {"prompt_tokens": 900, "completion_tokens": 40, "prompt_tokens_details": {"cached_tokens": 600}},
    ],
)
def test_usage_is_read(server, usage):
    spent = server.call("session/get", sessionId=after_usage(server, usage)[0])["state"]["tokenUsage"]
    assert (spent["inputTokens"], spent["outputTokens"], spent["cacheReadTokens"]) == (900, 40, 600)


def test_chats_cache_writes_are_reported(server):
    session, _ = after_usage(server, {"prompt_tokens": 900, "prompt_tokens_details": {"cache_write_tokens": 700}})
    assert 700 in server.call("session/get", sessionId=session)["state"]["tokenUsage"].values()


def test_a_deferred_tool_counts_once_it_is_loaded(server):
    tools = [{"name": "find", "input_schema": {}}, {"name": "big", "description": LONG, "input_schema": {}}]
    found = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "big"}]}
    messages = [GO, assistant([{"type": "tool_use", "id": "a", "name": "find", "input": {}}]), user([found])]
    plain = {"model": "claude-opus-4-5", "tools": tools, "messages": messages}
    deferred = plain | {"tools": [tools[0], tools[1] | {"defer_loading": True}]}
    assert count(server, deferred) == pytest.approx(count(server, plain), abs=5)
    assert count(server, deferred | {"messages": [GO]}) < 600


@pytest.mark.parametrize(("kind", "tokens"), [("web_search_20250305", 2218), ("memory_20250818", 1577)])
def test_claudes_own_tools_cost_their_descriptions(server, kind, tokens):
    request = {"model": "claude-sonnet-4-5", "tools": [{"type": kind, "name": kind[:-9]}], "messages": [GO]}
    assert count(server, request) == pytest.approx(tokens, rel=0.03)


def test_text_costs_the_same_wherever_it_stands(server):
    def gpt(item):
        return count(server, {"model": "gpt-5", "input": [item]})

    data = f"data:text/plain;base64,{base64.b64encode(LONG.encode()).decode()}"
    assert gpt(user([{"type": "input_file", "file_data": data}])) == gpt(user(LONG))
    typing = {"type": "computer_call", "call_id": "a", "actions": [{"type": "type", "text": LONG}]}
    assert gpt(typing) == pytest.approx(gpt(user(LONG)), abs=40)
    document = {"type": "document", "context": LONG, "source": {"type": "text", "data": "x"}}
    plain, attached = (count(server, [user(each)], model="claude-opus-4-5") for each in (LONG, [document]))
    assert attached == pytest.approx(plain, abs=10)


def test_a_system_message_stops_counting_once_it_is_cleared(server):
    messages = [GO, {"role": "system", "content": LONG, "clear_at": "next_user_message"}, assistant("Done.")]
    assert count(server, messages, model="claude-opus-4-5") > 6000
    fitted = server.call("context/fit", request=[*messages, GO], model="claude-opus-4-5", budget=100)
    assert (fitted["changed"], fitted["tokensAfter"] < 30) == (False, True)


def test_an_image_in_its_original_detail_is_not_scaled_down(server):
    picture = image("openai-responses", png(3840, 2160)) | {"detail": "original"}
    assert count(server, {"model": "gpt-5.5", "input": [user([picture])]}) >= 8160


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
def test_a_note_says_that_the_history_is_at_the_provider(server, field):
    request = {"model": "gpt-5", field: "x", "input": [GO]}
    assert "at the provider" in server.call("context/snapshot", request=request)["approximationNote"]
    assert holds(server.call("context/fit", request=request)["notes"], "at the provider")


def test_an_output_larger_than_the_window_is_passed_over(server):
    _, snapshot = after_usage(server, {"input_tokens": 10, "output_tokens": 900_000})
    assert snapshot["usedTokens"] < 100
