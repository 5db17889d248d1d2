"""What context/prepare learns from a local server's answers."""

import json

import pytest

from tests.runtime.test_observe import error, observe, prepared, stream
from tests.stand_ins.agent import Agent
from tests.stand_ins.bodies import listed
from tests.stand_ins.media import attach, png
from tests.stand_ins.provider_rules import size
from tests.support import assistant, user
from ullage_client.proxy.savings import Savings


def play(server, measure, calls=30, words=150, extra=lambda message: None, **params):
    """A chat in which the server reports `measure(request)`. Gives each result of context/prepare."""
    agent, results = Agent("ollama", thinks=params.pop("thinks", False)), []
    request = agent.loop(0)
    for _ in range(calls):
        results.append(prepared(server, request, url="/api/chat", **{"contextWindow": 100_000} | params))
        report = {"done": True, "prompt_eval_count": measure(results[-1]["request"]), "eval_count": 30}
        observe(server, results[-1], 200, f'{{"message": {{"content": "Hi"}}}}\n{json.dumps(report)}\n')
        listed(request).extend([*agent.reply(request)[0], agent.user(words)])
        extra(listed(request))
    return results


def cutting_to(window):
    def measure(request):
        kept = list(listed(request))
        while size(request | {"messages": kept}) > window:
            del kept[1]
        return size(request | {"messages": kept})

    return measure


@pytest.mark.parametrize("window", [2048, 4096, 5000])
def test_a_cut_in_silence_shows_the_window_and_is_told_of_once(server, window):
    results = play(server, cutting_to(window), calls=45)
    assert 0.7 * window < results[-1]["budget"] < 0.8 * window
    assert [code for each in results for code in each["noteCodes"]] == ["serverCut"]
    assert all(size(each["request"]) <= window for each in results[-15:])


def test_a_cut_is_seen_in_the_first_answer_to_a_long_history(server):
    request = Agent("ollama").loop(60)
    observe(server, prepared(server, request), 200, json.dumps({"prompt_eval_count": 4000}))
    assert prepared(server, request)["budget"] == 3072


def test_a_window_that_was_learnt_outlasts_the_figure_that_it_disproved(server):
    request = Agent("openai-chat", model="local").loop(3)
    observe(server, prepared(server, request, serverWindow=8000), 400, error("maximum context length is 4000 tokens"))
    server.call("context/observe", sessionId=prepared(server, request)["sessionId"], usage={"prompt_tokens": 500})
    assert [prepared(server, request, serverWindow=each)["budget"] for each in (8000, 16_000)] == [3000, 12_000]


def test_a_prompt_that_was_taken_beyond_the_window_raises_it(server):
    request = {"model": "local", "messages": [user("word " * 5000)]}
    usage = {"prompt_tokens": 5900, "completion_tokens": 100}
    server.call("context/observe", sessionId=prepared(server, request, serverWindow=4096)["sessionId"], usage=usage)
    assert prepared(server, request, serverWindow=4096)["budget"] == 4500


def think_at_length(messages):
    messages[-2]["thinking"] = "Let me see. " * 200


def without(key):
    return lambda request: size({"messages": [{k: v for k, v in each.items() if k != key} for each in listed(request)]})


@pytest.mark.parametrize(
    ("measure", "extra"),
    [
        (without("thinking"), think_at_length),
        (without("images"), lambda messages: attach("ollama", messages[-1], png(1000, 1000))),
        (lambda request: size({"messages": listed(request)[-2:]}), lambda messages: None),
        (lambda request: int(0.6 * size(request)), lambda messages: None),
    ],
    ids=["reasoning is dropped", "images are cheap", "the cache is left out", "a thrifty tokenizer"],
)
@pytest.mark.parametrize("words", [100, 900])
def test_other_shortfalls_are_no_cut(server, measure, extra, words):
    results = play(server, measure, words=words, extra=extra, budget="window")
    assert not any("serverCut" in each["noteCodes"] for each in results)


def test_the_request_s_own_window_beats_the_server_s(server):
    request = {"model": "qwen3", "messages": [user("Hi")], "options": {"num_ctx": 16_000, "num_predict": 5000}}
    assert prepared(server, request, url="/api/chat", serverWindow=4096)["budget"] == 11_000


def test_timings_stand_in_for_usage_only_if_they_cover_the_cache(server):
    session = prepared(server, {"model": "local", "messages": [user("Hi")]})
    timings = {"prompt_n": 300, "predicted_n": 40}
    assert observe(server, session, 200, stream({"timings": timings}))["snapshot"]["usedTokens"] < 50
    assert (
        observe(server, session, 200, stream({"timings": timings | {"cache_n": 600}}))["snapshot"]["usedTokens"] == 940
    )


@pytest.mark.parametrize(
    ("has_id", "key"), [(False, None), (False, "tool_name"), (True, None), (True, "tool_name"), (True, "tool_call_id")]
)
def test_ollama_s_results_stay_with_their_calls_however_they_name_them(server, has_id, key):
    messages = [user("Go.")]
    for n in range(30):
        call = {"function": {"name": "read", "arguments": {"path": f"file_{n}.py"}}}
        call |= {"id": f"c{n}"} if has_id else {}
        ids = {key: "read" if key == "tool_name" else f"c{n}"} if key else {}
        messages += [assistant("") | {"tool_calls": [call]}, {"role": "tool", "content": "text " * 200, **ids}]
    request = {"model": "qwen3", "messages": messages}
    assert not prepared(server, request, url="/api/chat")["changed"]
    sent = listed(prepared(server, request, url="/api/chat", budget=3000)["request"])
    assert sent[-4:] == messages[-4:]
    assert sum("tool_calls" in each for each in sent) == sum(each["role"] == "tool" for each in sent) < 15
    assert "Files read: file_" in json.dumps(sent)


def test_a_run_on_a_local_server_is_given_no_bill(server):
    savings, request = Savings(), Agent("openai-chat", model="tiny").loop(30)
    savings.add(result := prepared(server, request, serverWindow=2048))
    usage = {"prompt_tokens": result["tokensAfter"], "completion_tokens": 9}
    savings.add_charge(server.call("context/observe", sessionId=result["sessionId"], usage=usage)["charge"])
    assert savings.lines() == ["1 model call went to a local server, which sends no bill."]
