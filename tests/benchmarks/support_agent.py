"""What a support agent's requests keep, call by call: `python -m tests.benchmarks.support_agent [CHAINS]`.

The runs are tau-bench's, from ULLAGE_CORPUS, chained by ten.
"""

import itertools
import json
import random
import re
import sys
from statistics import mean

from tests.benchmarks.daemon import daemon
from tests.corpus import corpus_files
from tests.stand_ins.cache_bill import CacheBill

CHAINED = 10
ID = re.compile(r"\b(?:[a-z_]+_\d{3,}|(?=[A-Z\d]{6}\b)[A-Z\d]*[A-Z][A-Z\d]*)\b")
ACTS = ("book_", "cancel_", "update_", "send_")


def chains():
    """In a fixed random order, since neighbours in the file are tries at one task."""
    (path,) = corpus_files("extended/support/*.jsonl")
    runs = [json.loads(line)["messages"] for line in path.read_text("utf-8").splitlines()]
    random.Random(0).shuffle(runs)
    for start in range(0, len(runs), CHAINED):
        messages, starts = [runs[0][0]], []
        for number, run in enumerate(runs[start : start + CHAINED]):
            starts.append(len(messages))
            messages += json.loads(json.dumps(run[1:]).replace('"call_', f'"call_{number}'))
            messages += [{"role": "assistant", "content": "Goodbye."}]
        yield messages, starts


def text_of(message):
    calls = (f"{call['function']['name']} {call['function']['arguments']}" for call in message.get("tool_calls") or ())
    return "\n".join([message.get("content") or "", *calls])


def settings_of(value, texts):
    """Each place of `value`, with the word before or after it. So a list of loose ids earns nothing."""
    found = set()
    for words in (re.findall(r"\w+", text) for text in texts if value in text):
        for n in (n for n, word in enumerate(words) if word == value):
            found |= {tuple(words[max(0, n - 1) : n + 1]), tuple(words[n : n + 2])} - {(value,)}
    return found


def has_its_ids(message, history, sent):
    """None if the call needs no id from earlier."""
    wanted = {each: settings_of(each, history) for each in ID.findall(text_of(message | {"content": ""}))}
    there = [bool(places & settings_of(each, sent)) for each, places in wanted.items() if places]
    return all(there) if there else None


def actions_in(messages):
    """Of each that succeeded: its tool and its subject."""
    for message, result in itertools.pairwise(messages):
        for call in (each["function"] for each in message.get("tool_calls") or ()):
            if call["name"].startswith(ACTS) and not result["content"].startswith("Error"):
                arguments = json.loads(call["arguments"])
                yield call["name"], arguments.get("reservation_id") or arguments["user_id"]


def shuffled(texts):
    words = re.findall(r"\w+", "\n".join(texts))
    return random.Random(0).sample(words, len(words))


def scores(server, budget, count=None, **settings):
    found, bills = {"ids": [], "actions": [], "ids, shuffled": [], "actions, shuffled": []}, (CacheBill(), CacheBill())
    for messages, starts in list(chains())[:count]:
        texts = list(map(text_of, messages))
        for cut in (n for n, message in enumerate(messages) if message["role"] == "assistant"):
            request = {"model": "gpt-4o", "messages": messages[:cut]}
            sent = server.call(
                "context/prepare", request=request, budget=budget, conversationId=str(budget), **settings
            )
            bills[0].charge(sent["request"]), bills[1].charge(request)
            if messages[cut].get("tool_calls"):
                own, done = list(map(text_of, sent["request"]["messages"])), max(n for n in starts if n <= cut)
                words = shuffled(own)
                mixed = [" ".join(words[n : n + 12]) for n in range(0, len(words), 12)]
                for name, there in (("", own), (", shuffled", mixed)):
                    lines = "\n".join(there).split("\n")
                    found[f"ids{name}"].append(has_its_ids(messages[cut], texts[:cut], there))
                    found[f"actions{name}"] += [
                        any(tool in line and subject in line for line in lines)
                        for tool, subject in actions_in(messages[:done])
                    ]
    shares = {name: mean(each for each in values if each is not None) for name, values in found.items()}
    return {name: round(100 * share) for name, share in (shares | {"bill": bills[0].total / bills[1].total}).items()}


if __name__ == "__main__":
    with daemon() as started:
        for each in (4000, 8000):
            print(each, scores(started, each, *map(int, sys.argv[1:])), flush=True)
