"""A session of 100,000 steps beside one of 1,000: `python -m tests.benchmarks.ageing [STEPS] [postgres]`."""

import itertools
import json
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from tests.benchmarks import peers
from tests.benchmarks.fitting import measures
from tests.benchmarks.speed import Pipe, medians, pi_messages, row, seconds
from tests.corpus import corpus_files
from tests.postgres import Postgres

BUDGET, YOUNG, BATCH, LAST_STEPS_ONE_BY_ONE = 30_000, 1000, 100, 300
QUERIES = ("theme selector", "packages/tui/src/components/text.ts", "getMarkdownTheme", "step517marker", "the error")


def real_steps(path):
    """A real transcript's steps, over and over, each with an id and a word of its own."""
    messages = measures().from_pi([json.loads(line) for line in path.read_bytes().splitlines()])
    pairs = [json.dumps(pair) for pair in zip(messages[1::2], messages[2::2], strict=False)]
    for number, pair in enumerate(itertools.cycle(pairs)):
        reply, answer = json.loads(pair.replace("toolu_", f"toolu_{number}_"))
        reply["content"].insert(0, {"type": "text", "text": f"step{number}marker"})
        yield [reply, answer]


class Aged:
    def __init__(self, home, count, path, url):
        home.mkdir()
        (home / "config.toml").write_text(f'[store]\nurl = "{url}"' if url else "")
        self.home, self.steps, self.content = home, real_steps(path), 0
        self.start()
        self.server.call(
            "session/create", sessionId="s", model="claude-sonnet-4-5", request=[{"role": "user", "content": "Go."}]
        )
        for _ in range((count - LAST_STEPS_ONE_BY_ONE) // BATCH):
            self.turn(BATCH)
        for _ in range(LAST_STEPS_ONE_BY_ONE):
            self.turn()
        self.memory_at_work = self.server.megabytes()

    def start(self):
        os.environ["ULLAGE_HOME"] = str(self.home)
        self.server = Pipe()
        self.server.call("context/count", text="Warm.", model="claude-sonnet-4-5")

    def turn(self, count=1):
        messages = [message for step in itertools.islice(self.steps, count) for message in step]
        self.content += len(json.dumps(messages, separators=(",", ":")))
        self.server.call("session/append", sessionId="s", messages=messages)
        return self.fit()

    def fit(self):
        return self.server.call("context/fit", sessionId="s", budget=BUDGET, ifChanged=True)["changed"]

    def reopening(self):
        for _ in range(7):
            self.turn()
        self.server.process.kill()
        self.server.process.communicate()
        self.start()
        return seconds(self.fit)

    def timed_turn(self):
        changed = []
        return seconds(lambda: changed.append(self.turn())), changed[0]

    def megabytes(self, is_index):
        files = [path for path in (self.home / "sessions").rglob("*") if path.is_file()]
        return sum(path.stat().st_size for path in files if (path.suffix == ".index") == is_index) / 2**20


def compare(old, young, has_files):
    both = old, young
    row("Memory while it runs", old.memory_at_work, young.memory_at_work, "at most 1.15×", times=False)
    row(
        "Reopening and a fit, after `kill -9`",
        *map(median, zip(*([each.reopening() for each in both] for _ in range(15)), strict=True)),
        "at most 1.5×",
    )
    row("Memory after that", *(each.server.megabytes() for each in both), "at most 1.15×", times=False)
    row(
        "`session/list`",
        *medians(*(lambda each=each: each.server.call("session/list") for each in both), rounds=9),
        "flat",
    )
    recalls = [
        lambda each=each: [each.server.call("context/recall", sessionId="s", query=q) for q in QUERIES] for each in both
    ]
    row("Recall by query", *(each / len(QUERIES) for each in medians(*recalls, rounds=9)), "at most 3×")
    timed = list(zip(*([each.timed_turn() for each in both] for _ in range(600)), strict=True))
    plain, compacting = (
        [median(t for t, changed in own if changed == wanted) for own in timed] for wanted in (False, True)
    )
    row("A plain turn", *plain, "flat")
    for name, *pair in zip(("old", "young"), compacting, plain, strict=True):
        row(f"A turn that compacts / a plain one, {name}", *pair, "at most 15×")
    if has_files:
        row("Files / content", old.megabytes(is_index=False), old.content / 2**20, "at most 1.5×", times=False)
        old.server.call("session/save", sessionId="s")
        row(
            "The same after `session/save`",
            old.megabytes(is_index=False),
            old.content / 2**20,
            "at most 1.5×",
            times=False,
        )
        row("The index / content", old.megabytes(is_index=True), old.content / 2**20, "", times=False)


def main(steps="100000", store="files"):
    path = min(corpus_files("pi/*.jsonl"), key=lambda path: path.stat().st_size)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        kept = {"PATH": os.environ["PATH"], "HOME": folder, "ULLAGE_CORPUS": os.environ["ULLAGE_CORPUS"]}
        os.environ.clear()
        os.environ.update(kept)
        database, sessions = stack.enter_context(Postgres()) if store == "postgres" else None, []
        for name, count in (("old", int(steps)), ("young", YOUNG)):
            if database:
                database.new_database()
            sessions.append(Aged(Path(folder, name), count, path, database and database.url))
        print(f"| Work | {int(steps):,} steps / {YOUNG:,} | Ratio | Target |\n|---|---|---|---|")
        compare(*sessions, has_files=not database)
        messages, server = pi_messages(path), sessions[1].server
        cold = medians(
            lambda: server.call("context/fit", request=messages, budget=20_000),
            peers.langchain_trim(messages),
            rounds=9,
        )
        row("A cold fit / LangChain's `trim_messages`", *cold, "at most 5×")
        for each in sessions:
            each.server.process.communicate()


if __name__ == "__main__":
    main(*sys.argv[1:])
