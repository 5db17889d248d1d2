"""context/prepare, for an agent that does everything to its history that an agent can."""

import copy
import json
import os
import random
import re
from dataclasses import dataclass, field

import pytest

from tests.engine.guards.test_guards import api_key
from tests.runtime.test_prepare import APIS, renamed
from tests.stand_ins.agent import Agent, holds, start
from tests.stand_ins.conversations import takes_a_mark
from tests.stand_ins.media import add_to_result, image, mark, png
from tests.stand_ins.provider_rules import CHECKS, listed, size
from tests.stand_ins.signatures import gemini_signature

SEEDS = range(*map(int, os.environ.get("ULLAGE_RESTLESS_SEEDS", "5").split("-")))
BUDGET, CALLS = 20_000, 100
RESULT = re.compile(r'«\d{7} [^»"]{1000,}»')  # nothing else is as long


def tags_in(value):
    """Each text of the agent's starts and ends with its own number."""
    return set(re.findall(r"(?<=«)\d{7}|\d{7}(?=»)", json.dumps(value, ensure_ascii=False)))


def texts_of(request):
    return [tags for tags in map(tags_in, listed(request)) if tags]


@dataclass
class Branch:
    messages: list
    calls: dict = field(default_factory=dict)  # what was sent, by the length of the history at that call

    def back_to(self, length):
        return Branch(self.messages[:length], {n: sent for n, sent in self.calls.items() if n <= length})


class RestlessAgent:
    def __init__(self, name, seed, start_server):
        self.chance, self.start_server = random.Random(seed), start_server
        self.agent = Agent(name, seed, thinks=self.chance.random() < 0.6)
        self.agent.numbers = iter(range(1_000_000, 10_000_000))
        self.servers = [start_server() for _ in range(self.chance.choice([1, 1, 2]))]
        options = {"recall": True, "guardAppends": "redact", "summarizer": "local"}
        self.params = {key: value for key, value in options.items() if self.chance.random() < 0.5}
        self.params |= {"budget": BUDGET, "model": self.agent.model, "format": name, "guards": ["secrets"]}
        self.system, self.branches, self.log = "Be careful.", [Branch([self.agent.user()])], []
        self.sent, self.blanked = [], set()

    def prepare(self, branch):
        name, self.server = self.agent.name, self.chance.choice(self.servers)
        request = start(name, self.system)
        listed(request).extend(copy.deepcopy(branch.messages))
        if name != "gemini" and takes_a_mark(listed(request)[-1]) and self.chance.random() < 0.5:
            mark(name, listed(request)[-1])
        result = self.server.call("context/prepare", request=request, **self.params)
        sent, self.session = result["request"], {"sessionId": result["sessionId"]}
        edits = {edit["kind"] for edit in result["edits"]}
        self.log.append((len(branch.messages), result["sessionId"][:9], *edits))
        CHECKS[name](sent, model=self.agent.model)
        may_be_summarised = self.blanked if "summarizer" in self.params else set()
        assert tags_in(sent) <= tags_in(request) | may_be_summarised, "text from another history"
        assert tags_in(listed(request)[-1]) <= tags_in(sent), "the last message is lost"
        assert holds(sent, self.system)
        assert "guardAppends" not in self.params or not holds(sent, api_key())
        assert result["tokensAfter"] <= BUDGET and size(sent) < 1.1 * BUDGET
        texts, since = texts_of(sent), max(branch.calls, default=0)
        if since and edits <= {"note", "stripThinking"}:
            # It goes on from this branch's last call, or from a later one whose last message it has replaced.
            cached = [branch.calls[since], *(each[:-1] for length, each in self.sent if length >= since)]
            assert any(texts[: len(each)] == each for each in cached), "the cached prefix is lost"
        branch.calls[len(branch.messages)] = texts
        self.sent.append((len(branch.messages), texts))
        return sent

    def answer(self, branch, sent):
        agent, chance, kind = self.agent, self.chance, self.chance.random()
        if kind < 0.15:
            added = [*agent.reply(sent)[0], agent.user()]
        elif kind < 0.3 and "recall" in self.params:
            asked = chance.choice(
                [
                    {"query": str(chance.randrange(1_000_000, next(agent.numbers)))},
                    {"query": "parser"},
                    {"handle": f"m{chance.randrange(len(branch.messages) + 9)}"},
                ]
            )
            reply, ids = agent.reply(sent, [asked])
            added = renamed([*reply, *agent.results(ids, ["Unknown tool"])], "read", "ullage_recall")
            if agent.name == "gemini" and agent.thinks:  # the signature names the call
                call = added[0]["parts"][-1]
                call["thoughtSignature"] = gemini_signature(call)
        else:
            sizes = [chance.choice([5, 300, 2000, 4000]) for _ in range(chance.choice([1, 1, 2]))]
            reply, ids = agent.reply(sent, [{"path": f"src/{agent.text(0)}.py"} for _ in sizes])
            secret = f" {api_key()} " if chance.random() < 0.1 else ""
            added = [*reply, *agent.results(ids, [secret + agent.text(words) for words in sizes])]
            if agent.name != "openai-chat" and chance.random() < 0.1:
                add_to_result(agent.name, added[-1], image(agent.name, png(padding=chance.randrange(20_000, 60_000))))
        if chance.random() < 0.7:
            usage = {"input_tokens": size(sent), "output_tokens": size({"messages": added[:1]})}
            self.server.call("context/observe", usage=usage, **self.session)
        branch.messages += added

    def reworded(self, message):
        text = json.dumps(message, ensure_ascii=False)
        for tag in tags_in(message):
            text = text.replace(tag, str(next(self.agent.numbers)))
        return json.loads(text)

    def act(self):
        chance, branch = self.chance, self.chance.choice(self.branches[-3:])
        action = chance.choice(
            ["step"] * 12
            + [
                "retry",
                "reword",
                "reword",
                "rival",
                "rewind",
                "branch",
                "edit",
                "system",
                "blank",
                "section",
                "reminder",
                "overflow",
                "kill",
            ]
        )
        if action == "kill" and chance.random() < 0.6:
            action = "step"
        self.log.append(f"{action}@{self.branches.index(branch)}")
        if action in ("rewind", "branch", "edit") and len(branch.calls) > 1:
            length = chance.choice(sorted(branch.calls)[chance.choice([0, -8, -3, -3]) : -1])
            old, branch = branch, branch.back_to(length - (action != "rewind"))
            if action != "rewind":
                branch.messages.append(self.reworded(old.messages[length - 1]))
                branch.calls = old.back_to(length).calls if branch.messages == old.messages[:length] else branch.calls
            if action == "edit" and not self.agent.thinks:  # an edit would void the later signatures
                branch.messages += old.messages[length:]
            self.branches.append(branch)
        elif action == "blank" and not self.agent.thinks:  # it clears its own old results, and goes on
            self.blanked |= tags_in(RESULT.findall(json.dumps(branch.messages[:-6], ensure_ascii=False)))
            branch.messages[:-6] = json.loads(
                RESULT.sub("cleared", json.dumps(branch.messages[:-6], ensure_ascii=False))
            )
            branch.calls = {}
        elif action == "system" and not self.agent.thinks:
            self.system = f"It is minute {len(self.log)}."
        sent = self.prepare(branch)
        if action == "kill":
            self.server.kill()
            self.servers[self.servers.index(self.server)] = self.start_server()
            sent = self.prepare(branch)
        elif action == "retry":
            assert texts_of(self.prepare(branch)) == texts_of(sent)
        elif action == "reword":
            del branch.calls[len(branch.messages)]
            branch.messages[-1] = self.reworded(branch.messages[-1])
            sent = self.prepare(branch)
        elif action == "rival":  # another caller sends a different last message before this one is answered
            self.branches.append(rival := branch.back_to(len(branch.messages) - 1))
            rival.messages.append(self.reworded(branch.messages[-1]))
            self.prepare(rival)
            rival.calls, branch.calls = {}, {}
        elif action == "overflow" and size(sent) > 0.8 * BUDGET:
            refusal = {"status": 400, "body": "Input is too long."}
            assert self.server.call("context/observe", response=refusal, **self.session)["overflow"]
            sent = self.prepare(branch)
        elif action == "reminder":
            rule = {"trigger": "everyNTurns", "value": 5, "content": "Run the tests."}
            self.server.call("inject/add", rule=rule, **self.session)
        elif action == "section":
            self.server.call("section/set", label="Rules", content=f"Rule {len(self.log)}.", **self.session)
        self.answer(branch, sent)


@pytest.mark.parametrize("seed", [SEEDS[0], *(pytest.param(each, marks=pytest.mark.slow) for each in SEEDS[1:])])
def test_every_request_is_valid_and_made_only_of_its_own_history(start_server, provider, configure, seed):
    provider.default = lambda request: {"text": " ".join(f"«{tag}" for tag in sorted(tags_in(request))[-9:]) or "None."}
    restless = RestlessAgent(APIS[seed % len(APIS)], seed, start_server)
    try:
        for _ in range(CALLS):
            restless.act()
    finally:
        print(restless.params, restless.agent.thinks, len(restless.servers), len(restless.log), restless.log[-24:])
