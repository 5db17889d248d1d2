"""Whether the turn that answers a later message is in the request: `python -m tests.benchmarks.long_chats`.

A model wrote and labelled the chats in `chats/`, without seeing ullage. `U7:` or `A7:` is the turn that `Q7:` needs,
and `N:` is a message that needs nothing from earlier.
"""

import re
from pathlib import Path
from statistics import mean

from tests.benchmarks.daemon import daemon
from tests.stand_ins.cache_bill import CacheBill
from tests.support import assistant, user

CHATS = sorted((Path(__file__).parent / "chats").glob("*.txt"))


def read_chat(path):
    """Its messages, each later message with the text that it needs, and the unrelated messages."""
    messages, answers, questions, unrelated, stamp = [], {}, [], [], ""
    for line in filter(None, path.read_text("utf-8").splitlines()):
        if line.startswith("#"):
            stamp = f"[{line[2:]}] "
            continue
        kind, number, text = re.fullmatch(r"([UAQN])(\d*): ?(.*)", line).groups()
        if kind in "UA":
            messages.append(user(stamp + text) if kind == "U" else assistant(text))
            answers[number], stamp = text, ""
        else:
            (questions if kind == "Q" else unrelated).append((text, answers.get(number)))
    return messages, questions, [text for text, _ in unrelated]


def holds_most_of(request, text):
    pieces, sent = re.findall(".{12}", text), "\n".join(each["content"] for each in request["messages"])
    return mean(piece in sent for piece in pieces) >= 0.9


def scores(server, path, budget=8000, **settings):
    """The later messages follow one another, each with a short reply."""
    (messages, questions, unrelated), ours, everything = read_chat(path), CacheBill(), CacheBill()

    def prepared(history):
        request = {"model": "gpt-4o", "messages": history}
        result = server.call(
            "context/prepare", request=request, budget=budget, conversationId=str(settings), **settings
        )
        ours.charge(result["request"]), everything.charge(request)
        return result

    def recalls(history):
        return "<ullage-recalled>" in prepared(history)["request"]["messages"][-1]["content"]

    ordinary = [recalls(messages[:cut]) for cut in range(1, len(messages), 2)]
    figures = {"bill": ours.total / everything.total, "on ordinary turns": mean(ordinary[len(ordinary) // 2 :])}
    messages += [assistant("I see.")] * (messages[-1]["role"] == "user")
    figures["on unrelated ones"] = mean(recalls([*messages, user(text)]) for text in unrelated)
    found = []
    for question, answer in questions:
        found.append(holds_most_of(prepared([*messages, user(question)])["request"], answer))
        messages += [user(question), assistant("Here it is.")]
    return {name: round(100 * share) for name, share in ({"answered": mean(found)} | figures).items()}


if __name__ == "__main__":
    with daemon() as started:
        for each in CHATS:
            print(
                each.stem, scores(started, each), "without recall:", scores(started, each, autoRecall=False), flush=True
            )
