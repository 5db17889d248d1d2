"""The contract of context/fit, at every step of a long session."""

import copy
import functools

import pytest
import toktok

from tests.engine.compaction.support import assert_unknown_blocks_follow_their_steps, check, keeps, tail_is_marked
from tests.stand_ins.agent import holds
from tests.stand_ins.bodies import is_reply, listed
from tests.stand_ins.busy_agent import BusyAgent, habits_of
from tests.stand_ins.conversations import SEEDS, TARGETS, takes_a_mark
from tests.stand_ins.media import is_marked, mark
from tests.stand_ins.provider_rules import size


@functools.lru_cache(maxsize=4096)
def o200k(text):
    return toktok.batch_count([text], "o200k_base", 1)[0]


def provider_count(model, request):
    """Unlike ullage's own count, and for Claude a fifth above o200k."""
    ratio, overhead = (1.2, 25) if "claude" in model else (1, 7) if "gpt" in model else (1.07, 7)
    return size(request, lambda text: round(ratio * o200k(text)), overhead)


@pytest.mark.parametrize(
    ("target", "steps", "thinks"),
    [
        ("anthropic", 8 * SEEDS, True),
        ("openai-chat", 8 * SEEDS, False),
        ("openai-responses", 3 * SEEDS, True),
        ("pi", 3 * SEEDS, False),
        ("gemini", 3 * SEEDS, True),
        ("bedrock-converse", 3 * SEEDS, True),
        ("mistral", 3 * SEEDS, False),
    ],
)
@pytest.mark.slow
def test_a_long_agent_loop_in_a_20k_window(server, target, steps, thinks):
    name, model = TARGETS[target]
    agent = BusyAgent(name, 7, thinks, model)
    listed(opening := agent.start()).append(task := agent.user())
    server.call("session/create", sessionId="s", request=opening, format=name, model=model, contextWindow=20_000)
    server.call("inject/add", sessionId="s", rule={"trigger": "afterCompaction", "content": "Read the plan again."})
    server.call("inject/add", sessionId="s", rule={"trigger": "everyNTurns", "value": 30, "content": "Run the tests."})
    rule, unseen, compactions = "", [], 0
    for step in range(steps):
        if step % 170 == 0:
            server.call("section/set", sessionId="s", label="Rules", content=(rule := agent.text(10)))
        fitted = server.call("context/fit", sessionId="s")
        request, prompt = fitted["request"], provider_count(model, fitted["request"])
        check(agent, request)
        assert prompt <= fitted["budget"] == 15_000, step
        assert fitted["tokensAfter"] + fitted["margin"] <= 15_000, step
        assert keeps(agent, listed(request), task), step
        assert all(holds(request, text) for text in [rule, *(text[-12:] for text in unseen)]), step
        if any(edit["kind"] == "digest" for edit in fitted["edits"]):
            compactions += 1
            assert holds(listed(request)[-1], "Read the plan again."), step
        sent = len(listed(request))
        sizes = [] if step % 40 == 39 else [20_000] if step % 333 == 100 else agent.random_sizes()
        unseen = agent.step(request, [n // 4 if n == 3000 else n for n in sizes], agent.chance.choice([0, 0, 0, 300]))
        added = listed(request)[sent:]
        output = provider_count(model, {"messages": [message for message in added if is_reply(message)]})
        usage = {"input_tokens": prompt, "output_tokens": output}
        server.call("session/append", sessionId="s", messages=added + ([] if sizes else [agent.user()]), usage=usage)
    assert 0 < compactions < steps / 4


@pytest.mark.parametrize("thinks", [False, True], ids=["plain", "thinking"])
@pytest.mark.parametrize("target", TARGETS)
def test_a_long_loop_with_rarer_content(server, target, thinks):
    name, model = TARGETS[target]
    # Gemini's calls have no ids under seed 2.
    agent = BusyAgent(name, 1 if thinks else 2, thinks, model, habits_of(name, model))
    listed(opening := agent.start()).append(task := agent.user())
    server.call("session/create", sessionId="s", request=opening, format=name, model=model, counter="ratio")
    latest, unseen, added, compactions = task, [], [task], 0
    for step in range(SEEDS):
        fitted = server.call("context/fit", sessionId="s", budget=8000)
        request, messages = fitted["request"], listed(fitted["request"])
        check(agent, request)
        assert size(request) <= fitted["tokensAfter"] <= 8000, step
        assert keeps(agent, messages, task), step
        assert keeps(agent, messages, latest), step
        assert all(holds(request, text[-12:]) for text in unseen), step
        assert_unknown_blocks_follow_their_steps(agent, messages)
        if is_marked(added[-1]):
            assert tail_is_marked(messages), step
        if fitted["edits"]:
            assert server.call("context/fit", sessionId="s", budget=8000)["request"] == request, step
        compactions += any(edit["kind"] == "digest" for edit in fitted["edits"])
        sent = len(messages)
        sizes = [] if step % 25 == 24 else [min(words, 500) for words in agent.random_sizes()]
        unseen = agent.step(request, sizes)
        if not sizes:
            messages.append(latest := agent.user())
        added = copy.deepcopy(messages[sent:])
        if takes_a_mark(added[-1]) and agent.does("cache-marks"):
            mark(name, added[-1])
        server.call("session/append", sessionId="s", messages=added)
    assert 0 < compactions < SEEDS / 3
