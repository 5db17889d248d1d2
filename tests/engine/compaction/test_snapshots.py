"""Whole fitted requests, to be read as the model would.

To renew them, run `python -m tests.engine.compaction.test_snapshots`.
"""

import json
from pathlib import Path

import pytest

from tests.benchmarks.daemon import daemon
from tests.benchmarks.long_chats import CHATS, read_chat
from tests.engine.compaction.histories import step
from tests.stand_ins.bodies import blocks
from tests.support import assistant, user

FOLDER = Path(__file__).parent / "snapshots"


def saying(text, messages):
    messages[0]["content"].insert(0, {"type": "text", "text": text})
    return messages


def read(path):
    return step(
        "Read", {"file_path": path}, "\n".join(f"def check_{n}(row): return row.total > {n}" for n in range(30))
    )


def coding():
    rules = read("/shop/pay/refund.py")
    rules[1]["content"].append(
        {"type": "text", "text": note("Contents of /shop/pay/CLAUDE.md:\n\nAmounts are in cents.")}
    )
    typed = note("The user sent a new message while you were working:\nstop, leave payments alone")
    plan = [{"content": "Port the orders", "status": "completed"}, {"content": "Port the stock", "status": "pending"}]
    reason = (
        "Raising the timeout did not help, since the lock is taken twice. I will open one connection for each worker."
    )
    return [
        user("Why is the build slow?"),
        *read("/shop/Makefile"),
        assistant("It installs every package on each run. I have added a cache."),
        user("Migrate the shop to SQLite, and delete the old tests."),
        *rules,
        *step(
            "Bash", {"command": "pytest -q"}, f"{'.' * 900}\nE  database is locked\n1 failed\n\n{typed}", is_error=True
        ),
        *saying(reason, step("Edit", {"file_path": "/shop/db.py", "old_string": "POOL", "new_string": "local()"})),
        *step("Bash", {"command": "npm run dev"}, "Command running in background with ID: bv61i."),
        *step("TodoWrite", {"todos": plan}),
        *(each for n in range(12) for each in read(f"/shop/stock/part_{n}.py")),
    ]


def note(text):
    return f"<system-reminder>\n{text}\n</system-reminder>"


def support():
    messages = []
    for n in range(12):
        customer = {"customer_id": f"cu_{n}41", "about": "Likes window seats. " * 30, "cards": [{"id": f"card_{n}77"}]}
        messages += [
            user(f"Hello, I am cu_{n}41. Book me on train {700 + n}, please."),
            *step("get_customer", {"customer_id": f"cu_{n}41"}, json.dumps(customer)),
            assistant(f"Train {700 + n} costs {40 + n} euros. Shall I book it?"),
            user("Yes, book it."),
            *step("book_train", {"customer_id": f"cu_{n}41", "train": 700 + n}, f"Booked as BK{n}906."),
            assistant("It is booked."),
        ]
    return messages[:-4]


def research():
    messages = [user("Compare the running costs of heat pumps in five towns. Cite each figure.")]
    for town, cost in zip(("Alby", "Borne", "Calder", "Dunmow", "Esk"), range(610, 900, 60), strict=True):
        page = f"{'We use cookies. ' * 80}\nA heat pump in {town} costs {cost} a year.\n{'Subscribe now. ' * 80}"
        finding = f"{town}'s council gives {cost} a year, at https://{town.lower()}.example/heat. "
        finding += "That leaves out servicing, so I will check it."
        messages += step("fetch_page", {"url": f"https://{town.lower()}.example/heat"}, page)
        messages += saying(finding, step("web_search", {"query": f"{town} heat pump servicing"}, "No match. " * 150))
    return messages


def personal():
    messages, questions, _ = read_chat(next(path for path in CHATS if path.stem == "en-friend"))
    return [*messages[:120], user(questions[0][0])]


def as_text(server, history):
    request = {"model": "claude-opus-4-5", "messages": history()}
    sent, lines = server.call("context/prepare", request=request, budget=2500, counter="o200k")["request"], []
    for message in sent["messages"]:
        lines.append(f"\n=== {message['role']}")
        for block in blocks(message):
            call = "input" in block and f"[call] {block['name']} {json.dumps(block['input'])}"
            lines.append(block.get("text") or call or f"[result] {block['content']}")
    return "\n".join(lines).strip() + "\n"


HISTORIES = [coding, support, research, personal]


@pytest.mark.parametrize("history", HISTORIES)
def test_the_request_reads_as_it_did(server, history):
    assert as_text(server, history) == (FOLDER / f"{history.__name__}.txt").read_text("utf-8")


if __name__ == "__main__":
    with daemon() as started:
        for each in HISTORIES:
            (FOLDER / f"{each.__name__}.txt").write_text(as_text(started, each), "utf-8")
