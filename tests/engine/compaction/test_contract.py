"""The contract of context/fit, on seeded random conversations."""

import copy
import json
import os

import pytest
import toktok

from tests.stand_ins.agent import FORMATS, Agent, holds, start
from tests.stand_ins.provider_rules import CHECKS, blocks, listed, size

SEEDS = int(os.environ.get("ULLAGE_SEEDS", "120"))


def conversation(name, seed):
    """The request, the user's messages, and the results that the model has not seen."""
    agent = Agent(name, seed, thinks=seed % 2 == 0)
    request, chance, users, unseen = start(name), agent.chance, [], []
    if agent.thinks and name == "anthropic":
        request["thinking"] = {"type": "adaptive"}
    for turns_left in reversed(range(chance.choice([1, 1, 3, 8]))):
        users.append(agent.user(chance.choice([5, 30, 150])))
        listed(request).append(users[-1])
        unseen = []
        for _ in range(chance.choice([0, 1, 3, 12])):
            unseen = agent.step(request, agent.random_sizes(), chance.choice([0, 0, 0, 400]))
        if turns_left or chance.random() < 0.2:
            listed(request).extend(agent.reply(request)[0])
            unseen = []
    return request, users, unseen, chance


def fit(server, **params):
    server.begin("context/fit", **params)
    reply = server.receive()
    assert "result" in reply or reply["error"]["data"]["kind"] == "cannotFit", reply
    return reply.get("result") or reply["error"]["data"]


def without_thinking(message):
    return {**message, "content": [block for block in blocks(message) if block["type"] != "thinking"]}


@pytest.mark.parametrize("name", FORMATS)
def test_the_contract(server, name):
    outcomes = set()
    for seed in range(SEEDS):
        request, users, unseen, chance = conversation(name, seed)
        CHECKS[name](request)
        before, budget = listed(request), chance.choice([150, 500, 1000, 2500, 6000, 20_000])
        pins = [chance.randrange(len(before))] if seed % 5 == 0 else []
        settings = {"budget": budget, "format": name, "counter": "ratio"}
        result = fit(server, request=request, pinned=pins, **settings)
        if "parts" in result:
            outcomes.add("cannotFit")
            assert sum(result["parts"].values()) > budget
            core = {**request, "input" if "input" in request else "messages": [*before[:1], users[0], users[-1]]}
            assert pins or size(core) + 160 * (len(unseen) + 1) > budget, (seed, result)
            continue
        fitted = result["request"]
        after = listed(fitted)
        CHECKS[name]({**fitted, "thinking": None} if pins else fitted)
        assert size(fitted) == result["tokensAfter"] <= budget, seed
        assert result["tokensBefore"] - sum(edit["tokensSaved"] for edit in result["edits"]) == size(fitted), seed
        assert result["changed"] == (size(request) > budget) == (fitted != request), seed
        assert {key: fitted[key] for key in fitted if key not in ("messages", "input")} == {
            key: request[key] for key in request if key not in ("messages", "input")
        }
        assert all(message in after for message in (users[0], users[-1], before[0])), seed
        assert all(before[pin] in after or without_thinking(before[pin]) in after for pin in pins), seed
        edited = {edit["index"] for edit in result["edits"]}
        untouched = [message for index, message in enumerate(before) if index not in edited]
        assert [message for message in after if message in untouched] == untouched, seed
        for text in unseen:
            assert holds(fitted, text[:12]), seed
            assert holds(fitted, text[-12:]), seed
        if (
            size(start(name))
            + size({"messages": [users[0], users[-1], *({"content": t} for t in unseen)]})
            + 900 * len(unseen)
            < budget
            and not pins
        ):
            assert all(holds(fitted, text) for text in unseen), seed
        if not pins and any(message not in after for message in users):
            outcomes.add("userDropped")
            assert json.dumps(after).count('"assistant"') <= 1, seed
        digests = [message for message in after if str(message.get("content")).startswith("<ullage-digest>")]
        assert size({"messages": digests}) <= budget / 3, seed
        again = fit(server, request=fitted, **settings)
        assert (again["changed"], again["request"]) == (False, fitted), seed
        outcomes |= {edit["kind"] for edit in result["edits"]}
    assert outcomes >= {"cannotFit", "userDropped", "clip", "clear", "clearArguments", "drop", "digest"}


def damage(request, chance):
    messages = listed(request)
    for _ in range(chance.choice([1, 2, 5])):
        place, other = chance.randrange(len(messages)), chance.randrange(len(messages))
        content = messages[place].get("content")
        match chance.randrange(6):
            case 0 if len(messages) > 2:
                del messages[place]
            case 1:
                messages.insert(other, copy.deepcopy(messages[place]))
            case 2:
                messages.insert(other, messages.pop(place))
            case 3:
                messages.insert(place, {"role": "user", "content": "Stop."})
            case 4 if isinstance(content, list):
                content.insert(0, {"type": "text", "text": chance.choice(["", "note"])})
            case 5 if isinstance(content, list):
                content[:] = [{**block, "cache_control": {"type": "ephemeral"}} for block in content]


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_requests_are_found_and_repaired(server, name):
    for seed in range(1, 2 * SEEDS, 2):
        request, _, _, chance = conversation(name, seed)
        damage(request, chance)
        linted = server.call("context/lint", request=request, format=name, repair=True)
        CHECKS[name](linted["request"])
        assert bool(linted["problems"]) == (linted["request"] != request), seed
        if linted["problems"]:
            with pytest.raises(AssertionError):
                CHECKS[name](request)
        assert server.call("context/lint", request=linted["request"], format=name)["problems"] == [], seed
        result = fit(server, request=request, format=name, budget=chance.choice([1500, 5000]))
        if "parts" not in result:
            CHECKS[name](result["request"])
            assert result["tokensAfter"] + result["margin"] <= result["budget"], seed
            assert not fit(server, request=result["request"], format=name, budget=result["budget"])["changed"], seed


def provider_count(name, request):
    """Unlike ullage's own count, and for Claude a fifth above o200k."""
    ratio, overhead = (1.2, 25) if name in ("anthropic", "pi") else (1, 7)
    return size(request, lambda text: round(ratio * toktok.batch_count([text], "o200k_base", 1)[0]), overhead)


@pytest.mark.parametrize(
    ("name", "steps", "thinks"),
    [("anthropic", 2000, True), ("openai-chat", 2000, False), ("openai-responses", 300, True), ("pi", 300, False)],
)
def test_a_long_agent_loop_in_a_20k_window(server, name, steps, thinks):
    agent, opening = Agent(name, 7, thinks), start(name)
    listed(opening).append(task := agent.user())
    if name == "anthropic":
        opening["thinking"] = {"type": "adaptive"}
    server.call("session/create", sessionId="s", request=opening, format=name, contextWindow=20_000)
    server.call("inject/add", sessionId="s", rule={"trigger": "afterCompaction", "content": "Read the plan again."})
    server.call("inject/add", sessionId="s", rule={"trigger": "everyNTurns", "value": 30, "content": "Run the tests."})
    rule, unseen, compactions = "", [], 0
    for step in range(steps):
        if step % 170 == 0:
            server.call("section/set", sessionId="s", label="Rules", content=(rule := agent.text(10)))
        fitted = server.call("context/fit", sessionId="s")
        request, prompt = fitted["request"], provider_count(name, fitted["request"])
        CHECKS[name](request)
        assert prompt <= fitted["budget"] == 15_000, step
        assert fitted["tokensAfter"] + fitted["margin"] <= 15_000, step
        assert task in listed(request)
        assert all(holds(request, text) for text in [rule, *(text[-12:] for text in unseen)]), step
        if any(edit["kind"] == "digest" for edit in fitted["edits"]):
            compactions += 1
            assert holds(listed(request)[-1], "Read the plan again."), step
        sent = len(listed(request))
        sizes = [] if step % 40 == 39 else [20_000] if step % 333 == 100 else agent.random_sizes()
        unseen = agent.step(request, [n // 4 if n == 3000 else n for n in sizes], agent.chance.choice([0, 0, 0, 300]))
        added = listed(request)[sent:]
        reply = [m for m in added if m.get("role") == "assistant" or m.get("type") in ("reasoning", "function_call")]
        usage = {"input_tokens": prompt, "output_tokens": provider_count(name, {"messages": reply})}
        server.call("session/append", sessionId="s", messages=added + ([] if sizes else [agent.user()]), usage=usage)
    assert 0 < compactions < steps / 4
