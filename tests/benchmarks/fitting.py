"""What a fit keeps, and how often it cools the cache: `python -m tests.benchmarks.fitting`."""

import json
import re
import tempfile

from tests.corpus import corpus_files
from tests.support import SERVE, Server

CUTS, STEPS_AHEAD = 12, 10
# Its own idea of a name, so that the digest is not marked against its own patterns.
PATH = r"(?:[\w.@~-]*/)+[\w.-]*\w|\b[\w-]+\.(?:tsx?|js|json|md|py|rs|toml|sh)\b"
IDENTIFIER = r"\b(?:[a-z]+[A-Z]\w*|[A-Z][a-z0-9]+[A-Z]\w*|[A-Za-z]\w*_\w+)\b"
NAME = re.compile(f"{PATH}|{IDENTIFIER}")


def strings(value):
    if isinstance(value, dict):
        return [
            text
            for key, item in value.items()
            if "ignature" not in key and key not in ("details", "id")
            for text in strings(item)
        ]
    if isinstance(value, list):
        return [text for item in value for text in strings(item)]
    return [value] if isinstance(value, str) else []


def content(messages):
    return "\n".join(strings([message.get("content") or message.get("output") for message in messages]))


def calls(message):
    return (
        [block for block in message["content"] if block["type"] in ("toolCall", "tool_use")]
        if message["role"] == "assistant"
        else []
    )


def pi_messages(path):
    records = map(json.loads, path.read_bytes().splitlines())
    messages = [record["message"] for record in records if record["type"] == "message"]
    return [
        {key: value for key, value in each.items() if key != "usage"}
        for each in messages
        if each.get("stopReason") not in ("aborted", "error")
    ]


def claude_messages(server, path):
    session = server.call("session/create", path=str(path))["sessionId"]
    return server.call("session/get", sessionId=session)["request"]["messages"]


def needed_after(messages, cut):
    """Names from before the cut that the next steps' calls use before anything shows them again."""
    before, shown, needed, steps = content(messages[:cut]), "", set(), 0
    for message in messages[cut:]:
        if (steps := steps + (message["role"] == "assistant")) > STEPS_AHEAD:
            break
        used = NAME.findall("\n".join(strings([call.get("arguments", call.get("input")) for call in calls(message)])))
        needed |= {name for name in used if len(name) >= 5 and name in before and name not in shown}
        shown += content([message])
    return needed


def retention(server, transcripts, budget, cuts=CUTS):
    kept = wanted = 0
    for messages in transcripts:
        replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        for cut in (replies[len(replies) * n // (cuts + 1)] for n in range(1, cuts + 1)):
            fitted = content(
                server.call("context/fit", request=messages[:cut], budget=budget, counter="o200k")["request"]
            )
            needed = needed_after(messages, cut)
            kept, wanted = kept + sum(name in fitted for name in needed), wanted + len(needed)
    return kept, wanted


def cache_breaks(server, messages, budget):
    session = server.call("session/create", format="pi", model="claude-sonnet-4-5")["sessionId"]
    sent, waiting, breaks, total = [], [], 0, 0
    for message in messages:
        if message["role"] == "assistant":
            server.call("session/append", sessionId=session, messages=waiting)
            fitted = server.call("context/fit", sessionId=session, budget=budget, ifChanged=True)
            request = fitted["request"]["messages"] if fitted["changed"] else sent + waiting
            breaks, total = breaks + (request[: len(sent)] != sent), total + 1
            sent, waiting = request, []
        waiting.append(message)
    return breaks, total


def main():
    pi = [pi_messages(path) for path in corpus_files("pi/*.jsonl")]
    largest = max(corpus_files("claude-code/*.jsonl"), key=lambda path: path.stat().st_size)
    with tempfile.TemporaryDirectory() as home:
        server = Server(command=[*SERVE, "--memory"], env={"HOME": home, "ULLAGE_HOME": home})
        rows = [
            ("pi, 12 cuts each", pi, CUTS),
            ("pi, 40 cuts each", pi, 40),
            ("Claude Code, 12 cuts", [claude_messages(server, largest)], CUTS),
        ]
        print("| Names kept | At 20k | At 8k |\n|---|---|---|")
        for name, transcripts, cuts in rows:
            scores = [retention(server, transcripts, budget, cuts) for budget in (20_000, 8000)]
            print(
                f"| {name} | {' | '.join(f'{kept / wanted:.1%} of {wanted}' for kept, wanted in scores)} |", flush=True
            )
        breaks, total = map(sum, zip(*(cache_breaks(server, messages, 60_000) for messages in pi), strict=True))
        print(f"\nAt 60k, earlier bytes changed on {breaks} of {total} calls ({breaks / total:.1%}).")
        server.close()


if __name__ == "__main__":
    main()
