"""Pieces of a history, in Anthropic's format."""

import itertools
import json

from tests.engine.compaction.support import digests
from tests.stand_ins.agent import Agent
from tests.stand_ins.bodies import blocks
from tests.support import assistant, user

NUMBERS = itertools.count()
TASK = user("Port the parser.")


def step(name, arguments, result="ok", **fields):
    call_id = f"s{next(NUMBERS)}"
    return [
        assistant([{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]),
        user([{"type": "tool_result", "tool_use_id": call_id, "content": result, **fields}]),
    ]


def filler(count=40):
    """Reads of files, which can all be fetched again."""
    agent = Agent("anthropic")
    return [each for _ in range(count) for each in step("Read", {"file_path": f"f{next(NUMBERS)}.py"}, agent.text(170))]


def digest_in(messages):
    (digest,) = digests(messages)
    return digest


def outside_results(messages):
    return json.dumps([block.get("text") for each in messages for block in blocks(each)], ensure_ascii=False)
