"""A made-up agent that writes conversations in any format."""

import itertools
import json
import random
from typing import get_args

from tests.stand_ins.provider_rules import compact, listed, signature
from ullage_protocol.settings import FormatName

# Every registered format, so that one which this agent cannot write fails the tests.
FORMATS = sorted(get_args(FormatName))
MODELS = {"anthropic": "claude-opus-4-5", "pi": "claude-opus-4-5", "openai-chat": "gpt-4o", "openai-responses": "gpt-5"}
WORDS = "the parser reads each line\n naïve 日本語 🙂 src/app/main.py load_config readFile 4096 { } error".split(" ")


def start(name, system="You are careful. " * 5):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tool = {"name": "read", "description": "Read a file."}
    fields = {
        "anthropic": {"system": system, "tools": [{**tool, "input_schema": schema}], "messages": []},
        "openai-chat": {
            "tools": [{"type": "function", "function": {**tool, "parameters": schema}}],
            "messages": [{"role": "system", "content": system}],
        },
        "openai-responses": {
            "instructions": system,
            "tools": [{"type": "function", **tool, "parameters": schema}],
            "input": [],
        },
        "pi": {"systemPrompt": system, "tools": [{**tool, "parameters": schema}], "messages": []},
    }
    return {"model": MODELS[name], **fields[name]}


class Agent:
    """Every text starts and ends with a tag of its own, so that a test can tell what became of it."""

    def __init__(self, name, seed=0, thinks=False):
        self.name, self.thinks = name, thinks
        self.chance, self.numbers = random.Random(seed), itertools.count()

    def text(self, words):
        number = next(self.numbers)
        return f"«{number} {' '.join(self.chance.choices(WORDS, k=words))} {number}»"

    def user(self, words=12):
        text = self.text(words)
        return {"role": "user", "content": [{"type": "text", "text": text}] if self.name == "pi" else text}

    def reply(self, request, calls=(), text=None):
        """The messages of one reply to `request`. `calls` holds each call's arguments. Also gives the calls' ids."""
        text = text or self.text(8)
        ids = [f"c{next(self.numbers)}" for _ in calls]
        made = list(zip(ids, calls, strict=True))
        if self.name == "openai-chat":
            wrapped = [
                {"id": i, "type": "function", "function": {"name": "read", "arguments": compact(a)}} for i, a in made
            ]
            return [{"role": "assistant", "content": text, **({"tool_calls": wrapped} if made else {})}], ids
        if self.name == "openai-responses":
            items = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]
            items += [{"type": "function_call", "call_id": i, "name": "read", "arguments": compact(a)} for i, a in made]
            if self.thinks:
                number = next(self.numbers)
                items = [
                    {"type": "reasoning", "id": f"rs_{number}", "summary": []},
                    *({**item, "id": f"it_{number}"} for item in items),
                ]
            return items, ids
        kind, key, signed = (
            ("tool_use", "input", "signature")
            if self.name == "anthropic"
            else ("toolCall", "arguments", "thinkingSignature")
        )
        content = [{"type": "text", "text": text}, *({"type": kind, "id": i, "name": "read", key: a} for i, a in made)]
        if self.thinks:
            content.insert(
                0, {"type": "thinking", "thinking": self.text(20), signed: signature(request, request["messages"])}
            )
        return [{"role": "assistant", "content": content}], ids

    def results(self, ids, texts):
        pairs = list(zip(ids, texts, strict=True))
        if self.name == "anthropic":
            return (
                [
                    {
                        "role": "user",
                        "content": [{"type": "tool_result", "tool_use_id": i, "content": t} for i, t in pairs],
                    }
                ]
                if pairs
                else []
            )
        if self.name == "pi":
            return [
                {"role": "toolResult", "toolCallId": i, "toolName": "read", "content": [{"type": "text", "text": t}]}
                for i, t in pairs
            ]
        if self.name == "openai-chat":
            return [{"role": "tool", "tool_call_id": i, "content": t} for i, t in pairs]
        return [{"type": "function_call_output", "call_id": i, "output": t} for i, t in pairs]

    def step(self, request, sizes, argument_words=0):
        """Adds a reply with one call for each of `sizes`, and results of that many words. Gives the results' texts."""
        calls = [{"path": f"src/file_{self.chance.randrange(40)}.py", "body": self.text(argument_words)} for _ in sizes]
        reply, ids = self.reply(request, calls)
        texts = [self.text(size) for size in sizes]
        listed(request).extend([*reply, *self.results(ids, texts)])
        return texts

    def loop(self, steps, words=200):
        """One task, then a tool loop."""
        request = start(self.name)
        listed(request).append(self.user())
        for _ in range(steps):
            self.step(request, [words])
        return request

    def random_sizes(self):
        return [self.chance.choice([0, 5, 40, 40, 300, 300, 3000]) for _ in range(self.chance.choice([1, 1, 1, 2, 4]))]


def holds(request, text):
    return json.dumps(text)[1:-1] in json.dumps(request)
