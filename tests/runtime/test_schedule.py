"""With no budget, context/prepare compacts when that pays."""

import copy

import pytest

from tests.stand_ins.agent import Agent, holds
from tests.stand_ins.cache_bill import CacheBill
from tests.stand_ins.provider_rules import listed
from tests.support import assistant, user

START = 1_790_000_000


def run(
    server,
    steps,
    pause=lambda step: 10,
    ttl=None,
    model="claude-opus-4-5",
    between=lambda step: [],
    system=None,
    **params,
):
    """Gives the steps at which it compacted, the bill as a share of sending everything, and the last request."""
    agent, at, compactions, bills = Agent("anthropic", model=model), START, [], (CacheBill(), CacheBill())
    history = agent.loop(0) | {"cache_control": {"type": "ephemeral", **({"ttl": ttl} if ttl else {})}}
    history |= {"system": agent.text(system)} if system else {}
    for step in range(steps):
        at += pause(step)
        result = server.call("context/prepare", request=history, at=at, conversationId=f"{ttl}{params}", **params)
        compactions += [step] if result["edits"] else []
        for bill, request in zip(bills, (result["request"], history), strict=True):
            bill.charge(copy.copy(request))
        agent.step(history, [700])
        listed(history).extend(between(step))
    return compactions, bills[0].total / bills[1].total, result["request"]


def test_it_saves_money_long_before_the_window_is_full_unless_told_to_fill_it(server):
    compactions, bill, _ = run(server, 100)
    assert 1 <= len(compactions) <= 3 and bill < 0.75
    assert run(server, 60, budget="window")[:2] == run(server, 60, budget=150_000)[:2] == ([], 1)


def test_a_dearer_write_or_a_cheaper_read_puts_the_compaction_off(server):
    usual, for_an_hour = run(server, 60)[0][0], run(server, 60, ttl="1h")[0][0]
    assert usual < for_an_hour and usual < run(server, 70, model="claude-opus-5-5")[0][0]


@pytest.mark.parametrize(("ttl", "seconds", "is_free"), [(None, 400, True), ("1h", 400, False), ("1h", 4000, True)])
def test_it_takes_the_free_chance_when_the_cache_has_expired(server, ttl, seconds, is_free):
    compactions = run(server, 24, lambda step: seconds if step in (3, 22) else 10, ttl)[0]
    assert compactions == ([22] if is_free else [])


def test_a_large_system_prompt_does_not_hide_the_free_chance(server):
    assert run(server, 24, lambda step: 400 if step == 22 else 10, system=50_000)[0] == [22]


def test_it_prefers_the_end_of_a_turn(server):
    def between(step):
        return [assistant("Done."), user("Go on.")] if step % 4 == 3 else []

    compactions = run(server, 100, between=between)[0]
    assert compactions and all(step % 4 == 0 for step in compactions)


def test_the_users_words_are_never_given_up_for_money(server):
    paste = Agent("anthropic", seed=5).text(12_000)
    between = {2: [assistant("Done."), user(f"Here is the contract: {paste}")], 4: [assistant("Read."), user("Next.")]}
    compactions, _, last = run(server, 70, between=lambda step: between.get(step, []))
    assert compactions and holds(last, paste)


def test_a_model_with_no_price_gets_the_usual_rule(server):
    assert len(run(server, 60, model="home-made", contextWindow=500_000)[0]) == 1


def test_nor_is_the_reply_that_the_user_is_answering(server):
    agent = Agent("anthropic")
    request, chapter = agent.loop(40, 700) | {"cache_control": {"type": "ephemeral"}}, agent.text(12_000)
    server.call("context/prepare", request=request, at=START)
    listed(request).extend([assistant(chapter), user("Translate the chapter that you just wrote.")])
    result = server.call("context/prepare", request=request, at=START + 900)
    assert result["edits"] and holds(result["request"], chapter)
