"""Seeded random agents, through the HTTP client. An overflow reaches one only if nothing smaller could be sent."""

import shutil

import pytest

from tests.runtime.test_stored_cuts import break_the_config, put_a_folder_in_its_place, spoil_the_store
from tests.stand_ins.agent import MISTRAL, Agent, start
from tests.stand_ins.bodies import list_key, listed
from tests.stand_ins.conversations import SEEDS
from tests.stand_ins.provider_rules import size
from tests.stand_ins.streaming_provider import StreamingProvider
from ullage_client.http import http_client

PATHS = {
    "anthropic": "/v1/messages",
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "gemini": "/v1beta/models/{}:generateContent",
    "bedrock-converse": "/model/{}/converse",
}
TOKENS_A_WORD, STUB = 1.6, 50


def lose_the_store(home):
    for path in home.glob("cuts.sqlite*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def faulty_home(daemon, shared_home):
    yield shared_home
    lose_the_store(shared_home)


def least(request, asked, latest, window):
    """The size of the system prompt, the tools and the latest message, with the calls that it answers.

    The user's first and latest requests count too. ullage never cuts a short one, and leaves a stub of a long one.
    """
    system = [each for each in listed(request) if each.get("role") == "system"]
    earlier = [asked[n] for n in {0, len(asked) - 1} if asked[n] not in latest]
    sizes = (size({"messages": [each]}) for each in earlier)
    return size(request | {list_key(request): system + latest}) + sum(n if n < 0.3 * window else STUB for n in sizes)


def add_something(agent, request, sent, asked, words):
    """The reply is to what was really sent, since its thinking is signed over that. Gives what is new."""
    chance, length = agent.chance, len(listed(sent))
    share = chance.choice([0.01, 0.03, 0.1, 0.1, 0.2, 0.2, 0.6, 1.5])
    if chance.random() < 0.3:
        listed(sent).extend([*agent.reply(sent)[0], agent.user(int(share * words))])
        asked.append(listed(sent)[-1])
    else:
        agent.step(sent, [int(share * words / count) for count in [chance.choice([1, 1, 3])] for _ in range(count)])
    listed(request).extend(listed(sent)[length:])
    return listed(sent)[length:]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_an_overflow_reaches_the_agent_only_if_its_latest_message_cannot_fit(faulty_home, seed):
    name = list(PATHS)[seed % len(PATHS)]
    agent = Agent(name, seed, thinks=seed % 2 == 0)
    chance, options = agent.chance, {}
    window, told = chance.choice([2048, 4096, 16_000]), chance.choice(["by the user", "by the server", "by an error"])
    is_local = told == "by the server" and name not in ("gemini", "bedrock-converse")
    if is_local:
        agent.model, agent.thinks = MISTRAL if name == "openai-chat" else "local", False
    if told == "by the user":
        options["context_window"] = window
    if share := chance.choice([None, None, 0.1, 0.5, 1, 3]):
        options["budget"] = int(share * window)
    words = window / TOKENS_A_WORD
    request = start(name, agent.text(int(chance.choice([0.01, 0.01, 0.3, 0.6, 0.8]) * words)), agent.model)
    listed(request).append(agent.user(int(chance.choice([0.01, 0.01, 0.3]) * words)))
    fault = chance.choice([None, spoil_the_store, put_a_folder_in_its_place, lose_the_store, break_the_config])
    fault_at, calls = chance.randrange(1, 12), []
    asked, latest = listed(request)[-1:], listed(request)[-1:]
    with StreamingProvider(window=window) as provider, http_client(on_call=calls.append, **options) as client:
        provider.about = (
            {"/props?model=" + agent.model: {"default_generation_settings": {"n_ctx": window}}} if is_local else {}
        )
        for number in range(16):
            if fault and number == fault_at:
                fault(faulty_home)
            response = client.post(provider.url + PATHS[name].format(agent.model), json=request)
            sent = provider.calls[-1]
            facts = number, window, told, options, [each.tokens for each in provider.calls[-4:]], response.text[:200]
            is_hopeless = sent in provider.overflows and least(request, asked, latest, window) > window
            if not (response.is_success or is_hopeless):
                pytest.fail(str(facts))
            latest = add_something(agent, request, sent.request, asked, words)
    assert fault or not provider.rejected
    assert len(calls) == 16 and size(request) > window
