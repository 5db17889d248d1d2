import base64
import struct

import pytest

from tests.benchmarks import counting
from tests.support import assistant, user

KEYS = "modelName contextWindow usedTokens usagePercent compactionEnabled reserveTokens headroomTokens pressurePercent"


def measured(server, used, **settings):
    session = server.call("session/create", **settings)["sessionId"]
    usage = {"input_tokens": used - 5, "output_tokens": 5}
    return server.call("session/append", sessionId=session, messages=[user("a"), assistant("b")], usage=usage)[
        "snapshot"
    ]


def test_snapshot_arithmetic(server):
    for window, used, enabled, expected in [
        (200_000, 50_000, True, [25, 16384, 133_616, 27.2]),
        (200_000, 50_000, False, [25, 0, 150_000, 25]),
        (200_000, 190_000, True, [95, 16384, 0, 103.5]),
        (0, 1200, True, [None, 16384, None, None]),
        (8192, 1000, True, [12.2, 2048, 5144, 16.3]),
        (2000, 125, False, [6.3, 0, 1875, 6.3]),
    ]:
        snapshot = measured(server, used, contextWindow=window, compactionEnabled=enabled)
        assert list(snapshot) == [*KEYS.split(), "compacted", "approximationNote"]
        figures = [snapshot[key] for key in ("usagePercent", "reserveTokens", "headroomTokens", "pressurePercent")]
        assert repr(figures) == repr(expected)
        assert (snapshot["modelName"], snapshot["approximationNote"]) == ("No model selected", None)


def test_notes_say_what_cannot_be_trusted(server):
    assert "no room" in measured(server, 1000, contextWindow=8192, reserveTokens=16384)["approximationNote"]
    beyond = measured(server, 300_000, model="claude-sonnet-4-5")
    assert "window of 200,000 is wrong" in beyond["approximationNote"]
    assert beyond["contextWindow"] is beyond["pressurePercent"] is None
    assert (
        server.call("context/snapshot", request=[user("a")])["approximationNote"]
        == "Approximate (no usage data available)"
    )
    measured(server, 1000, sessionId="s")
    assert (
        "estimate"
        in server.call("session/append", sessionId="s", messages=[user("c")])["snapshot"]["approximationNote"]
    )
    server.call("session/update", sessionId="s", system="A new prompt.")
    assert "pending" in server.call("context/snapshot", sessionId="s")["approximationNote"]


def test_windows_come_from_the_catalogue_or_the_config(server, home):
    def window(model):
        return server.call("context/snapshot", request=[], model=model)["contextWindow"]

    for name in ("claude-sonnet-4-5", "anthropic/claude-sonnet-4.5", "us.anthropic.claude-sonnet-4-20250514-v1:0"):
        assert window(name) == 200_000
    assert window("my-model") is None
    (home / "config.toml").write_text("[windows]\nmy-model = 4096")
    assert window("my-model") == 4096


def test_the_ratio_counter(server):
    def count(**source):
        return server.call("context/count", counter="ratio", **source)["tokens"]

    assert [count(text=text) for text in ("", "Hello, world!", "日本語")] == [0, 4, 3]
    assert count(text="x" * 70, charsPerToken=3.5) == 20
    assert [count(request=each) for each in ([], [user([])], [user("Hi"), assistant("Hello!")])] == [0, 4, 11]
    tool = {"name": "read", "description": "Read a file", "input_schema": {"type": "object"}}
    assert count(request={"messages": [], "tools": [tool]}) == 9
    document = {"type": "document", "source": {"type": "text", "data": "x" * 8000}}
    assert count(request=[user([document])]) == 2004
    for bad in (0, -1):
        assert "charsPerToken" in server.error("context/count", text="a", counter="ratio", charsPerToken=bad).message


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 10, "cache_creation_input_tokens": 90, "cache_read_input_tokens": 900, "output_tokens": 7},
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}, "completion_tokens": 7},
        {"prompt_tokens": 1000, "completion_tokens": 507, "completion_tokens_details": {"reasoning_tokens": 500}},
        {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}, "output_tokens": 7},
        {"input": 100, "cacheRead": 900, "cacheWrite": 0, "output": 7},
        {
            "input_tokens": 9000,
            "iterations": [{"type": "compaction"}, {"type": "message", "input_tokens": 1000, "output_tokens": 7}],
        },
    ],
)
def test_occupancy_is_the_last_call_and_never_a_sum(server, usage):
    server.call("session/create", sessionId="s")
    for _ in range(12):
        reply = server.call("session/append", sessionId="s", messages=[user("a"), assistant("b")], usage=usage)
    assert reply["snapshot"]["usedTokens"] == 1007
    assert server.call("session/get", sessionId="s")["state"]["tokenUsage"]["inputTokens"] == 12_000


def test_the_ratio_is_learnt_from_usage(server):
    server.call("session/create", sessionId="s", model="some-local-model")
    words, prompt = "alpha beta gamma delta " * 250, 0
    for _ in range(6):
        predicted = server.call("session/append", sessionId="s", messages=[user(words)])["snapshot"]["usedTokens"]
        prompt += 1500
        server.call(
            "session/append",
            sessionId="s",
            messages=[assistant("k")],
            usage={"prompt_tokens": prompt, "completion_tokens": 5},
        )
        prompt += 5
    assert abs(predicted - (prompt - 5)) < 10


def test_old_reasoning_leaves_the_window_with_the_next_user_turn(server):
    server.call("session/create", sessionId="s", model="gpt-5", format="openai-responses")
    reply = [{"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "x" * 50_000}, assistant("b")]
    usage = {"input_tokens": 100, "output_tokens": 2005, "output_tokens_details": {"reasoning_tokens": 2000}}
    assert (
        server.call("session/append", sessionId="s", messages=[user("a"), *reply], usage=usage)["snapshot"][
            "usedTokens"
        ]
        == 2105
    )
    assert server.call("session/append", sessionId="s", messages=[user("c")])["snapshot"]["usedTokens"] == 110


def png(width, height, padding):
    head = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sIIBBBBB", 13, b"IHDR", width, height, 8, 2, 0, 0, 0)
    return base64.b64encode(head + bytes(padding)).decode()


def test_images_cost_by_pixels_at_any_depth(server):
    def claude(data, wrap):
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
        return server.call("context/count", request=[user([wrap(image)])], model="claude-sonnet-4-5")["tokens"]

    wraps = [
        lambda image: image,
        lambda image: {"type": "tool_result", "content": [image]},
        lambda image: {"type": "new", "deep": [[image]]},
    ]
    for wrap in wraps:
        assert claude(png(750, 1000, 100), wrap) == claude(png(750, 1000, 900_000), wrap)
        assert 1000 <= claude(png(750, 1000, 100), wrap) < 1030
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + png(1024, 1024, 100)}}
    assert server.call("context/count", request=[user([image])], model="gpt-4o")["tokens"] == 765 + 7


def test_accuracy_on_real_data(corpus):
    errors = {row.name: row.ullage for row in counting.measure(corpus)}
    limits = {
        "pi": 0.02,
        "claude-code": 0.10,
        "openai-chat": 0.01,
        "openai-responses": 0.01,
        "anthropic-messages": 0.10,
        "gemini": 0.10,
        "bedrock-converse": 0.10,
    }
    assert {name: errors[name] for name, limit in limits.items() if errors[name] > limit} == {}


def used(server, **params):
    return server.call("session/append", sessionId="s", **params)["snapshot"]["usedTokens"]


def test_usage_that_comes_with_the_next_message_is_for_the_reply_before(server):
    server.call("session/create", sessionId="s", request=[user("a"), assistant("word " * 1000)], model="gpt-4o")
    assert used(server, messages=[user("word " * 5000)], usage={"prompt_tokens": 8, "completion_tokens": 1000}) > 6000


def test_a_prompt_that_was_measured_and_is_then_supplied_counts_once(server):
    measured(server, 10_020, sessionId="s", model="gpt-4o")
    server.call("session/update", sessionId="s", system="word " * 10_000)
    assert used(server, messages=[]) == pytest.approx(10_020, abs=10)


def test_nothing_before_a_providers_own_summary_counts(server):
    server.call(
        "session/create", sessionId="s", system="Be brief.", request=[user("word " * 50_000)], format="anthropic"
    )
    reply = assistant([{"type": "compaction", "content": "word " * 500}, {"type": "text", "text": "Done."}])
    assert used(server, messages=[reply], usage={"input_tokens": 560, "output_tokens": 6}) == 566
    server.call("session/update", sessionId="s", system="Be very brief.")
    snapshot = server.call("context/snapshot", sessionId="s")
    assert (snapshot["usedTokens"], snapshot["compacted"]) == (pytest.approx(566, abs=10), True)


def test_the_window_is_checked_under_any_name_for_the_model(server):
    measured(server, 300_000, sessionId="s", model="claude-sonnet-4-20250514")
    assert "wrong" in server.call("context/snapshot", sessionId="s", model="claude-sonnet-4")["approximationNote"]
