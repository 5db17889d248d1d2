"""Speed and memory, as ratios within one run: `python -m tests.benchmarks.speed`. Needs Linux and the `peers` extra."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from tests.benchmarks import peers
from tests.corpus import corpus_files
from tests.stand_ins.provider import Provider
from tests.support import SERVE, assistant, user, write_jsonl

ECHO = "import json,sys\nfor line in sys.stdin: print(json.dumps({'id':json.loads(line)['id'],'result':{}}),flush=True)"
BARE_PYGLS = "from pygls.lsp.server import LanguageServer\nLanguageServer('bare','1').start_io()"
ULLAGE = str(Path(sys.executable).with_name("ullage"))


class Pipe:
    """As little client as there can be, so that the server is what is measured."""

    def __init__(self, command=SERVE):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def send(self, method, request_id=1, **params):
        self.process.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}).encode() + b"\n"
        )
        self.process.stdin.flush()

    def receive(self):
        reply = json.loads(self.process.stdout.readline())
        assert "result" in reply, reply
        return reply

    def call(self, method, **params):
        self.send(method, **params)
        return self.receive()["result"]

    def megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(*works, rounds):
    """In turns, so that a busy machine slows all alike."""
    return [median(times) for times in zip(*([seconds(work) for work in works] for _ in range(rounds)), strict=True)]


def row(work, ours, theirs, target, times=True):
    shown = " / ".join(f"{each * 1000:,.2f} ms" if times else f"{each:,.1f} MB" for each in (ours, theirs))
    ratio = f"{theirs / ours:.1f}× faster" if "faster" in target else f"{ours / theirs:.2f}×"
    print(f"| {work} | {shown} | {ratio} | {target} |", flush=True)


def pi_messages(path):
    records = map(json.loads, path.read_bytes().splitlines())
    messages = [record["message"] for record in records if record["type"] == "message"]
    return [
        {key: value for key, value in each.items() if key != "usage"}
        for each in messages
        if each.get("stopReason") not in ("aborted", "error")
    ]


def repeated(messages, times):
    return [each for n in range(times) for each in json.loads(json.dumps(messages).replace("toolu_", f"toolu_{n}"))]


def turn_taker(server, session, messages):
    server.call("session/create", sessionId=session, request=messages, format="pi", model="claude-sonnet-4-5")
    server.call("context/fit", sessionId=session, budget=10**8, ifChanged=True)
    added = [assistant([{"type": "text", "text": "Done. " * 40}]), user("Now the next file, please.")]

    def turn():
        server.call("session/append", sessionId=session, messages=added)
        assert not server.call("context/fit", sessionId=session, budget=10**8, ifChanged=True)["changed"]

    return turn


def round_trips(messages):
    with Pipe() as server, Pipe([sys.executable, "-c", ECHO]) as echo:
        turn, long_turn = turn_taker(server, "short", messages), turn_taker(server, "long", repeated(messages, 10))
        ask = [
            lambda pipe=pipe: [pipe.call("context/snapshot", sessionId="short") for _ in range(100)]
            for pipe in (server, echo)
        ]
        row("`context/snapshot` / an echo loop", *(each / 100 for each in medians(*ask, rounds=20)), "at most 6×")
        trim_once = peers.langchain_trim(messages)
        samples = [[*medians(turn, long_turn, rounds=10), seconds(trim_once)] for _ in range(15)]
        ours, longer, trim = map(median, zip(*samples, strict=True))
        row("One turn / LangChain's `trim_messages`", ours, trim, "10× faster")
        row("One turn with ten times the history / with one", longer, ours, "at most 1.3×")
        fits = [
            lambda given=given: server.call("context/fit", request=given, budget=20_000)
            for given in (repeated(messages, 10), messages)
        ]
        row("A cold fit with ten times the history / with one", *medians(*fits, rounds=3), "at most 12×")


def commands(path, largest):
    def command(*words, given=""):
        return lambda: subprocess.run(words, input=given.encode(), stdout=subprocess.DEVNULL, check=True)

    event = json.dumps(
        {"session_id": "x", "transcript_path": str(path), "hook_event_name": "UserPromptSubmit", "prompt": "Hi"}
    )
    warm = {
        "snapshot FILE": command(ULLAGE, "snapshot", path),
        **{name: command(ULLAGE, name, given=event) for name in ("statusline", "hook")},
    }
    for name, work in warm.items():
        work()
        row(
            f"Warm `ullage {name}` / `python -c pass`",
            *medians(work, command(sys.executable, "-c", "pass"), rounds=20),
            "at most 4×",
        )
    command(ULLAGE, "daemon", "stop")()
    cold = medians(
        command(ULLAGE, "report", largest, "--no-daemon"), command(sys.executable, "-c", BARE_PYGLS), rounds=5
    )
    row("Cold `ullage report` / a bare pygls server", *cold, "at most 2.5×")


def memory(messages):
    with Pipe() as server:
        server.call("session/list")
        print(f"| Memory after start | {server.megabytes():.0f} MB | | under 100 MB |")
        turn_taker(server, "first", messages)
        before = server.megabytes()
        for number in range(20):
            turn_taker(server, f"hot{number}", messages)
        row(
            "A hot session / its JSON",
            (server.megabytes() - before) / 20,
            len(json.dumps(messages)) / 2**20,
            "at most 6×",
            times=False,
        )
    with Pipe() as server:
        sizes = []
        for number in range(1000):
            server.call("session/create", sessionId=f"s{number}", request=messages[:20], format="pi")
            for _ in range(99):
                server.call("context/snapshot", sessionId=f"s{number}")
            sizes.append(server.megabytes())
        row("Memory after 100,000 requests and 1,000 sessions / after 20%", sizes[-1], sizes[199], "flat", times=False)


def under_load(messages, home):
    records = [
        {"type": "message", "message": each} for each in repeated(messages, 50_000_000 // len(json.dumps(messages)) + 1)
    ]
    path = write_jsonl(home / "large.jsonl", [{"type": "session", "cwd": "/"}, *records])
    strategy = {"kind": "summarization", "summarizer": "local", "preserveRecent": 4, "maxTokens": 9000}
    with Provider() as provider, Pipe() as server:
        provider.default = lambda request: time.sleep(0.1)
        (home / "config.toml").write_text(f"[models.local]\napi='openai-chat'\nmodel='m'\nbase_url='{provider.url}/v1'")
        for name in ("asked", "summarised"):
            turn_taker(server, name, messages)
        idle = median(seconds(lambda: server.call("context/snapshot", sessionId="asked")) for _ in range(2000))
        for what, method, params in [
            ("imports 50 MB", "session/create", {"path": path}),
            ("is summarised", "context/compact", {"sessionId": "summarised", "strategy": strategy}),
        ]:
            server.send(method, 2, **params)
            times, is_busy = [], True
            while is_busy:
                start = time.perf_counter()
                server.send("context/snapshot", sessionId="asked")
                while server.receive()["id"] == 2:
                    is_busy = False
                times.append(time.perf_counter() - start)
                time.sleep(0.005)  # spread over the work, and not bunched in its pauses
            row(
                f"Snapshot p99 while another session {what} / idle median",
                quantiles(times, n=100)[98],
                idle,
                "under 50×",
            )
        provider.shutdown()


def main():
    files = sorted(corpus_files("pi/*.jsonl"), key=lambda path: path.stat().st_size)
    messages = pi_messages(files[0])
    print(f"{len(messages)} messages.\n\n| Work / yardstick | Measured | Ratio | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        kept = {"PATH": os.environ["PATH"], "HOME": home, "ULLAGE_HOME": home}
        os.environ.clear()
        os.environ.update(kept)
        parts = {
            "trips": lambda: round_trips(messages),
            "commands": lambda: commands(files[0], files[-1]),
            "memory": lambda: memory(messages),
            "load": lambda: under_load(messages, Path(home)),
        }
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
