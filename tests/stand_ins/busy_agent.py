"""A made-up agent that also uses the rarer parts of each format."""

from tests.stand_ins.agent import MISTRAL, MODELS, Agent, start
from tests.stand_ins.bodies import blocks, listed
from tests.stand_ins.media import add_to_result, as_list, attach, image, mark
from tests.stand_ins.rules.common import checks_the_prefix

# Each habit, and the formats that can express it.
HABITS = {
    "notes": {"anthropic", "openai-chat", "openai-responses"},
    "server-tools": {"anthropic", "bedrock-converse", "gemini", "openai-responses"},
    "references": {"anthropic", "openai-responses"},
    "media": set(MODELS),
    "cache-marks": {"anthropic", "bedrock-converse", "openai-chat", "openai-responses"},
    "running-calls": {"anthropic", "openai-responses"},
    "unknown-kinds": set(MODELS) - {"ollama"},
}
# A kind of block that no provider has, standing for one that is added after ullage's release.
UNKNOWN = "hologram"


def habits_of(name, model):
    habits = [habit for habit, names in HABITS.items() if name in names]
    return [habit for habit in habits if model != MISTRAL or habit not in ("notes", "cache-marks")]


class BusyAgent(Agent):
    """Each habit shows in about a third of the steps. With no habits, this writes what `Agent` does."""

    def __init__(self, name, seed=0, thinks=False, model=None, habits=()):
        super().__init__(name, seed, thinks, model, sends_ids=seed % 3 != 2)
        self.habits = set(habits)
        # Pairs of a reply's text and the label of the unknown block in that reply.
        self.unknown = []
        self._running, self._server_results = [], []

    def does(self, habit):
        return habit in self.habits and self.chance.random() < 1 / 3

    def start(self):
        """A request that declares what the habits need."""
        request = start(self.name, model=self.model)
        if self.name == "anthropic":
            deferred = {"name": "grep", "description": "Search.", "input_schema": {"type": "object"}}
            tools = {
                "server-tools": {"type": "web_search_20250305", "name": "web_search"},
                "references": {**deferred, "defer_loading": True},
                "running-calls": {"type": "wait_20261101", "name": "wait"},
            }
            request["tools"] += [tool for habit, tool in tools.items() if habit in self.habits]
            if self.thinks:
                is_newer = checks_the_prefix(self.model)
                request["thinking"] = {"type": "adaptive"} if is_newer else {"type": "enabled", "budget_tokens": 1024}
        if self.name == "bedrock-converse" and self.thinks:
            request["additionalModelRequestFields"] = {"thinking": {"type": "adaptive"}}
        if "cache-marks" in self.habits and "system" in request:
            holder = {"content": request["system"]}
            mark(self.name, holder, ttl="1h")
            request["system"] = holder["content"]
        return request

    def user(self, words=12):
        message = super().user(words)
        if self.does("media"):
            attach(self.name, message, image(self.name))
        return message

    def reply(self, request, calls=(), text=None):
        text = text or self.text(8)
        reply, ids = super().reply(request, calls, text)
        if self._server_results:
            self._insert(reply, self._server_results)
            self._server_results = []
        if self.does("server-tools"):
            self._insert(reply, self._server_step(reply, may_pause=bool(calls)))
        if self.does("unknown-kinds"):
            label = f"{UNKNOWN}-{next(self.numbers)}-"
            self.unknown.append((text, label))
            self._insert(reply, [self._unknown_block(reply, label)])
        if self.name == "openai-responses" and calls and self.does("references"):
            reply[-1] = {"type": "item_reference", "id": reply[-1].get("id", f"fc_0_{ids[-1]}")}
        return reply, ids

    def _insert(self, reply, more):
        """Puts blocks or items after the reply's reasoning, and before its text."""
        holder = reply if self.name == "openai-responses" else as_list(self.name, reply[0])
        place = int(self.thinks and self.name != "openai-chat")
        holder[place:place] = more

    def _item_id(self, reply):
        number = next(self.numbers)
        return f"it_{reply[0]['id'][3:]}_{number}" if self.thinks else f"ws_{number}"

    def _unknown_block(self, reply, label):
        if self.name in ("gemini", "bedrock-converse"):
            return {UNKNOWN: {"label": label}}
        if self.name == "openai-responses":
            return {"type": UNKNOWN, "id": self._item_id(reply), "label": label}
        return {"type": UNKNOWN, "label": label}

    def _server_step(self, reply, may_pause):
        call_id, query, found = f"srvtoolu_{next(self.numbers)}", {"query": self.text(3)}, self.text(40)
        if self.name == "openai-responses":
            action = {"type": "search", **query}
            return [{"type": "web_search_call", "id": self._item_id(reply), "status": "completed", "action": action}]
        if self.name == "gemini":
            code = {"executableCode": {"language": "PYTHON", "code": query["query"]}}
            search = {"id": call_id, "toolType": "FILE_SEARCH"}
            if self.chance.random() < 0.5:
                return [code, {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": found}}]
            return [{"toolCall": {**search, "args": query}}, {"toolResponse": {**search, "response": {"text": found}}}]
        if self.name == "bedrock-converse":
            return [
                {"toolUse": {"toolUseId": call_id, "name": "search", "input": query, "type": "server_tool_use"}},
                {"toolResult": {"toolUseId": call_id, "content": [{"text": found}], "status": "success"}},
            ]
        call = {"type": "server_tool_use", "id": call_id, "name": "web_search", "input": query}
        page = {"type": "web_search_result", "url": "https://example.com", "title": found, "encrypted_content": "AAAA"}
        result = {"type": "web_search_tool_result", "tool_use_id": call_id, "content": [page]}
        # When a reply also calls the client's tools, the provider may run its own only in the next reply.
        if may_pause and self.chance.random() < 0.3:
            self._server_results = [result]
            return [call]
        return [call, result]

    def step(self, request, sizes, argument_words=0):
        messages = listed(request)
        first = len(messages)
        texts = super().step(request, sizes, argument_words)
        if not sizes:
            return texts
        if self.name != "openai-chat" and self.does("media"):
            add_to_result(self.name, messages[-1], image(self.name))
        elif self.name == "anthropic" and self.does("references"):
            # A reference cannot share its result with text.
            messages[-1]["content"][-1]["content"] = [{"type": "tool_reference", "tool_name": "grep"}]
            texts.pop()
        elif self.does("running-calls"):
            return self._leave_running(messages, first, texts)
        if self._running and self.chance.random() < 0.5:
            texts.append(self.text(40))
            (final,) = self.results([self._running.pop(0)], texts[-1:])
            if self.name == "anthropic":
                blocks(messages[-1]).append({**final["content"][0], "status": "completed"})
            else:
                messages.append(final)
        if self.does("notes"):
            messages.append({"role": "system" if self.name == "anthropic" else "developer", "content": self.text(6)})
        if self.name == "anthropic" and self.does("notes") and self.chance.random() < 0.3:
            messages.append({"role": "system", "content": [], "output_config": {"effort": "low"}})
        return texts

    def _leave_running(self, messages, first, texts):
        """The step's last call gets its final result in a later step, or never."""
        if self.name == "anthropic":
            result = messages[-1]["content"][-1]
            result["status"] = "running"
            self._running.append(result["tool_use_id"])
            return texts
        call_id = messages[-1]["call_id"]
        for item in messages[first:]:
            if item.get("type") == "function_call" and item["call_id"] == call_id:
                item["async"] = True
                self._running.append(call_id)
                del messages[-1]
                return texts[:-1]
        return texts
