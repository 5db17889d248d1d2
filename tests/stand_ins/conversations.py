"""Seeded random conversations, in each format and for each model that has rules of its own."""

import os
from typing import NamedTuple

from tests.stand_ins.agent import FORMATS, MISTRAL, MODELS, THINKERS
from tests.stand_ins.bodies import listed
from tests.stand_ins.busy_agent import BusyAgent
from tests.stand_ins.media import mark

SEEDS = int(os.environ.get("ULLAGE_SEEDS", "60"))
TARGETS = {name: (name, THINKERS[name]) for name in FORMATS}
TARGETS |= {"mistral": ("openai-chat", MISTRAL), "older-claude": ("anthropic", MODELS["anthropic"])}


class Conversation(NamedTuple):
    agent: BusyAgent
    request: dict
    users: list  # The messages that the user wrote.
    unseen: list  # The texts of the results that the model has not seen.


def conversation(target, seed, habits=()):
    """The model thinks on even seeds."""
    name, model = TARGETS[target]
    agent = BusyAgent(name, seed, seed % 2 == 0, model, habits)
    request, chance, users, unseen = agent.start(), agent.chance, [], []
    for turns_left in reversed(range(chance.choice([1, 1, 3, 8]))):
        users.append(agent.user(chance.choice([5, 30, 150])))
        listed(request).append(users[-1])
        unseen = []
        for _ in range(chance.choice([0, 1, 3, 12])):
            unseen = agent.step(request, agent.random_sizes(), chance.choice([0, 0, 0, 400]))
        if turns_left or chance.random() < 0.2:
            listed(request).extend(agent.reply(request)[0])
            unseen = []
    if "cache-marks" in habits:
        # Agents mark the end of the request. Some also mark a few earlier places.
        inputs = [message for message in listed(request) if takes_a_mark(message)]
        for place in {len(inputs) - 1, chance.randrange(len(inputs)), chance.randrange(len(inputs))}:
            mark(name, inputs[place])
    return Conversation(agent, request, users, unseen)


def takes_a_mark(message):
    return message.get("role") in ("user", "tool") or message.get("type") == "function_call_output"
