"""What a coding agent's requests keep through `context/prepare`: `python -m tests.benchmarks.said [BUDGET ...]`.

Each long log is played call by call, with thinking on. A budget of 0 stands for the default.
"""

import json
import sys
from statistics import mean

from tests.benchmarks.daemon import daemon
from tests.benchmarks.fitting import cuts_of, measures, transcripts

FIRST, LEAST_CHARACTERS, KEPT = 300, 100, 0.9
FRAME = {"model": "claude-sonnet-4-5", "thinking": {"type": "enabled", "budget_tokens": 2000}, "max_tokens": 8000}


def with_thinking(messages):
    thought = {"type": "thinking", "thinking": "Let me see what to do next. " * 6, "signature": "c2lnbmVk"}
    return [
        each | {"content": [thought, *each["content"]]} if each["role"] == "assistant" else each for each in messages
    ]


def played(server, messages, budget, cuts):
    """The request at each of `cuts`."""
    frame = FRAME | {"cache_control": {"type": "ephemeral"}}
    options = {"budget": budget or None, "counter": "o200k", "conversationId": str(budget), "at": 0}
    for cut in (n for n, message in enumerate(messages[: max(cuts) + 1]) if message["role"] == "assistant"):
        result = server.call("context/prepare", request=frame | {"messages": messages[:cut]}, **options)
        if cut in cuts:
            yield result["request"]["messages"]


def what_is_kept(usefulness, history, sent):
    """Whether each longer message is there in its own role, and the share that is tool output outside results."""
    runs, blocks = usefulness.runs, usefulness.blocks

    def texts(messages, role):
        return [block["text"] for each in messages if each["role"] == role for block in blocks(each, "text")]

    kept, said = {}, set()
    for role in ("user", "assistant"):
        there = set().union(*map(runs, texts(sent, role)))
        own = [
            each for each in texts(history, role) if not (usefulness.HOST_TEXT.match(each) or each.startswith("<bash-"))
        ]
        longer = [runs(each) for each in own if len(each) >= LEAST_CHARACTERS and runs(each)]
        kept[role] = [len(each & there) >= KEPT * len(each) for each in longer]
        said |= set().union(*map(runs, texts(history, role)))

    def runs_of(messages, *kinds):
        return set().union(*(runs(usefulness.text_of(block)) for each in messages for block in blocks(each, *kinds)))

    output = runs_of(history, "tool_result") - said - runs_of(history, "tool_use")
    return kept | {"strayed": [len(runs_of(sent, "text") & output) / len(runs_of(sent))]}


def scores(server, budget, length=None):
    usefulness, found = measures(), {}
    for messages in transcripts(usefulness).values():
        cuts, first = cuts_of(messages[:length], 40), cuts_of(messages[:FIRST], 10**4)[-1]
        cuts = sorted({*cuts, first})
        for cut, sent in zip(cuts, played(server, with_thinking(messages), budget, cuts), strict=True):
            sent = [each | {"content": usefulness.blocks(each, "text", "tool_use", "tool_result")} for each in sent]
            figures = {
                name: [value] for name, value in usefulness.Needs(messages[:cut], messages[cut:]).score(sent).items()
            }
            figures |= what_is_kept(usefulness, messages[:cut], sent) if cut == first else {}
            for name, values in figures.items():
                found.setdefault(name, []).extend(each for each in values if each is not None)
    return {name: round(100 * mean(values), 1) for name, values in found.items()}


if __name__ == "__main__":
    with daemon() as started:
        for each in map(int, sys.argv[1:] or [20_000, 30_000, 60_000, 0]):
            print(each or "default", json.dumps(scores(started, each)), flush=True)
