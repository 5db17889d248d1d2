"""A request that is within its budget can still break a provider's limits on media, bytes or text."""

import pytest

from tests.engine.compaction.support import check, fit, keeps
from tests.stand_ins.agent import MODELS, Agent, holds
from tests.stand_ins.bodies import listed
from tests.stand_ins.media import add_to_result, image, png


def assert_mended(server, agent, request, reason):
    with pytest.raises(AssertionError, match=reason):
        check(agent, request)
    settings = {"format": agent.name, "model": agent.model, "counter": "ratio", "budget": 150_000}
    fitted = fit(server, request=request, **settings)["request"]
    check(agent, fitted)
    assert keeps(agent, listed(fitted), listed(request)[0])
    assert not fit(server, request=fitted, **settings)["changed"]
    return fitted


@pytest.mark.parametrize(
    ("name", "steps", "images_a_step", "shape", "reason"),
    [
        ("anthropic", 105, 1, {}, "too many images"),
        ("anthropic", 19, 1, {"padding": 1_400_000}, "request too large"),
        ("anthropic", 1, 1, {"padding": 8_000_000}, "image too large"),
        ("anthropic", 1, 1, {"width": 8001}, "image too wide"),
        ("anthropic", 21, 1, {"width": 2001}, "image too wide"),
        ("bedrock-converse", 1, 21, {}, "too many images"),
        ("bedrock-converse", 1, 1, {"padding": 4_500_000}, "image too large"),
    ],
)
def test_media_is_brought_within_the_limits(server, name, steps, images_a_step, shape, reason):
    agent, picture = Agent(name), image(name, png(**shape))
    request = agent.loop(0)
    for _ in range(steps):
        (newest,) = agent.step(request, [5])
        for _ in range(images_a_step):
            add_to_result(name, listed(request)[-1], picture)
    assert holds(assert_mended(server, agent, request, reason), newest)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"pi"}))
def test_half_an_emoji_is_not_sent(server, name):
    agent = Agent(name)
    request = agent.loop(1)
    reply, ids = agent.reply(request, [{"path": "a"}])
    listed(request).extend([*reply, *agent.results(ids, ["cut short \ud83d"])])
    assert holds(assert_mended(server, agent, request, "lone surrogate"), "cut short")
