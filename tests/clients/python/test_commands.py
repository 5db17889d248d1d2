import json
import os
import signal
import subprocess

import pytest

from tests.clients.python.support import (
    REQUEST,
    ULLAGE,
    complaint,
    on_terminal,
    output,
    pi_records,
    result,
    ullage,
    unix_only,
    wait_until,
)
from tests.support import TIMEOUT, write_jsonl
from ullage_protocol import VERSION

pytestmark = pytest.mark.usefixtures("warm_daemon")


def test_version_and_help():
    assert output("--version") == f"ullage {VERSION}\n"
    assert "snapshot" in output("--help")
    assert "snapshot" in complaint()
    assert "snapshot" in complaint("snapshoot")


def test_serve_passes_options_on(start_server):
    server = start_server(command=[*ULLAGE, "serve", "--stdio", "--memory"])
    server.call("session/create", sessionId="demo")
    assert server.call("session/save", sessionId="demo")["path"] is None
    assert server.close() == 0


def test_report(transcript):
    text = output("report", transcript.name, "--width", 72, cwd=transcript.parent)
    for expected in ("claude-sonnet-4-5", "Not in the log", "Growth per call", "Repeated reads", " src/app.py"):
        assert expected in text
    assert max(map(len, text.splitlines())) <= 72
    report = result("report", transcript)
    assert sum(report["categories"].values()) == report["usedTokens"]


def test_snapshot_json_is_the_methods_result_on_one_line(server, transcript):
    snapshot = server.call("context/snapshot", path=str(transcript))
    assert output("snapshot", transcript, "--json") == json.dumps(snapshot, separators=(",", ":")) + "\n"


def test_every_setting_has_a_flag(request_file):
    snapshot = result("snapshot", request_file, "--model", "mine", "--context-window", "1M", "--reserve-tokens", "2k")
    assert (snapshot["modelName"], snapshot["contextWindow"], snapshot["reserveTokens"]) == ("mine", 10**6, 2000)
    assert result("snapshot", request_file, "--no-compaction")["compactionEnabled"] is False
    assert result("report", request_file, "--format", "pi")["source"]["format"] == "pi"
    assert output("count", "--counter", "ratio", "--chars-per-token", "2", input="x" * 10) == "5\n"
    assert "o200k" in complaint("count", request_file, "--counter", "abacus")


def test_token_figures(request_file):
    for figure in ("1100000", "1,100,000", "1_100_000", "1100k", "1100K", "1.1M", "1.1m"):
        assert result("snapshot", request_file, "--context-window", figure)["contextWindow"] == 1_100_000
    for figure in ("200.000", "1,5M", "20,00", "1.5", "1.2345k"):
        assert "ambiguous" in complaint("snapshot", request_file, "--context-window", figure)
    for figure in ("lots", "", "1e6", "-5"):
        assert "not a number" in complaint("snapshot", request_file, f"--context-window={figure}")


def test_stdin_is_spooled_then_removed_and_called_stdin(transcript, tmp_path):
    spool = tmp_path / "spool"
    spool.mkdir()
    env = {"TMPDIR": str(spool), "ULLAGE_NO_DAEMON": "1"}
    assert result("snapshot", "-", input=transcript.read_text(), env=env) == result("snapshot", transcript)
    message = complaint("report", "-", input="plain words", env=env)
    assert "stdin" in message
    assert "ullage-" not in message
    damaged = transcript.read_text().replace("\n", "\n{oops\n", 1)
    assert "stdin, line 2: " in output("report", "-", input=damaged, env=env)
    assert list(spool.iterdir()) == []


@unix_only
def test_dev_stdin_is_ours_and_not_the_daemons(transcript):
    expected = output("snapshot", transcript)
    assert output("snapshot", "/dev/stdin", input=transcript.read_text()) == expected
    with transcript.open() as file:
        redirected = subprocess.run([*ULLAGE, "snapshot", "/dev/stdin"], stdin=file, capture_output=True)
    assert redirected.stdout.decode() == expected


@unix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_leaves_no_traceback_and_no_spool(tmp_path, name):
    with subprocess.Popen(
        [*ULLAGE, "report", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b" " * (2 << 20))
        wait_until(lambda: list(tmp_path.glob("ullage-*")))
        assert next(tmp_path.iterdir()).stat().st_mode & 0o077 == 0
        process.send_signal(getattr(signal, name))
        assert process.communicate(timeout=TIMEOUT)[1] == b""
    assert process.returncode == 128 + getattr(signal, name)
    assert list(tmp_path.iterdir()) == []


def test_bad_sources(tmp_path, request_file):
    assert "absent.jsonl" in complaint("report", "absent.jsonl")
    assert str(tmp_path) in complaint("report", tmp_path)
    assert "not both" in complaint("report", request_file, "--session", "demo")
    assert "demo" in complaint("report", "--session", "demo")
    assert "\x1b" not in complaint("report", "\x1b[2Jname")


def test_count_takes_conversations_and_falls_back_to_text(server, request_file):
    def count(**params):
        return f"{server.call('context/count', **params)['tokens']}\n"

    assert output("count", request_file) == count(request=REQUEST)
    assert output("count", request_file, "--text") == count(text=request_file.read_text())
    assert output("count", input="Grüße aus Köln") == count(text="Grüße aus Köln")
    assert output("count", "-", input="Grüße aus Köln".encode("utf-16")).decode() == count(text="Grüße aus Köln")
    assert output("count", input="") == "0\n"
    binary = ullage("count", input=b"\x89PNG\xff\xfe")
    assert (binary.returncode, b"stdin is not UTF-8" in binary.stderr) == (2, True)


def test_sessions():
    assert output("sessions") == "No sessions.\n"
    output("call", "session/create", "-", input=json.dumps({"sessionId": "demo", "request": REQUEST}))
    assert output("sessions").splitlines()[1].split()[:2] == ["demo", "2"]
    assert "claude-sonnet-4-5" in output("sessions", "show", "demo")
    assert "claude-sonnet-4-5" in output("snapshot", "--session", "demo")
    assert "needs a session ID" in complaint("sessions", "delete")
    assert output("sessions", "delete", "demo") == "Deleted session demo.\n"
    assert result("sessions") == {"sessions": [], "problems": []}


def test_call(request_file):
    params = json.dumps({"path": request_file.name})
    assert result("call", "context/count", params, cwd=request_file.parent) == result("count", request_file)
    assert "not JSON" in complaint("call", "context/count", "{path: 1}")
    assert "JSON object" in complaint("call", "context/count", "[]")
    assert "no/such" in complaint("call", "no/such")
    assert "txet" in complaint("call", "context/count", '{"txet": ""}')


@unix_only
@pytest.mark.parametrize("arguments", [["report", "pi.jsonl"], ["--help"]])
def test_a_closed_pipe_ends_quietly(transcript, arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    done = subprocess.run([*ULLAGE, *arguments], stdout=write_end, stderr=subprocess.PIPE, cwd=transcript.parent)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (141, b"")


def test_an_ascii_terminal_gets_stand_ins(tmp_path):
    path = write_jsonl(tmp_path / "pi.jsonl", pi_records(text="修正 " * 500))
    text = output("report", path, env={"PYTHONIOENCODING": "ascii"})
    assert text.isascii()
    assert "[#" in text


@unix_only
def test_a_terminal_gives_its_width_and_gets_colour(transcript):
    assert "\x1b[32m●" in on_terminal("report", transcript)
    plain = on_terminal("report", transcript, columns=40, env={"NO_COLOR": "1"}).rpartition("\r\x1b[K")[2]
    assert plain == output("report", transcript, "--width", 40)
    assert "\x1b" not in plain


@unix_only
def test_progress_shows_only_on_a_terminal_and_is_erased(tmp_path):
    path = write_jsonl(tmp_path / "long.jsonl", pi_records(calls=5000))
    progress, _, rest = on_terminal("count", path).rpartition("\r\x1b[K")
    assert progress.removeprefix("\r\x1b[K")
    piped = ullage("count", path, "--no-daemon")
    assert (piped.stdout, piped.stderr) == (rest, "")
