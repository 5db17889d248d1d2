"""Whenever the daemon dies, the next one sends what that one would have sent."""

import pytest

from tests.benchmarks.fitting import measures, transcripts
from tests.benchmarks.said import FRAME, with_thinking
from tests.stand_ins.sizes import size

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("number", range(6))
def test_a_new_daemon_sends_the_same_request(start_server, corpus, number):
    """Each compaction is followed by a kill, and so is every 40th call."""
    messages = with_thinking(list(transcripts(measures()).values())[number])
    steady, dying, kills = start_server(), start_server(), 0
    for call, cut in enumerate(n for n, message in enumerate(messages) if message["role"] == "assistant"):
        request, sent = FRAME | {"model": "claude-opus-5-6", "messages": messages[:cut]}, []
        for name, server in (("steady", steady), ("dying", dying)):
            result = server.call("context/prepare", request=request, budget=60_000, conversationId=name)
            usage = {"input_tokens": size(result["request"]), "output_tokens": 100}
            server.call("context/observe", sessionId=result["sessionId"], usage=usage)
            sent.append(result["request"])
        assert sent[0] == sent[1], call
        if result["edits"] or call % 40 == 39:
            dying.kill()
            dying, kills = start_server(), kills + 1
    assert kills > 3
