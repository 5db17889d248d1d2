"""context/observe: usage from raw answers, and overflows."""

import json

import pytest

from tests.stand_ins.agent import Agent
from tests.stand_ins.provider_rules import listed


def error(message, **fields):
    return json.dumps({"error": {"message": message, **fields}})


def stream(*events):
    return (
        ": a comment\n\n" + "".join(f"event: x\r\ndata: {json.dumps(each)}\r\n\r\n" for each in events) + "data: [DONE]"
    )


def frames(*events):
    return "".join(f"\0\0\0{{\ufffd\x0b:event-type\x07\0{json.dumps(each)}\ufffd\x02" for each in events)


TOO_LONG = "This model's maximum context length is 8192 tokens."
OVERFLOWS = [
    (400, error("prompt is too long: 9000 tokens > 8192 maximum").replace(">", "\\u003e"), 8192),
    (400, error("input length and `max_tokens` exceed context limit: 7000 + 2000 > 8192, decrease either"), 8192),
    (400, error(f"{TOO_LONG} However, your messages resulted in 9000 tokens.", code="context_length_exceeded"), 8192),
    (
        400,
        error("Input tokens exceed the configured limit of 8192 tokens. Your messages resulted in 9000 tokens."),
        8192,
    ),
    (400, error("Your input exceeds the context window of this model.", code="context_length_exceeded"), None),
    (200, stream({"type": "error", "code": "x", "message": "Your input exceeds the context window."}), None),
    (200, stream({"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}), None),
    (400, f"[{error('The input token count (9000) exceeds the maximum number of tokens allowed (8192).')}]", 8192),
    (400, error("The input token count exceeds the maximum number of tokens allowed 8192."), 8192),
    (400, json.dumps({"message": "Input is too long for requested model."}), None),
    (
        400,
        json.dumps({"message": "The model returned the following errors: prompt is too long: 9000 tokens > 8192"}),
        8192,
    ),
    (200, frames({"message": "Input is too long for requested model."}), None),
    (400, error(f"{TOO_LONG} However, your prompt contains at least 8193 input tokens."), 8192),
    (400, error("The decoder prompt (length 9000) is longer than the maximum model length of 8192."), 8192),
    (400, error("the request exceeds the available context size", n_prompt_tokens=9000, n_ctx=8192), 8192),
    (400, json.dumps({"error": "prompt too long; exceeded max context length by 808 tokens"}), None),
    (200, error(f"{TOO_LONG} However, you requested about 9000 tokens", code=400), 8192),
    (400, error("You passed 9000 input tokens and requested 0 output tokens. The context length is only 8192"), 8192),
    (400, error("The input (9000 tokens) is longer than the model's context length (8192 tokens)."), 8192),
    (400, error("prompt token count of 9000 exceeds the limit of 8192"), 8192),
    (400, error("Please reduce the length of the messages or completion."), None),
    (400, error("The number of tokens to keep from the initial prompt is greater than the context length."), None),
    (400, error("invalid params, context window exceeds limit"), None),
    (400, error("Prompt exceeds max length"), None),
]
LOOK_ALIKES = [
    (429, json.dumps({"message": "Too many tokens, please wait before trying again."})),
    (429, error("Request too large for gpt-4o on tokens per min (TPM): Limit 30000", code="rate_limit_exceeded")),
    (413, error("Request exceeds the maximum allowed number of bytes.", type="request_too_large")),
    (400, error("max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens")),
    (402, error("This request requires more credits, or fewer max_tokens. Prompt is too long for your balance.")),
    (400, error("Please ensure that the number of function response parts is equal", status="INVALID_ARGUMENT")),
    (200, json.dumps({"choices": [{"message": {"content": "The error says: prompt is too long"}}]})),
    (502, "<html>Bad gateway</html>"),
]


def prepared(server, request, **params):
    return server.call("context/prepare", request=request, **params)


def observe(server, session, status, body):
    return server.call("context/observe", sessionId=session["sessionId"], response={"status": status, "body": body})


def test_an_overflow_makes_the_next_request_smaller_and_teaches_the_limit(server):
    request = Agent("openai-chat").loop(24)
    for number, (status, body, limit) in enumerate(OVERFLOWS):
        first = prepared(server, request, conversationId=str(number))
        observed = observe(server, first, status, body)
        assert (observed["overflow"], observed["snapshot"]["contextWindow"]) == (True, limit or 128_000), body
        second = prepared(server, request, conversationId=str(number))
        assert second["tokensAfter"] < 0.8 * first["tokensAfter"]
        server.call("context/observe", sessionId=second["sessionId"], usage={"prompt_tokens": second["tokensAfter"]})
        assert prepared(server, request, conversationId=str(number))["budget"] == (6144 if limit else 111_616)


@pytest.mark.parametrize(("status", "body"), LOOK_ALIKES)
def test_a_look_alike_is_no_overflow(server, status, body):
    assert not observe(server, prepared(server, Agent("openai-chat").loop(2)), status, body)["overflow"]


def test_a_smaller_prompt_cannot_cure_an_output_cap_over_the_window(server):
    session = prepared(server, Agent("openai-chat").loop(2) | {"max_tokens": 9000})
    assert not observe(server, session, 400, error(f"'max_tokens' is too large. {TOO_LONG}"))["overflow"]
    assert observe(server, session, 400, error("prompt is too long: 9500 tokens > 8192 maximum"))["overflow"]


def test_a_model_with_no_known_window_gets_one_from_its_first_overflow(server):
    request = Agent("openai-chat", model="local").loop(24)
    observe(server, prepared(server, request), 400, error(TOO_LONG))
    assert prepared(server, request, budget=50_000)["tokensAfter"] < 6144


CHAT = {"prompt_tokens": 900, "completion_tokens": 40}
CLAUDE = {"input_tokens": 300, "cache_read_input_tokens": 600, "output_tokens": 1}
GEMINI = {"promptTokenCount": 900, "candidatesTokenCount": 30, "thoughtsTokenCount": 10}
BEDROCK = {"inputTokens": 300, "cacheReadInputTokens": 600, "cacheReadInputTokenCount": 600, "outputTokens": 40}
START = {"type": "message_start", "message": {"usage": CLAUDE}}
ANSWERS = [
    ("anthropic", json.dumps({"usage": CLAUDE | {"output_tokens": 40}}, indent=2)),
    ("anthropic", stream(START, {"type": "message_delta", "usage": {"output_tokens": 40, "input_tokens": None}})),
    ("openai-chat", stream({"choices": [{}], "usage": None}, {"choices": [], "usage": CHAT})),
    ("openai-chat", stream({"choices": [{}], "x_groq": {"usage": CHAT}}, {"usage": None})),
    ("openai-responses", stream({"response": {"usage": {"input_tokens": 900, "output_tokens": 40}}})),
    ("gemini", stream({"usageMetadata": {"promptTokenCount": 1690}}, {"usageMetadata": GEMINI})),
    ("gemini", json.dumps([{"usageMetadata": {"promptTokenCount": 1690}}, {"usageMetadata": GEMINI}])),
    ("bedrock-converse", json.dumps({"usage": BEDROCK})),
    ("bedrock-converse", frames({"delta": {"text": "Hi"}}, {"usage": BEDROCK, "metrics": {}})),
]


@pytest.mark.parametrize(("name", "body"), ANSWERS)
def test_usage_anchors_the_count_and_is_billed_once(server, name, body):
    agent = Agent(name)
    request = agent.loop(1)
    session = prepared(server, request, model=agent.model)
    assert observe(server, session, 200, body)["snapshot"]["usedTokens"] == 940
    listed(request).extend([*agent.reply(request)[0], agent.user(1)])
    assert 930 < prepared(server, request, model=agent.model)["tokensAfter"] < 965
    spent = server.call("session/get", sessionId=session["sessionId"], peek=True)["state"]["tokenUsage"]
    assert (spent["inputTokens"], spent["outputTokens"]) == (900, 40)


def test_a_prompt_that_grew_during_the_stream_is_a_sum(server):
    session = prepared(server, Agent("anthropic").loop(1))
    body = stream(START, {"type": "message_delta", "usage": {"input_tokens": 22_397, "output_tokens": 40}})
    assert observe(server, session, 200, body)["snapshot"]["usedTokens"] < 2000
