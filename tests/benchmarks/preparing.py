"""The time and memory of `context/prepare` beyond a plain call: `python -m tests.benchmarks.preparing`."""

import os
import tempfile
from statistics import median

from tests.benchmarks.long_chats import CHATS, read_chat
from tests.benchmarks.proxy import MESSAGES, MODEL, history, step
from tests.benchmarks.speed import Pipe, row, seconds
from tests.support import assistant, user


def timed(server, messages, **params):
    """The seconds that a call takes, and the kinds of its edits."""
    kinds, request = set(), {"model": MODEL, "max_tokens": 1000, "messages": messages}

    def call():
        edits = server.call("context/prepare", request=request, **{"budget": 60_000} | params)["edits"]
        kinds.update(edit["kind"] for edit in edits)

    return seconds(call), kinds


def branches_and_compactions(server):
    messages, calls = history("Branches"), []
    for number in range(250):
        messages += step(MESSAGES + number)
        calls.append(timed(server, messages))
    plain = median(time for time, kinds in calls if not kinds)
    compacting = median(time for time, kinds in calls[1:] if kinds)
    branches = (timed(server, [*messages[: -2 * n], assistant("Done."), user(f"Way {n}.")])[0] for n in range(1, 11))
    row("The first call of a branch / a plain call", median(branches), plain, "at most 2×")
    row("A call that compacts / a plain call", compacting, plain, "")


def recall(server):
    (messages, questions, _), times = read_chat(next(path for path in CHATS if path.stem == "en-friend")), {}
    messages = (messages * 3)[:MESSAGES]
    for question, _ in questions:
        for is_on in (True, False):
            asked = [*messages, user(question)]
            times.setdefault(is_on, []).append(
                timed(server, asked, budget=20_000, autoRecall=is_on, conversationId=str(is_on))[0]
            )
        messages += [user(question), assistant("Here it is.")]
    row("A question with recall / without", median(times[True]), median(times[False]), "5 ms more")


def memory():
    with Pipe() as server:
        sizes = []
        for number in range(12):
            timed(server, [user(f"Task {number}."), *(each for n in range(5 * MESSAGES) for each in step(n))])
            sizes.append(round(server.megabytes()))
        print(f"| Memory after each of 12 conversations of {10 * MESSAGES:,} messages | {sizes} MB | | flat |")


if __name__ == "__main__":
    print("| Work / yardstick | Measured | Ratio | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, ULLAGE_HOME=home)
        with Pipe() as started:
            branches_and_compactions(started)
            recall(started)
        memory()
