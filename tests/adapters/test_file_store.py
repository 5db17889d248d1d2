import json
import os
import random
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.stand_ins.media import image, png
from tests.support import user


def texts(server, session="s"):
    return [message["content"] for message in server.call("session/get", sessionId=session)["request"]["messages"]]


def append(server, text):
    return server.call("session/append", sessionId="s", messages=[user(text)])


def cool(server):
    """Pushes every other session out of the server's memory."""
    Path(os.environ["ULLAGE_HOME"], "config.toml").write_text("[store]\nmax_hot_sessions = 1")
    server.call("session/delete", sessionId=server.call("session/create")["sessionId"])


@pytest.fixture
def journal(server, home):
    server.call("session/create", sessionId="s")
    for text in ("one", "two", "three"):
        append(server, text)
    return home / "sessions" / "s.jsonl"


@pytest.mark.slow
def test_acknowledged_writes_survive_kill_9(start_server):
    acknowledged, chance = [], random.Random(1)
    start_server().call("session/create", sessionId="s")
    for life in range(4):
        server = start_server()
        append(server, f"{life}")
        threading.Timer(chance.uniform(0.05, 0.3), server.process.kill).start()
        with suppress(EOFError, BrokenPipeError):
            for number in range(100_000):
                append(server, f"{life}.{number}")
                acknowledged.append(f"{life}.{number}")
                if number % 20 == 0:
                    server.call("session/save", sessionId="s")
    kept = set(acknowledged)
    assert [text for text in texts(start_server()) if text in kept] == acknowledged != []


def test_daemons_share_a_session(start_server):
    servers = [start_server() for _ in range(4)]
    servers[0].call("session/create", sessionId="s")
    with ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda who: [append(servers[who], f"{who}.{n}")["revision"] for n in range(60)], range(4))
    assert sorted(revision for run in runs for revision in run) == list(range(2, 242))
    for who, server in enumerate(servers):
        assert [text for text in texts(server) if text.startswith(f"{who}.")] == [f"{who}.{n}" for n in range(60)]
        assert len(texts(server)) == 240


def test_a_session_made_again_elsewhere_is_not_mistaken_for_the_old(server, journal, start_server):
    other = start_server()
    other.call("session/delete", sessionId="s")
    other.call("session/create", sessionId="s")
    for text in ("uno", "dos", "tres!"):
        append(other, text)
    assert texts(server) == ["uno", "dos", "tres!"]


def test_ids_cannot_escape(server, home):
    for bad in ("../x", "/tmp/x", "a/b", "a\\b", "", ".", "..", ".locks", "a\0", "a\n", "x" * 300):
        for method in ("session/create", "session/load", "session/delete"):
            assert server.error(method, sessionId=bad).code == -32602
    assert list(home.iterdir()) == []


def test_files_are_private_and_versioned(server, journal, home):
    saved = server.call("session/save", sessionId="s")
    assert [path for path in home.rglob("*") if path.stat().st_mode & 0o077] == []
    with open(saved["path"]) as file:
        snapshot = json.load(file)
    assert (snapshot["version"], snapshot["revision"]) == (1, saved["revision"])
    assert {json.loads(line)["version"] for line in journal.read_text().splitlines()} == {1}
    server.call("session/delete", sessionId="s")
    assert [path.name for path in journal.parent.iterdir()] == [".locks"]


def with_picture():
    return user([image("anthropic", png(padding=30_000))])


def test_media_waits_for_a_journal_that_is_away(server, home):
    server.call("session/create", sessionId="s", request=[with_picture()])
    away = (home / "sessions/s.jsonl").rename(home / "away")
    assert server.call("session/list")["sessions"] == []
    away.rename(home / "sessions/s.jsonl")
    assert server.call("session/load", sessionId="s")["messageCount"] == 1


@pytest.mark.parametrize("left", [".s.jsonl~x8k2", ".s.jsonl~deleted"])
def test_a_listing_clears_up_after_a_killed_create_or_delete(server, home, left):
    server.call("session/create", sessionId="s", request=[with_picture()])
    (home / "sessions/s.jsonl").rename(home / "sessions" / left)
    assert server.call("session/list")["sessions"] == []
    assert os.listdir(home / "sessions") == [".locks"]


def test_an_append_does_not_rely_on_a_damaged_copy_of_its_media(server, home):
    server.call("session/create", sessionId="s", request=[with_picture()])
    next((home / "sessions/s.media").iterdir()).write_bytes(b"")
    server.call("session/append", sessionId="s", messages=[with_picture()])
    cool(server)
    assert texts(server) == [with_picture()["content"]] * 2


def test_a_torn_tail_is_repaired(journal, start_server):
    with journal.open("ab") as file:
        file.write(b'{"crc":"12345678","version":1,"seq')
    server = start_server()
    assert "unfinished" in server.call("session/load", sessionId="s")["problems"][0]["message"]
    append(server, "four")
    assert server.call("session/load", sessionId="s")["problems"] == []
    assert texts(server) == ["one", "two", "three", "four"]


def test_other_damage_is_reported_kept_and_can_be_salvaged(start_server, journal):
    server = start_server()
    damaged = journal.read_bytes().replace(b'"two"', b'"tw0"')
    journal.write_bytes(damaged)
    server.call("session/create", sessionId="fine")
    error = server.error("session/load", sessionId="s")
    assert (error.kind, error.data["line"]) == ("unreadable", 5)
    assert server.error("session/append", sessionId="s", messages=[]).kind == "unreadable"
    listed = server.call("session/list")
    assert ([each["sessionId"] for each in listed["sessions"]], listed["problems"][0]["sessionId"]) == (["fine"], "s")
    assert server.call("session/create", sessionId="copy", forkOf="s", salvage=True)["problems"][0]["line"] == 5
    assert texts(server, "copy") == ["one", "three"]
    assert journal.read_bytes() == damaged


@pytest.mark.parametrize("harm", ["flip", "cut", "delete", "snapshot"])
def test_snapshot_and_journal_cover_for_each_other(server, journal, harm):
    server.call("session/save", sessionId="s")
    cool(server)
    victim = journal.with_suffix(".json") if harm == "snapshot" else journal
    damaged = victim.read_bytes()[:300] if harm == "cut" else victim.read_bytes().replace(b'"two"', b'"tw0"')
    victim.unlink() if harm == "delete" else victim.write_bytes(damaged)
    assert server.call("session/load", sessionId="s")["problems"]
    append(server, "four")
    server.call("session/save", sessionId="s")
    assert texts(server) == ["one", "two", "three", "four"]
    assert [path.read_bytes() for path in (journal.parent / "kept").iterdir()] == [b"" if harm == "delete" else damaged]


def test_no_flipped_byte_is_misread(server, journal):
    whole = journal.read_bytes()
    line_ends = [place for place, byte in enumerate(whole) if byte == 10]
    for place in [*range(0, len(whole), 11), *line_ends]:
        journal.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        cool(server)
        server.begin("session/load", sessionId="s")
        if "error" in (reply := server.receive()):
            assert reply["error"]["data"]["kind"] == "unreadable"
        else:
            assert texts(server) == ["one", "two", "three"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_write_that_runs_out_of_room_changes_nothing(server, journal):
    before = journal.read_bytes()
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (len(before) + 50, resource.RLIM_INFINITY))
    assert server.error("session/append", sessionId="s", messages=[user("x" * 500)]).kind == "limitReached"
    assert server.error("session/create", sessionId="new", request=[user("x" * 5000)]).kind == "limitReached"
    assert texts(server) == ["one", "two", "three"]
    assert journal.read_bytes() == before
    assert sorted(path.name for path in journal.parent.iterdir()) == [".locks", "s.jsonl"]
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    append(server, "four")
    assert server.call("session/load", sessionId="s")["messageCount"] == 4


@pytest.mark.parametrize("harm", ["flip", "cut"])
def test_a_hot_session_rebuilds_its_damaged_journal(server, journal, harm):
    whole = journal.read_bytes()
    journal.write_bytes(whole.replace(b'"one"', b'"0ne"') if harm == "flip" else b"".join(whole.splitlines(True)[:-1]))
    append(server, "four")
    assert server.call("session/save", sessionId="s")["problems"]
    cool(server)
    assert texts(server) == ["one", "two", "three", "four"]
