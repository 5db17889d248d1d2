"""A made-up agent that writes conversations in any format."""

import itertools
import json
import random
from typing import get_args

from tests.stand_ins.bodies import compact, listed
from tests.stand_ins.signatures import GEMINI_PLACEHOLDERS, gemini_signature, signature
from ullage_protocol.settings import FormatName

# Every registered format, so that one which this agent cannot write fails the tests.
FORMATS = sorted(get_args(FormatName))
MODELS = {
    "anthropic": "claude-opus-4-5",
    "pi": "claude-opus-4-5",
    "openai-chat": "gpt-4o",
    "openai-responses": "gpt-5",
    "ollama": "qwen3:8b",
    "gemini": "gemini-3-flash-preview",
    "bedrock-converse": "us.anthropic.claude-opus-4-5-20251101-v1:0",
}
# A model that thinks is by default one that checks a signature against all that came before it.
THINKERS = {name: model.replace("4-5-20251101-v1:0", "5-6").replace("4-5", "5-6") for name, model in MODELS.items()}
# Its template takes only alternating roles.
MISTRAL = "mistral-large-latest"
WORDS = "the parser reads each line\n naïve 日本語 🙂 src/app/main.py load_config readFile 4096 { } error".split(" ")


def start(name, system="You are careful. " * 5, model=None):
    """A request with a system prompt and one tool. Gemini's and Bedrock's do not name the model."""
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tool = {"name": "read", "description": "Read a file."}
    if name == "gemini":
        tools = [{"functionDeclarations": [{**tool, "parametersJsonSchema": schema}]}]
        return {"systemInstruction": {"parts": [{"text": system}]}, "tools": tools, "contents": []}
    if name == "bedrock-converse":
        tools = [{"toolSpec": {**tool, "inputSchema": {"json": schema}}}]
        return {"system": [{"text": system}], "toolConfig": {"tools": tools}, "messages": []}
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
    fields["ollama"] = fields["openai-chat"]
    return {"model": model or MODELS[name], **fields[name]}


class Agent:
    """Every text starts and ends with a tag of its own, so that a test can tell what became of it."""

    def __init__(self, name, seed=0, thinks=False, model=None, sends_ids=True):
        """Only Gemini's and Ollama's calls can do without ids."""
        self.name, self.thinks, self.sends_ids = name, thinks, sends_ids
        self.model = model or (THINKERS if thinks else MODELS)[name]
        self.chance, self.numbers = random.Random(seed), itertools.count()

    def text(self, words):
        number = next(self.numbers)
        return f"«{number} {' '.join(self.chance.choices(WORDS, k=words))} {number}»"

    def user(self, words=12):
        text = self.text(words)
        if self.name == "gemini":
            return {"role": "user", "parts": [{"text": text}]}
        if self.name == "bedrock-converse":
            return {"role": "user", "content": [{"text": text}]}
        return {"role": "user", "content": [{"type": "text", "text": text}] if self.name == "pi" else text}

    def reply(self, request, calls=(), text=None):
        """The messages of one reply to `request`. `calls` holds each call's arguments. Also gives the calls' ids."""
        text = text or self.text(8)
        # Mistral's ids have exactly nine characters.
        ids = [f"c{next(self.numbers):0{8 if self.model == MISTRAL else 1}}" for _ in calls]
        write = {
            "openai-chat": self._chat_reply,
            "openai-responses": self._responses_reply,
            "ollama": self._ollama_reply,
            "gemini": self._gemini_reply,
            "bedrock-converse": self._bedrock_reply,
        }.get(self.name, self._block_reply)
        return write(request, text, list(zip(ids, calls, strict=True))), ids

    def _chat_reply(self, request, text, made):
        calls = [{"id": i, "type": "function", "function": {"name": "read", "arguments": compact(a)}} for i, a in made]
        return [{"role": "assistant", "content": text, **({"tool_calls": calls} if made else {})}]

    def _ollama_reply(self, request, text, made):
        calls = [{**self._id("id", i), "function": {"name": "read", "arguments": a}} for i, a in made]
        more = ({"tool_calls": calls} if made else {}) | ({"thinking": self.text(20)} if self.thinks else {})
        return [{"role": "assistant", "content": text, **more}]

    def _id(self, key, call_id):
        return {key: call_id} if self.sends_ids else {}

    def _responses_reply(self, request, text, made):
        items = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]
        items += [{"type": "function_call", "call_id": i, "name": "read", "arguments": compact(a)} for i, a in made]
        if not self.thinks:
            return items
        number = next(self.numbers)
        return [
            {"type": "reasoning", "id": f"rs_{number}", "summary": []},
            *({**item, "id": f"it_{number}_{item.get('call_id', 'text')}"} for item in items),
        ]

    def _gemini_reply(self, request, text, made):
        parts = [{"text": text}, *({"functionCall": {**self._gemini_name(i), "args": a}} for i, a in made)]
        signed = parts[1 if made else 0]
        if self.thinks:
            signed["thoughtSignature"] = gemini_signature(signed)
            parts.insert(0, {"text": self.text(20), "thought": True})
        elif made and "gemini-3" in self.model:
            # Gemini 3 refuses a call that has neither a signature nor a placeholder.
            signed["thoughtSignature"] = GEMINI_PLACEHOLDERS[0]
        return [{"role": "model", "parts": parts}]

    def _gemini_name(self, call_id):
        return {**self._id("id", call_id), "name": "read"}

    def _bedrock_reply(self, request, text, made):
        content = [{"text": text}, *({"toolUse": {"toolUseId": i, "name": "read", "input": a}} for i, a in made)]
        if self.thinks:
            thought = self.text(20)
            reasoning = {"text": thought, "signature": signature(request, request["messages"], thought)}
            content.insert(0, {"reasoningContent": {"reasoningText": reasoning}})
        return [{"role": "assistant", "content": content}]

    def _block_reply(self, request, text, made):
        kind, key, signed = (
            ("tool_use", "input", "signature")
            if self.name == "anthropic"
            else ("toolCall", "arguments", "thinkingSignature")
        )
        content = [{"type": "text", "text": text}, *({"type": kind, "id": i, "name": "read", key: a} for i, a in made)]
        if self.thinks:
            thought = self.text(20)
            given = signature(request, request["messages"], thought)
            content.insert(0, {"type": "thinking", "thinking": thought, signed: given})
        return [{"role": "assistant", "content": content}]

    def results(self, ids, texts):
        pairs = list(zip(ids, texts, strict=True))
        if not pairs:
            return []
        if self.name == "anthropic":
            content = [{"type": "tool_result", "tool_use_id": i, "content": t} for i, t in pairs]
            return [{"role": "user", "content": content}]
        if self.name == "bedrock-converse":
            content = [{"toolResult": {"toolUseId": i, "content": [{"text": t}]}} for i, t in pairs]
            return [{"role": "user", "content": content}]
        if self.name == "gemini":
            parts = [{"functionResponse": {**self._gemini_name(i), "response": {"output": t}}} for i, t in pairs]
            return [{"role": "user", "parts": parts}]
        if self.name == "pi":
            return [
                {"role": "toolResult", "toolCallId": i, "toolName": "read", "content": [{"type": "text", "text": t}]}
                for i, t in pairs
            ]
        if self.name == "ollama":
            return [
                {"role": "tool", "tool_name": "read", **self._id("tool_call_id", i), "content": t} for i, t in pairs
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
        request = start(self.name, model=self.model)
        listed(request).append(self.user())
        for _ in range(steps):
            self.step(request, [words])
        return request

    def random_sizes(self):
        return [self.chance.choice([0, 5, 40, 40, 300, 300, 3000]) for _ in range(self.chance.choice([1, 1, 1, 2, 4]))]


def holds(request, text):
    return json.dumps(text)[1:-1] in json.dumps(request)
