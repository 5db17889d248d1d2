"""Unchanged loops on the providers' own SDKs."""

import json

import pytest

from tests.clients.python import sdk_loops
from tests.clients.python.http_support import assert_fitted, run
from tests.stand_ins.cache_bill import CacheBill
from tests.stand_ins.streaming_provider import DONE

LOOPS = [
    sdk_loops.anthropic_loop,
    sdk_loops.async_anthropic_loop,
    sdk_loops.chat_loop,
    sdk_loops.responses_loop,
    sdk_loops.async_responses_loop,
    sdk_loops.gemini_loop,
    sdk_loops.bedrock_loop,
]
each_loop = pytest.mark.parametrize("loop", LOOPS)
streamed_or_not = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
pytestmark = pytest.mark.usefixtures("daemon")


@pytest.mark.slow
def test_a_long_loop_with_thinking_sees_no_error_and_pays_less(model):
    model.steps, model.window = 300, 24_000
    request = sdk_loops.claude_request()
    with sdk_loops.claude(model, budget=20_000) as client:
        while sdk_loops.add_claude_step(request, client.messages.create(**request)):
            pass
    assert (len(model.answered), model.rejected, model.overflows) == (301, [], [])

    history = json.loads(json.dumps(request["messages"], default=lambda block: block.to_dict()))
    assert all(reply["content"][0]["type"] == "thinking" for reply in history[1::2])
    # What a provider with no limit on its window would have charged, with every earlier message read from the cache.
    without_ullage = CacheBill()
    for end in range(1, len(history), 2):
        without_ullage.charge({**request, "messages": history[:end]})
    print("BILL", model.bill.total, without_ullage.total)
    assert model.bill.total < 0.6 * without_ullage.total


@streamed_or_not
@each_loop
def test_a_loop_stays_within_its_budget_and_its_usage_is_observed(daemon, model, loop, streams):
    model.steps, model.window, calls = 40, 8000, []
    assert run(loop, model, streams, budget=8000, on_call=calls.append) == DONE
    assert_fitted(model, calls, 8000)
    assert not any("request" in call for call in calls)
    # botocore and google-genai keep their clients open, so the very last report may still be on its way.
    usage = daemon.session_get(session_id=calls[-1]["sessionId"], peek=True).state.token_usage
    sizes = [0 if streams and loop is sdk_loops.chat_loop else call.tokens for call in model.calls]
    assert usage.input_tokens in (sum(sizes), sum(sizes[:-1]))


@streamed_or_not
@each_loop
def test_an_overflow_is_retried_out_of_sight(model, loop, streams):
    """The window is far smaller than the model's name suggests."""
    model.steps, model.window, calls = 14, 6000, []
    assert run(loop, model, streams, on_call=calls.append) == DONE
    assert model.overflows and not model.rejected
    assert len(calls) == len(model.answered) == 15
