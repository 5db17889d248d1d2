"""How well a fitted request serves the steps that came next: `python -m tests.benchmarks.fitting`.

The measures are in `usefulness.py`, beside the folder in ULLAGE_CORPUS. It knows nothing about ullage.
"""

import importlib.util
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import mean

import toktok

from tests.corpus import corpus_files
from tests.support import SERVE, Server

MEASURES = ("asks", "replies", "plan", "edits", "reuse", "changed", "salad")
CUTS = 40  # in each transcript
SETTINGS = {"format": "anthropic", "counter": "o200k"}
LONG = 300  # messages


def measures():
    path = Path(os.environ["ULLAGE_CORPUS"]).resolve().parent / "usefulness.py"
    module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location("usefulness", path))
    exec(compile(path.read_text("utf-8"), spec.origin, "exec"), module.__dict__)  # leaves no cache beside it
    return module


def transcripts(usefulness):
    """The long ones, as Anthropic messages."""
    found = {}
    for path in corpus_files("pi/*.jsonl", "claude-code/*.jsonl", "extended/claude-code/*.jsonl"):
        records = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        found[path.stem] = (usefulness.from_pi if path.parent.name == "pi" else usefulness.from_claude_code)(records)
    return {name: messages for name, messages in found.items() if len(messages) >= LONG}


def cuts_of(messages, count):
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    return sorted({replies[len(replies) * n // (count + 1)] for n in range(1, count + 1)})


def stateless(server, messages, cuts, budget):
    for cut in cuts:
        server.begin("context/fit", request=messages[:cut], budget=budget, **SETTINGS)
        yield server.receive().get("result", {}).get("request", [])  # a failure scores nothing


def in_a_session(server, messages, cuts, budget, breaks=None):
    """Fits before every reply, as an agent would. Adds to `breaks` whether each fit changed what had been sent."""
    session, sent, start = server.call("session/create", **SETTINGS)["sessionId"], [], 0
    for cut in (index for index, message in enumerate(messages) if message["role"] == "assistant"):
        server.call("session/append", sessionId=session, messages=messages[start:cut])
        server.begin("context/fit", sessionId=session, budget=budget, ifChanged=True)
        fitted = server.receive().get("result", {})
        request = fitted["request"]["messages"] if fitted.get("changed") else sent + messages[start:cut]
        if breaks is not None:
            breaks.append(request[: len(sent)] != sent)
        sent, start = request, cut
        if cut in cuts:
            yield sent if fitted else []
    server.call("session/delete", sessionId=session)


def tokens(message, cache={}):  # noqa: B006
    text = "\n".join(
        json.dumps(b["input"]) if "input" in b else b.get("text") or b["content"] for b in message["content"]
    )
    if text not in cache:
        cache[text] = int(toktok.batch_count([text.encode(errors="replace").decode()], "o200k_base", 1)[0])
    return cache[text] + 4 + 15 * len([block for block in message["content"] if "input" in block])


def tail(messages, room):
    cut = len(messages)
    while cut > 1 and (room := room - tokens(messages[cut - 1])) >= 0:
        cut -= 1
    return cut


def plain_window(server, messages, cuts, budget):
    """The first message, and as many of the last as fit."""
    for cut in cuts:
        yield [messages[0], *messages[tail(messages[:cut], budget - tokens(messages[0])) : cut]]


def cleared_tail(server, messages, cuts, budget):
    """As `plain_window`, but only the newest half of the room keeps its results."""
    cleared = [
        {**each, "content": [{**b, "content": "[cleared]"} if "content" in b else b for b in each["content"]]}
        for each in messages
    ]
    for cut in cuts:
        whole = tail(messages[:cut], (budget - tokens(messages[0])) / 2)
        yield from plain_window(server, [messages[0], *cleared[1:whole], *messages[whole:cut]], [cut], budget)


WAYS = {
    "Stateless": stateless,
    "In a session": in_a_session,
    "Plain window": plain_window,
    "Cleared tail": cleared_tail,
}


class Trial:
    def __init__(self, server, cuts=CUTS):
        self.server, usefulness = server, measures()
        self.transcripts = transcripts(usefulness)
        self.needs = {
            name: {cut: usefulness.Needs(messages[:cut], messages[cut:]) for cut in cuts_of(messages, cuts)}
            for name, messages in self.transcripts.items()
        }

    def score(self, way, budget, **more):
        scores = []
        for name, messages in self.transcripts.items():
            needs = self.needs[name]
            fitted = way(self.server, messages, list(needs), budget, **more)
            scores += [each.score(request) for each, request in zip(needs.values(), fitted, strict=True)]
        return {name: 100 * mean(each[name] for each in scores if each[name] is not None) for name in MEASURES}


def main(budgets):
    with tempfile.TemporaryDirectory() as home:
        server = Server(command=[*SERVE, "--memory"], env={"HOME": home, "ULLAGE_HOME": home})
        trial, breaks = Trial(server), []
        print(f"| Budget | Way | {' | '.join(MEASURES)} |\n|{'---|' * (len(MEASURES) + 2)}")
        for budget in budgets:
            for name, way in WAYS.items():
                breaks = [] if way is in_a_session else breaks
                score = trial.score(way, budget, **({"breaks": breaks} if way is in_a_session else {}))
                print(
                    f"| {budget // 1000}k | {name} | {' | '.join(f'{score[each]:.0f}' for each in MEASURES)} |",
                    flush=True,
                )
        print(f"\nAt {budget:,}, earlier text changed on {sum(breaks)} of {len(breaks)} calls ({mean(breaks):.1%}).")
        server.close()


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [8000, 20_000, 60_000])
