"""Runs the command line as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import TIMEOUT, assistant, user

ULLAGE = [sys.executable, "-m", "ullage_client"]
SCRIPTED = [sys.executable, str(Path(__file__).with_name("scripted_server.py"))]
REQUEST = {"model": "claude-sonnet-4-5", "system": "Be brief.", "messages": [user("Hi there"), assistant("Hello!")]}

unix_only = pytest.mark.skipif(os.name != "posix", reason="needs Unix sockets, signals or terminals")


def ullage(*arguments, input="", env=None, **options):
    """Text in gives text out, and bytes give bytes."""
    return subprocess.run(
        [*ULLAGE, *map(str, arguments)],
        input=input,
        capture_output=True,
        encoding="utf-8" if isinstance(input, str) else None,
        env={**os.environ, **(env or {})},
        timeout=TIMEOUT,
        **options,
    )


def output(*arguments, **options):
    done = ullage(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def result(*arguments, **options):
    return json.loads(output(*arguments, "--json", **options))


def complaint(*arguments, **options):
    done = ullage(*arguments, **options)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr
    assert "internal error" not in done.stderr
    return done.stderr


def on_terminal(*arguments, columns=80, env=None):
    """What the command writes to a terminal."""
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    environment = {**os.environ, "TERM": "xterm", **(env or {})}
    with subprocess.Popen([*ULLAGE, *map(str, arguments)], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        written = b""
        try:
            while chunk := os.read(ours, 65536):
                written += chunk
        except OSError:  # Linux ends a terminal's output with EIO.
            pass
    os.close(ours)
    return written.decode().replace("\r\n", "\n")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def pi_records(cwd="/project", text="Fix the bug", calls=3):
    """A pi transcript in which each call reads one file again."""
    records = [{"type": "session", "id": "s", "cwd": str(cwd)}, {"type": "message", "message": user(text)}]
    for number in range(calls):
        call = {"type": "toolCall", "id": f"c{number}", "name": "read", "arguments": {"path": f"{cwd}/src/app.py"}}
        usage = {"input": 3000 + 450 * number, "output": 30, "cacheRead": 0, "cacheWrite": 0}
        reply = {**assistant([call]), "model": "claude-sonnet-4-5", "usage": usage, "stopReason": "toolUse"}
        content = [{"type": "text", "text": "print(value)\n" * 100}]
        answer = {"role": "toolResult", "toolCallId": f"c{number}", "toolName": "read", "content": content}
        records += [{"type": "message", "message": message} for message in (reply, answer)]
    return records


def claude_records(calls=1, prompt_tokens=30_000):
    """A Claude Code transcript in which each call answers one prompt."""
    records = []
    for number in range(calls):
        usage = {"input_tokens": prompt_tokens + 100 * number, "output_tokens": 20}
        reply = {**assistant([{"type": "text", "text": "Done."}]), "model": "claude-sonnet-4-5", "usage": usage}
        records += [
            {"type": "user", "uuid": f"u{number}", "parentUuid": f"a{number - 1}" if number else None},
            {"type": "assistant", "uuid": f"a{number}", "parentUuid": f"u{number}"},
        ]
        records[-2]["message"], records[-1]["message"] = user("Go on"), {**reply, "id": f"msg_{number}"}
    return [{**record, "sessionId": "s"} for record in records]


def printed_and_imported(*arguments, input=""):
    """A command's output, and the top-level modules that it imported."""
    program = (
        "import sys; before = set(sys.modules); from ullage_client.cli import main; main();"
        "print(*{name.partition('.')[0] for name in sys.modules.keys() - before}, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], input=input, capture_output=True, encoding="utf-8"
    )
    return done.stdout, set(done.stderr.split())


def assert_light(modules):
    assert modules - sys.stdlib_module_names == {"ullage_client", "ullage_protocol"}
    assert not modules & {"asyncio", "dataclasses", "logging", "shutil", "subprocess", "tempfile"}
