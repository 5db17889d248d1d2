"""An agent with a long chat or tool loop. The tiny model cannot call a tool, so the agent writes the calls for it."""

import json
import random
from typing import NamedTuple

from tests.local_servers.tiny_model import REPLY
from tests.stand_ins.agent import Agent, start
from tests.stand_ins.bodies import listed, objects
from tests.support import user
from ullage_client.http import http_client

TASK = "Find out why the invoices of the Zanzibar branch do not add up."
PATHS = {
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "ollama": "/api/chat",
}
_WORDS = """the a of and to in was that with for ledger clerk harbour winter morning counted carried wrote remembered
    quietly seldom although because northern customary shipment receipts afternoon it had been every other""".split()


def prose(chance):
    return " ".join(chance.choices(_WORDS, k=chance.randint(8, 16))).capitalize() + "."


def code(chance):
    a, b, c = chance.sample(_WORDS, 3)
    return f"def {a}_{b}(self, {c}=None):\n    return self._{b}[{chance.randrange(500)}].get('{c}', 0) + len({c})\n"


def csv(chance):
    day, amount = f"2024-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}", chance.uniform(1, 9999)
    return f"{chance.randrange(10**5)},{day},{chance.choice(_WORDS)},{amount:.2f}"


class Played(NamedTuple):
    prepared: dict
    prompt: int | None  # as the server counted it
    is_whole: bool


class Player:
    """`habit` is "chat", "tools", or "both" for a request after every few steps. With `thinks`, in Chat only, each
    reply goes back with its reasoning."""

    def __init__(self, url, api, habit="tools", lines=prose, *, model="tiny", thinks=False, **fields):
        self.url, self._agent, self._habit, self._lines = url + PATHS[api], Agent(api), habit, lines
        self.request = start(api, model=model) | ({"max_tokens": 200} if api == "anthropic" else {}) | fields
        if habit == "chat":
            del self.request["tools"]
        listed(self.request).append(user(TASK))
        self.played, self._chance, self._thinks = [], random.Random(1), thinks

    def play(self, calls, **options):
        """Through the client that SDKs are given. It stops at the first error."""
        prepared = []
        with http_client(on_call=prepared.append, **options) as client:
            for _ in range(calls):
                response = client.post(self.url, json=self.request)
                assert response.status_code == 200, (len(self.played), response.text)
                lines = (line.removeprefix("data: ") for line in response.text.splitlines())
                events = [json.loads(line) for line in lines if line.startswith("{")]
                self.played.append(Played(prepared[-1], _prompt_in(events), _said_in(events).endswith(REPLY)))
                self._go_on()
        return self.played

    def rendering(self):
        """The prompt that Ollama makes of the next request, after ullage's cut and any of its own."""
        with http_client() as client:
            answer = client.post(self.url, json=self.request | {"stream": False, "_debug_render_only": True})
        return answer.json()["_debug_info"]["rendered_template"]

    def _go_on(self):
        agent, chance, number = self._agent, self._chance, len(self.played)
        text = "\n".join(self._lines(chance) for _ in range(chance.randint(4, 12)))
        is_a_step = self._habit == "tools" or (self._habit == "both" and number % 4)
        reply, ids = agent.reply(self.request, [{"path": f"books/part_{number}.txt"}] if is_a_step else [], REPLY)
        if self._thinks:
            reply[0]["reasoning_content"] = " ".join(prose(chance) for _ in range(20))
        listed(self.request).extend([*reply, *(agent.results(ids, [text]) if ids else [user(text)])])


def _said_in(events):
    texts = (each.get(key) for each in objects(events) for key in ("content", "text"))
    return "".join(text for text in texts if isinstance(text, str))


def _prompt_in(events):
    ways = (
        ["prompt_tokens"],
        ["prompt_n", "cache_n"],
        ["prompt_eval_count"],
        ["input_tokens", "cache_read_input_tokens"],
    )
    found = (sum(each.get(key, 0) for key in keys) for keys in ways for each in objects(events) if keys[0] in each)
    return next(found, None)
