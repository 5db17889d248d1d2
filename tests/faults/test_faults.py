"""Kills, damaged files, a read-only store, and input past the limits."""

import io
import json
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.transcripts.test_transcripts import CODEX_START, LINES, NEURON
from tests.stand_ins.transcripts import claude_reply, claude_user, text
from tests.support import ROOT, SERVE, program, user
from ullage_protocol.errors import UllageError
from ullage_server.adapters.stores.file_store import FileStore
from ullage_server.adapters.transcripts.followed_file import FollowedFile
from ullage_server.engine.counting.count_cache import CountCache
from ullage_server.engine.session.events import Record

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.mark.slow
@linux_only
def test_kills_at_random_moments():
    done = subprocess.run([sys.executable, "-m", "tests.faults.kills", "36"], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def mutated(data, chance):
    for _ in range(chance.randint(1, 3)):
        at, length = chance.randrange(len(data) or 1), chance.choice([1, 1, 8, 200])
        piece = chance.choice([b"", b"\n", b"\0" * length, chance.randbytes(length), data[at : at + length] * 2])
        data = chance.choice(
            [data[:at], data[:at] + piece + data[at + length :], data[:at] + piece + data[at + length :]]
        )
    return data


def test_a_damaged_store_is_whole_or_reported(tmp_path):
    records = [Record(n, n, "now", {"type": "appended", "text": f"message {n}"}) for n in range(1, 7)]
    outcomes = set()
    for seed in range(400):
        chance, store = random.Random(seed), FileStore(tmp_path / str(seed))
        cursor = store.create("s", records[:3]).cursor
        if seed % 2:
            store.save("s")
        for record in records[3:]:
            cursor = store.append("s", cursor, record).cursor
        for path in chance.sample(files := sorted(Path(store.location).glob("s.*")), chance.randint(1, len(files))):
            data = path.read_bytes()
            path.write_bytes(b"".join(data.splitlines(True)[:-1]) if seed % 7 == 0 else mutated(data, chance))
        try:
            stored = store.read("s")
        except UllageError as error:
            outcomes.add(error.kind)
            assert all(record in records for record in store.salvage("s").records), seed
        else:
            outcomes.add(len(stored.records) == len(records))
            assert stored.records == records[: len(stored.records)], seed
            assert stored.records == records or stored.problems, seed
    assert outcomes == {"unreadable", True, False}


CLAUDE = [claude_user("u", None, "task"), claude_reply("a", "u", "m", text("done")[0], 900)]
FILES = [LINES, json.dumps(NEURON, indent=1), json.dumps({"messages": [user("a")]}, indent=1)]
FILES += ["".join(json.dumps(record) + "\n" for record in records) for records in (CLAUDE, CODEX_START)]


@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.sampled_from(FILES), st.sampled_from(["utf-8", "utf-8", "utf-16"]), st.randoms())
def test_damaged_files_are_read_or_refused(original, encoding, chance):
    data = mutated(original.encode(encoding), chance)
    with suppress(UllageError):
        conversation = FollowedFile(None).read_anew(io.BytesIO(data), len(data))
        assert CountCache(conversation).read({}, lambda model: None).snapshot().used_tokens >= 0


def test_a_read_only_store_can_be_read(server, start_server, home):
    server.call("session/create", sessionId="s", request=[user("a")])
    reader = start_server(
        command=[program("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", "--ro-bind", home, home, *SERVE]
    )
    assert reader.call("context/fit", sessionId="s", budget=100)["request"]["messages"] == [user("a")]
    for method, params in [
        ("append", {"messages": []}),
        ("save", {}),
        ("delete", {}),
        ("create", {"sessionId": "new"}),
    ]:
        error = reader.error(f"session/{method}", **{"sessionId": "s", **params})
        assert (error.kind, "Read-only" in error.message) == ("unwritable", True)
    assert reader.call("session/list")["sessions"][0]["revision"] == 1


@linux_only
@pytest.mark.parametrize("headers", [False, True])
def test_an_endless_message_is_refused_in_bounded_memory(start_server, headers):
    server = start_server(headers=headers, popen=subprocess.Popen)
    server.write(b"Content-Length: 9000000000\r\n\r\n" if headers else b'{"a":"')
    for _ in range(600):
        server.write(b"x" * 2**20)
    assert server.receive()["error"]["data"]["kind"] == "tooLarge"
    server.write(b"\n")
    assert server.call("initialize", capabilities={})
    peak = int(Path(f"/proc/{server.process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    assert peak < (150_000 if headers else 450_000)


def test_a_journal_that_is_cut_while_hot_is_mended_once(start_server, home):
    server, journal = start_server(), home / "sessions/s.jsonl"
    server.call("session/create", sessionId="s")
    for letter in "abc":
        server.call("session/append", sessionId="s", messages=[user(letter)])
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))
    assert server.call("session/get", sessionId="s", peek=True)["messageCount"] == 3
    assert len(list((home / "sessions/kept").iterdir())) == 1
