"""The input bill through `context/prepare`, against the agent's own compaction: `python -m tests.benchmarks.bill`.

docs/figures.md gives the method. The billing here shares no code with `context/replay`, which gives the last table.
The exit status is 1 if the default costs more, or compacts more often, than the limits below.
"""

import json
import math
import os
import sys
import tempfile
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate, pairwise
from statistics import mean

from tests.benchmarks.fitting import LONG, measures
from tests.corpus import corpus_files
from tests.stand_ins.sizes import size
from tests.support import SERVE, Server, user

MOST_OVERALL, MOST_FOR_ONE, FEWEST_CALLS_FOR_A_COMPACTION = 0.60, 1.03, 35
MODELS = {0.1: "claude-sonnet-4-5", 0.05: "claude-sonnet-5-5"}  # by the price of a cache read
WRITE, OUTPUT = {300: 1.25, 3600: 2}, 5
THRESHOLDS = {"pi": 184_000, "claude-code": 167_000}
# The real compactions in these logs left 15k to 37k above the system prompt and tools.
SUMMARY, KEPT = 4000, 20_000
USEFULNESS = measures()


class Log:
    """One history, without thinking, images and the agent's own summaries."""

    def __init__(self, path):
        records = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        records = [record for record in records if not record.get("isCompactSummary")]
        self.path, self.threshold, self.hidden = path, THRESHOLDS[path.parent.name], 0
        self.messages = (USEFULNESS.from_pi if path.parent.name == "pi" else USEFULNESS.from_claude_code)(records)
        self.cuts = [n for n, message in enumerate(self.messages) if message["role"] == "assistant"]
        replies = [r for r in records if r.get("message", {}).get("role") == "assistant" and not r.get("isSidechain")]
        written = (each["message"].get("usage", {}).get("cache_creation") or {} for each in replies)
        self.lifetime = 3600 if any(each.get("ephemeral_1h_input_tokens") for each in written) else 300
        self.times, self.scale = list(self._times(iter(replies))), 1

    def measure(self, replay):
        """Scales the sizes, so that the history grows by as much as the provider counted."""
        prompts = [call["originalTokens"] for call in replay["timeline"]]
        growth = sum(max(0, after - before) for before, after in pairwise(prompts))
        self.scale = growth / sum(map(self.tokens, self.messages[self.cuts[0] : self.cuts[-1]]))
        self.hidden, self.sums = replay["hiddenTokens"], [0, *accumulate(map(self.tokens, self.messages))]
        self.needs = list(self._needs())

    def tokens(self, message):
        return self.scale * size({"messages": [message]})

    def filler(self, word, tokens):
        return word * round(4 * tokens / self.scale / len(word))

    def _times(self, replies):
        def name(block):
            return block.get("id") or block.get("text")

        for cut in self.cuts:
            first = name(self.messages[cut]["content"][0])
            reply = next(each for each in replies if first in map(name, USEFULNESS.blocks(each["message"])))
            yield datetime.fromisoformat(reply["timestamp"]).timestamp()

    def _needs(self):
        """For each call: the files that its reply edits, each with its size and the earlier text that is quoted."""
        known, paths, sizes, start = set(), {}, {}, 0
        for cut in self.cuts:
            known |= USEFULNESS.runs_in(self.messages[start:cut])
            for block in (block for message in self.messages[start:cut] for block in message["content"]):
                if block["type"] == "tool_use":
                    paths[block["id"]] = USEFULNESS.path_of(block)
                path = paths.get(block.get("id") or block.get("tool_use_id"))
                sizes[path] = max(sizes.get(path, 0), self.tokens(user([block])))
            start = cut
            yield [
                (path, sizes.get(path, 0), quoted)
                for call in USEFULNESS.blocks(self.messages[cut], "tool_use")
                for path in [USEFULNESS.path_of(call)]
                for quote in USEFULNESS.quoted_by(call)
                if (quoted := USEFULNESS.runs(quote) & known)
            ]


@dataclass
class Bill:
    """In plain input tokens. The cache holds the latest request, and its system prompt and tools alone."""

    log: Log
    is_bare: bool = False  # a cache that never expires, and no file read again
    read: float = 0
    uncached: float = 0
    compactions: int = 0
    rereads: int = 0
    sent: list = field(default_factory=list)
    size: int = 0
    again: dict = field(default_factory=dict)  # the files that were read again since the last compaction

    def total(self, read_price):
        return read_price * self.read + self.uncached

    def _charge(self, prompt, cached):
        self.read += cached
        self.uncached += (prompt - cached) * WRITE[300 if self.is_bare else self.log.lifetime]

    def _is_warm(self, n):
        return n and (self.is_bare or self.log.times[n] - self.log.times[n - 1] <= self.log.lifetime)

    def summarise(self, n, prompt):
        cached = self.size if self._is_warm(n) else 0
        self.read += cached
        self.uncached += prompt - cached + OUTPUT * SUMMARY

    def call(self, n, messages):
        if not (n and messages[: len(self.sent)] == self.sent):
            self.sent, self.size, self.again = [], self.log.hidden, {}
            self.compactions += bool(n)
        cached = self.size if self._is_warm(n) else 0
        self.size += sum(map(self.log.tokens, messages[len(self.sent) :]))
        self.sent = messages
        self._charge(self.size, cached)
        needs = [] if self.is_bare or not self.compactions else self.log.needs[n]
        held = USEFULNESS.runs_in(messages) if needs else set()
        for path, file_tokens, quoted in needs:
            if path not in self.again and len(quoted & held) < 0.9 * len(quoted):
                self._charge(self.size + file_tokens, self.size)
                self.again[path], self.size, self.rereads = True, self.size + file_tokens, self.rereads + 1


def agent_alone(log, threshold, *, is_bare=False):
    """At its threshold, the agent asks for a summary, and goes on from that and its latest steps."""
    bill, head, start = Bill(log, is_bare), [], 0
    for n, cut in enumerate(log.cuts):
        prompt = bill.size + log.sums[cut] - log.sums[log.cuts[n - 1]] if n else 0
        if prompt > threshold:
            bill.summarise(n, prompt)
            tail = min(KEPT, (threshold - log.hidden) / 2) - SUMMARY
            start = next(each for each in log.cuts if log.sums[cut] - log.sums[each] <= max(0, tail))
            head = [user([{"type": "text", "text": log.filler(f"{n} ", SUMMARY)}])]
        bill.call(n, head + log.messages[start:cut])
    return bill


def under_ullage(server, log, read_price, **options):
    """Gives the bill, and the bare one."""
    mark = {"type": "ephemeral", "ttl": "1h" if log.lifetime == 3600 else "5m"}
    frame = {"model": MODELS[read_price], "system": log.filler("word", log.hidden), "cache_control": mark}
    options |= {"format": "anthropic", "counter": "ratio", "charsPerToken": 4 / log.scale}
    options |= {"conversationId": repr((read_price, options))}
    bills = Bill(log), Bill(log, is_bare=True)
    for n, cut in enumerate(log.cuts):
        request = {**frame, "messages": log.messages[:cut]}
        sent = server.call("context/prepare", request=request, at=log.times[n], ifChanged=True, **options)
        for bill in bills:
            bill.call(n, sent.get("request", request)["messages"])
    return bills


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def compare(name, bills, baselines, read_price=0.1):
    """Prints a row. Gives each log's share, the share of all together, and the calls for each compaction."""
    costs, whole = ([bill.total(read_price) for bill in side] for side in (bills, baselines))
    shares, overall = [cost / base for cost, base in zip(costs, whole, strict=True)], sum(costs) / sum(whole)
    compactions = sum(bill.compactions for bill in bills)
    spacing = sum(len(bill.log.cuts) for bill in bills) / compactions if compactions else math.inf
    figures = (f"{share:.2f}" for share in (*shares, overall, mean(shares)))
    row(name, *figures, f"{spacing:.0f}" if compactions else "", sum(bill.rereads for bill in bills))
    return shares, overall, spacing


def main(server):
    logs = [log for log in map(Log, corpus_files("pi/*.jsonl", "**/claude-code/*.jsonl")) if len(log.messages) >= LONG]
    replays = [server.call("context/replay", path=str(log.path)) for log in logs]
    for log, replay in zip(logs, replays, strict=True):
        log.measure(replay)
    own = [agent_alone(log, log.threshold) for log in logs]
    row("", *(log.path.stem for log in logs), "All", "Mean", "Calls for each compaction", "Files read again")
    row(*["---"] * (len(logs) + 5))
    compare("The agent's own compaction", own, own)
    compare("Sending everything", [agent_alone(log, math.inf) for log in logs], own)
    shares, overall, spacing = compare("ullage", [under_ullage(server, log, 0.1)[0] for log in logs], own)
    fixed, bare = zip(*(under_ullage(server, log, 0.1, budget=60_000) for log in logs), strict=True)
    compare("ullage, `--budget 60k`", fixed, own)
    lowered = {size: [agent_alone(log, 1000 * size) for log in logs] for size in (100, 60)}
    for threshold, bills in lowered.items():
        compare(f"The agent's own, at {threshold}k", bills, own)
    compare("Reads at 0.05: ullage", [under_ullage(server, log, 0.05)[0] for log in logs], own, 0.05)
    compare("Reads at 0.05: the agent's own, at 100k", lowered[100], own, 0.05)
    everything = [agent_alone(log, math.inf, is_bare=True) for log in logs]
    compare("`--budget 60k` against sending everything", bare, everything)
    print()
    row("Calls", *(len(log.cuts) for log in logs))
    row("System prompt and tools", *(f"{log.hidden:,}" for log in logs))
    row("`ullage replay`", *(f"{1 - replay['savedPercent'] / 100:.2f}" for replay in replays))
    return int(overall > MOST_OVERALL or max(shares) > MOST_FOR_ONE or spacing < FEWEST_CALLS_FOR_A_COMPACTION)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "ULLAGE_HOME": f"{home}/u"}
        started = Server(command=[*SERVE, "--memory"], env=environment)
        try:
            sys.exit(main(started))
        finally:
            started.close()
