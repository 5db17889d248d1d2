"""Kills writers at random moments, and checks what they acknowledged: `python -m tests.faults.kills [KILLS] [SEED]`.

Each server is forked from this process, which has loaded everything, so that a kill lands in work and not in start-up.
"""

import itertools
import json
import os
import random
import signal
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from tests.stand_ins.media import image, png

WRITERS = 3


class Forked:
    def __init__(self):
        (their_input, ours), (answers, their_output) = os.pipe(), os.pipe()
        if (pid := os.fork()) == 0:
            os.dup2(their_input, 0)
            os.dup2(their_output, 1)
            os.closerange(3, 256)
            sys.argv[1:] = []
            os._exit(import_module("ullage_server.__main__").main())
        os.close(their_input)
        os.close(their_output)
        self.pid, self.requests, self.answers = pid, os.fdopen(ours, "wb", 0), os.fdopen(answers, "rb")

    def send(self, request_id, method, **params):
        self.requests.write(
            json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}).encode() + b"\n"
        )

    def call(self, method, **params):
        self.send(0, method, **params)
        reply = json.loads(self.answers.readline())
        assert "result" in reply, reply
        return reply["result"]

    def kill(self):
        """Gives the answers that it had sent."""
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        with self.requests, self.answers:
            return [json.loads(line) for line in self.answers if line.endswith(b"\n")]


def give_work(writer, session, chance, names):
    for _ in range(12):
        name = f"n{next(names)}"
        match chance.choice(["append"] * 4 + ["save", "fit", "delete", "fork", "prepare", "recall"]):
            case "append":
                # Long replies, so that a checkpoint and an index update come every few appends.
                reply = f"{name} assistant " + "word " * chance.choice([60, 20_000])
                content = [{"type": "text", "text": f"{name} user"}]
                if chance.random() < 0.2:
                    content.append(image("anthropic", png(padding=chance.randrange(13_000, 14_000))))
                messages = [{"role": "assistant", "content": reply}, {"role": "user", "content": content}]
                writer.send(f"append {name}", "session/append", sessionId=session, messages=messages)
            case "save":
                writer.send("save", "session/save", sessionId=session)
            case "fit":
                writer.send("fit", "context/fit", sessionId=session, budget=700, ifChanged=True)
            case "recall":
                writer.send("recall", "context/recall", sessionId=session, query="assistant", maxCharacters=100)
            case "fork":
                writer.send(f"fork {name}", "session/create", sessionId=name, forkOf=session)
            case "prepare":
                # The second call stores a session, which the next sweep removes.
                history = [{"role": role, "content": name} for role in ("user", "assistant", "user")]
                for count in (1, 3):
                    writer.send("prepare", "context/prepare", request={"model": "gpt-4o", "messages": history[:count]})
            case "delete":
                writer.send(f"create {name}", "session/create", sessionId=name)
                writer.send("save", "session/save", sessionId=name)
                writer.send(f"delete {name}", "session/delete", sessionId=name)


def check(session, answered):
    reader = Forked()
    listed = reader.call("session/list")
    assert all("unfinished write" in problem["message"] for problem in listed["problems"]), listed["problems"]
    present = {each["sessionId"] for each in listed["sessions"]}
    assert not present & {name for kind, name in answered if kind == "delete"}, "a deleted session came back"
    items = reader.call("context/recall", sessionId=session, handle="m0-m9999999", maxCharacters=10**9)["items"]
    held = [tuple(item["text"].split()[:2]) for item in items]
    assert len(held) == len(set(held)), "a message was stored twice"
    assert [name for name, _ in held[::2]] == [name for name, _ in held[1::2]], "half an append was stored"
    assert {name for kind, name in answered if kind == "append"} <= {name for name, _ in held}, "an append was lost"
    for name in (name for kind, name in answered if kind == "append"):
        found = reader.call("context/recall", sessionId=session, query=f"{name} user", maxCharacters=10**6)["items"]
        assert [name, "user"] in [item["text"].split()[:2] for item in found], "the index has lost a message"
    assert {name for kind, name in answered if kind == "fork"} <= present, "a fork was lost"
    for name in present:
        reader.send(0, "session/delete", sessionId=name)
        reply = json.loads(reader.answers.readline())
        # An idle record may have expired since it was listed.
        assert "result" in reply or (name.startswith("auto-") and reply["error"]["data"]["kind"] == "notFound"), reply
    reader.kill()
    left = [path.name for path in Path(os.environ["ULLAGE_HOME"], "sessions").rglob("*") if not path.name.isdigit()]
    assert set(left) <= {"kept", ".locks"}, f"deleted sessions left {left}"


def main(kills=500, seed=1):
    chance, names, acknowledged, interrupted = random.Random(seed), itertools.count(), 0, 0
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, ULLAGE_HOME=home)
        Path(home, "config.toml").write_text("[prepare]\nkeep_days = 0.0000002")  # 17 ms
        for module in ("config", "rpc.process"):
            import_module(f"ullage_server.{module}")
        import_module("ullage_server.engine.session.checkpoint")._adapter()
        import_module("ullage_server.adapters.catalogue").catalogue_window("gpt-4o")
        import_module("ullage_server.engine.counting.tokenizer").count_tokens("a", "o200k_base")
        for _ in range(-(-kills // (4 * WRITERS))):
            answered = set()
            # Several lives on one session, so that each starts from the wreck of the one before.
            for life in range(4):
                writers = [Forked() for _ in range(WRITERS)]
                for position, writer in enumerate(writers):
                    writer.call("session/load" if life or position else "session/create", sessionId="shared")
                for writer in writers:
                    give_work(writer, "shared", chance, names)
                for writer in writers:
                    time.sleep(chance.uniform(0, 0.12))
                    replies = writer.kill()
                    assert all("result" in reply for reply in replies), replies
                    answered |= {tuple(reply["id"].split()) for reply in replies if " " in reply["id"]}
                    acknowledged, interrupted = acknowledged + len(replies), interrupted + (len(replies) < 12)
            check("shared", answered)
    assert acknowledged and interrupted
    print(
        f"{kills} kills or more, at least {interrupted} with work in flight; none of {acknowledged} answers was lost."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
