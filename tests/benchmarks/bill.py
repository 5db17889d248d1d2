"""The input bill through `context/prepare`, as a share of the bill without it: `python -m tests.benchmarks.bill`.

Each argument is a low-water mark to try beside the default. The exit status is 1 if the default misses the target.
"""

import math
import os
import sys
import tempfile

from tests.benchmarks.fitting import measures, transcripts
from tests.corpus import corpus_files
from tests.stand_ins.cache_bill import READ, WRITE, CacheBill
from tests.stand_ins.sizes import size
from tests.support import SERVE, Server

BUDGET, TARGET = 60_000, 0.8


def requests_of(messages, hidden_tokens):
    """Those of an agent that never compacts. The `ratio` counter takes four letters for a token."""
    frame = {"model": "claude-sonnet-4-5", "system": "word" * hidden_tokens}
    cuts = (index for index, message in enumerate(messages) if index and message["role"] == "assistant")
    return [{**frame, "messages": messages[:cut]} for cut in cuts]


def prepared(server, requests, settings):
    options = {"budget": BUDGET, "format": "anthropic", "counter": "ratio", "conversationId": repr(settings)}
    return (server.call("context/prepare", request=each, **options, **settings)["request"] for each in requests)


def bill_of(requests, limit=math.inf):
    """By the tests' own cache, which never expires, and shares no code with `context/replay`."""
    bill = CacheBill()
    for request in requests:
        assert sum(bill.charge(request)) <= limit
    return bill.total


def against_the_log(replay):
    """With the provider's own counts, the agent's own compactions, and the cache misses that it really had."""

    def bill(side):
        calls = ((call[f"{side}Tokens"], call[f"{side}CachedTokens"]) for call in replay["timeline"])
        return sum(READ * read + WRITE * (tokens - read) for tokens, read in calls)

    return bill("fitted") / bill("original") if replay["original"]["peakTokens"] > BUDGET else None


def main(server, marks):
    histories, is_met = transcripts(measures()), True
    paths = {path.stem: path for path in corpus_files("pi/*.jsonl", "**/claude-code/*.jsonl")}
    print("| Transcript | Low water | Calls | Hidden tokens | Compactions | Against everything | Against the log |")
    print("|---|---|---|---|---|---|---|")
    for name, messages in histories.items():
        path = str(paths[name])
        requests = requests_of(messages, server.call("context/replay", path=path, budget=BUDGET)["hiddenTokens"])
        everything = bill_of(requests) if size(requests[-1]) > BUDGET else None
        for mark in (None, *marks):
            settings = {"lowWaterPercent": mark} if mark else {}
            replay = server.call("context/replay", path=path, budget=BUDGET, **settings)
            shares = (
                everything and bill_of(prepared(server, requests, settings), BUDGET) / everything,
                against_the_log(replay),
            )
            is_met &= bool(mark) or all(share <= TARGET for share in shares if share is not None)
            facts = (name, mark or "default", len(replay["timeline"]), replay["hiddenTokens"], replay["compactions"])
            cells = [*map(str, facts), *("fits" if share is None else f"{share:.2f}" for share in shares)]
            print(f"| {' | '.join(cells)} |", flush=True)
    return 0 if is_met else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "ULLAGE_HOME": f"{home}/u"}
        started = Server(command=[*SERVE, "--memory"], env=environment)
        try:
            sys.exit(main(started, list(map(int, sys.argv[1:]))))
        finally:
            started.close()
