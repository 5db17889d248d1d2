"""The contract of context/fit, on seeded random conversations."""

import copy

import pytest

from tests.engine.compaction.support import (
    assert_roles_are_kept,
    assert_unknown_blocks_follow_their_steps,
    check,
    check_all_but_turns,
    digests,
    errors,
    fit,
    keeps,
    tail_is_marked,
)
from tests.stand_ins.agent import Agent, holds
from tests.stand_ins.bodies import list_key, listed
from tests.stand_ins.busy_agent import habits_of
from tests.stand_ins.conversations import SEEDS, TARGETS, conversation
from tests.stand_ins.media import is_marked
from tests.stand_ins.provider_rules import size

BUDGETS = [150, 500, 1000, 2500, 6000, 20_000]
# `size` knows the exact cost of everything that these add.
EXACT_HABITS = {"notes", "media", "cache-marks"}


def assert_valid_and_left_alone(server, made, settings):
    check(made.agent, made.request)
    assert errors(server.call("context/lint", request=made.request, **settings)) == []
    roomy = fit(server, request=made.request, budget=900_000, **settings)
    assert (roomy["changed"], roomy["request"]) == (False, made.request)


def assert_fitted(server, made, result, settings):
    """What holds for every fit that succeeds."""
    (agent, request, users, unseen), fitted, budget = made, result["request"], result["budget"]
    before, after = listed(request), listed(fitted)
    assert size(fitted) <= result["tokensAfter"] <= budget
    if agent.habits <= EXACT_HABITS:
        assert (size(request), size(fitted)) == (result["tokensBefore"], result["tokensAfter"])
    assert result["tokensBefore"] - sum(edit["tokensSaved"] for edit in result["edits"]) == result["tokensAfter"]
    assert result["changed"] == (result["tokensBefore"] > budget) == (fitted != request)
    assert {**fitted, list_key(request): before} == request
    assert all(keeps(agent, after, message) for message in (users[0], users[-1], before[0]))
    for text in unseen:
        assert holds(fitted, text[:12])
        assert holds(fitted, text[-12:])
    assert len(digests(after)) <= 1
    assert_roles_are_kept(before, after)
    if agent.name == "gemini":
        # No accepted request is known to mix function responses with other parts.
        assert all(len({"functionResponse" in part for part in content["parts"]}) == 1 for content in after)
    again = fit(server, request=fitted, budget=budget, **settings)
    assert (again["changed"], again["request"]) == (False, fitted)


def for_each_seed(seeds, trial):
    """Gathers what each trial returns. A failure names its seed."""
    outcomes = set()
    for seed in seeds:
        try:
            outcomes |= trial(seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    return outcomes


def settings_for(target):
    name, model = TARGETS[target]
    return {"format": name, "model": model, "counter": "ratio"}


@pytest.mark.parametrize("target", TARGETS)
def test_the_contract(server, target):
    def trial(seed):
        made = agent, request, users, unseen = conversation(target, seed)
        settings, before, budget = settings_for(target), listed(request), agent.chance.choice(BUDGETS)
        pins = [agent.chance.randrange(len(before))] if seed % 5 == 0 else []
        if seed % 7 == 0:
            assert_valid_and_left_alone(server, made, settings)
        result = fit(server, request=request, pinned=pins, budget=budget, **settings)
        if "parts" in result:
            assert sum(result["parts"].values()) > budget
            core = {**request, list_key(request): [*before[:1], users[0], users[-1]]}
            assert pins or size(core) + 160 * (len(unseen) + 1) > budget, result
            return {"cannotFit"}
        fitted, outcomes = result["request"], {edit["kind"] for edit in result["edits"]}
        after = listed(fitted)
        check(agent, fitted)
        assert_fitted(server, made, result, settings)
        assert all(keeps(agent, after, before[pin]) for pin in pins)
        edited = {edit["index"] for edit in result["edits"]}
        untouched = [message for index, message in enumerate(before) if index not in edited]
        if target in ("bedrock-converse", "mistral"):
            assert all(keeps(agent, after, message) for message in untouched)
        else:
            assert [message for message in after if message in untouched] == untouched
        essentials = size(agent.start()) + size({"messages": [users[0], users[-1], *({"content": t} for t in unseen)]})
        if essentials + 900 * len(unseen) < budget and not pins:
            assert all(holds(fitted, text) for text in unseen)
        if not pins and not all(keeps(agent, after, message) for message in users):
            outcomes.add("userDropped")
        return outcomes

    outcomes = for_each_seed(range(SEEDS), trial)
    assert outcomes >= {"cannotFit", "userDropped", "clip", "drop", "digest"}


def assert_the_newest_note_stays(before, after):
    if before[-1].get("role") in ("system", "developer") and before[-1]["content"]:
        assert holds(after, before[-1]["content"])


def mixes():
    """Each habit alone, so that a failure names its cause, and then all at once."""
    for target, (name, model) in TARGETS.items():
        habits = habits_of(name, model)
        yield from (pytest.param(target, [habit], SEEDS // 8, id=f"{target}-{habit}") for habit in habits)
        yield pytest.param(target, habits, SEEDS // 3, id=f"{target}-all")


@pytest.mark.parametrize(("target", "habits", "seeds"), list(mixes()))
def test_the_contract_with_rarer_content(server, target, habits, seeds):
    def trial(seed):
        made = agent, request, users, unseen = conversation(target, seed, habits)
        settings, before, budget = settings_for(target), listed(request), BUDGETS[2 + seed // 2 % 4]
        assert_valid_and_left_alone(server, made, settings)
        result = fit(server, request=request, budget=budget, **settings)
        if "parts" in result:
            assert sum(result["parts"].values()) > budget
            core = {**request, list_key(request): [*before[:1], users[0], users[-1]]}
            # An open call keeps its whole step, however old, so there is no simple bound then.
            assert "running-calls" in habits or size(core) + 400 * (len(unseen) + 1) > budget, result
            return {"cannotFit"}
        after = listed(result["request"])
        check(agent, result["request"])
        assert_fitted(server, made, result, settings)
        assert_unknown_blocks_follow_their_steps(agent, after)
        assert_the_newest_note_stays(before, after)
        if is_marked(before[-1]):
            assert tail_is_marked(after)
        return {edit["kind"] for edit in result["edits"]}

    assert for_each_seed(range(seeds), trial) >= {"drop", "digest"}


def test_a_fit_that_just_misses_its_budget_does_not_give_up_everything(server):
    """Stripping the thinking is nearly enough."""
    agent = Agent("bedrock-converse", thinks=True)
    request, settings = agent.loop(30), settings_for("bedrock-converse")
    whole = fit(server, request=request, budget=900_000, **settings)["tokensBefore"]
    edits = fit(server, request=request, budget=whole - 1, **settings)["edits"]
    stripped = whole - sum(edit["tokensSaved"] for edit in edits if edit["kind"] == "stripThinking")
    for budget in range(stripped - 10, stripped + 40, 3):
        assert fit(server, request=request, budget=budget, **settings)["tokensAfter"] > budget / 2


def test_a_server_call_that_waits_for_the_next_reply_is_not_stranded(server):
    """Anthropic runs it after the client's results, so a made-up reply must not come in between."""
    agent = Agent("anthropic", thinks=True)
    request = agent.loop(10) | {"thinking": {"type": "adaptive"}}
    listed(request)[-2]["content"].insert(1, {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}})
    check(agent, request)
    fitted = fit(server, request=request, budget=1500, **settings_for("anthropic"))["request"]
    check(agent, fitted)
    assert holds(fitted, "server_tool_use")


def damage(agent, request):
    messages, chance = listed(request), agent.chance
    is_untyped = agent.name in ("gemini", "bedrock-converse")
    for _ in range(chance.choice([1, 2, 5])):
        place, other = chance.randrange(len(messages)), chance.randrange(len(messages))
        content = messages[place].get("content", messages[place].get("parts"))
        match chance.randrange(6):
            case 0 if len(messages) > 2:
                del messages[place]
            case 1:
                messages.insert(other, copy.deepcopy(messages[place]))
            case 2:
                messages.insert(other, messages.pop(place))
            case 3:
                messages.insert(place, agent.user(1))
            case 4 if isinstance(content, list):
                content.insert(0, {**({} if is_untyped else {"type": "text"}), "text": chance.choice(["", "note"])})
            case 5 if agent.name == "bedrock-converse":
                content[:] = [each for block in content for each in (block, {"cachePoint": {"type": "default"}})]
            case 5 if isinstance(content, list) and not is_untyped:
                content[:] = [{**block, "cache_control": {"type": "ephemeral"}} for block in content]


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_requests_are_found_and_repaired(server, target):
    def trial(seed):
        agent, request, _, _ = conversation(target, seed)
        settings = {"format": agent.name, "model": agent.model}
        damage(agent, request)
        linted = server.call("context/lint", request=request, repair=True, **settings)
        check_all_but_turns(agent, linted["request"])
        assert bool(errors(linted)) == (linted["request"] != request)
        if errors(linted):
            try:
                check(agent, request)
            except AssertionError:
                pass
            else:
                raise AssertionError(f"a valid request was repaired: {errors(linted)}")
        assert errors(server.call("context/lint", request=linted["request"], **settings)) == []
        result = fit(server, request=request, budget=agent.chance.choice([1500, 5000]), **settings)
        if "parts" not in result:
            check_all_but_turns(agent, result["request"])
            assert result["tokensAfter"] + result["margin"] <= result["budget"]
            assert not fit(server, request=result["request"], budget=result["budget"], **settings)["changed"]
        return {problem["rule"] for problem in errors(linted)}

    # Ollama takes a result that has no call, so that is no fault there.
    expected = {"missing-result"} if target == "ollama" else {"missing-result", "orphan-result"}
    assert for_each_seed(range(1, SEEDS, 2), trial) >= expected
