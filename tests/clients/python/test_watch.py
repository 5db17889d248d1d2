import json
import os
import select
import signal
import subprocess
from contextlib import contextmanager

from tests.clients.python.support import ULLAGE, complaint, output, pi_records, unix_only
from tests.support import TIMEOUT, write_jsonl

pytestmark = unix_only


@contextmanager
def watching(*arguments, stdout=subprocess.PIPE):
    command = [*ULLAGE, "report", "--watch", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=stdout, stderr=subprocess.PIPE, env={**os.environ, "TERM": "xterm"}
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(descriptor, end):
    data = b""
    while not data.endswith(end):
        assert select.select([descriptor], [], [], TIMEOUT)[0]
        data += (byte := os.read(descriptor, 1))
        assert byte, data
    return data.decode()


def grow(transcript, calls):
    """In one step, so that no state between is seen."""
    os.replace(write_jsonl(transcript.with_suffix(".new"), pi_records(calls=calls)), transcript)


def test_a_pipe_gets_each_report_until_the_server_goes(transcript):
    with watching(transcript, "--json") as process:

        def calls():
            return len(json.loads(read_until(process.stdout.fileno(), b"\n"))["timeline"])

        assert calls() == 3
        grow(transcript, 4)
        assert calls() == 4
        transcript.unlink()
        assert "Still watching" in read_until(process.stderr.fileno(), b"\n")
        grow(transcript, 5)
        assert calls() == 5
        output("daemon", "stop")
        assert process.wait(TIMEOUT) == 2
        assert b"closed the connection" in process.stderr.read()


def test_a_terminal_is_redrawn_in_place_and_to_its_size(transcript):
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (60, 100))
    with watching(transcript, stdout=theirs) as process:
        assert "3 calls · peak" in read_until(ours, b"\x1b[J").replace("\x1b[0m", "").replace("\x1b[2m", "")
        grow(transcript, 4)
        frame = read_until(ours, b"\x1b[J")
        assert frame.startswith("\x1b[H")
        assert "4 calls" in frame
        termios.tcsetwinsize(theirs, (10, 50))
        frame = read_until(ours, b"\x1b[J")
        assert (frame.count("\n"), "more lines" in frame) == (9, True)
        process.send_signal(signal.SIGINT)
        assert (process.wait(TIMEOUT), process.stderr.read()) == (130, b"")
    os.close(ours)
    os.close(theirs)


def test_what_cannot_be_watched(transcript):
    assert "Cannot follow stdin" in complaint("report", "--watch", "-")
    assert "--html" in complaint("report", "--watch", "--html", transcript)
