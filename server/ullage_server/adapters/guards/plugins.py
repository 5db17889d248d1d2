"""Users' Python guards. Each runs in a process of its own, since only a process can be stopped when it hangs."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from importlib.metadata import entry_points

from ullage_server.engine.guards.spans import Span

GROUP = "ullage.guards"
_SECONDS_TO_LOAD = 60
_RULE = re.compile(r"[\w.-]{1,60}")


class Plugin:
    """One user's guard, and the process that runs it."""

    def __init__(self, name: str, timeout_seconds: float) -> None:
        """Raises ValueError if no installed package provides `name`."""
        if not entry_points(group=GROUP, name=name):
            raise ValueError(f"no installed package has the entry point {name!r} in {GROUP}")
        self._name, self._timeout = name, timeout_seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def scan(self, text: str) -> list[Span]:
        """Raises TimeoutError, or something else if the guard crashed."""
        with self._lock:
            if self._process is None:
                # Its stderr is dropped, because a traceback can quote the text.
                command = [sys.executable, "-P", "-m", __name__, self._name]
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                )
                self._exchange(self._process, b"", _SECONDS_TO_LOAD)
            found = json.loads(self._exchange(self._process, json.dumps(text).encode() + b"\n", self._timeout))
        if not all(type(start) is type(end) is int and 0 <= start <= end <= len(text) for _, start, end in found):
            raise ValueError("a span is outside the text")
        # A rule's name is shown, so it must not be a piece of the text.
        return [
            Span(rule if _RULE.fullmatch(rule) and rule != text[start:end] else "match", start, end)
            for rule, start, end in found
        ]

    def _exchange(self, process: subprocess.Popen[bytes], line: bytes, seconds: float) -> bytes:
        assert process.stdin and process.stdout
        deadline, timer = time.monotonic() + seconds, threading.Timer(seconds, process.kill)
        timer.start()
        try:
            process.stdin.write(line)
            process.stdin.flush()
            answer = process.stdout.readline()
        except OSError:
            answer = b""
        finally:
            timer.cancel()
        is_late = time.monotonic() >= deadline
        if is_late or not answer:
            self._process = None
            process.kill()
            process.wait()
            raise TimeoutError if is_late else ChildProcessError
        return answer


def _serve(name: str) -> None:
    with os.fdopen(os.dup(1), "w", buffering=1) as answers:
        os.dup2(2, 1)  # the guard may print
        guard = entry_points(group=GROUP)[name].load()
        print("null", file=answers)
        for line in sys.stdin:
            print(json.dumps([list(span) for span in guard(json.loads(line)) or ()]), file=answers)


if __name__ == "__main__":
    _serve(sys.argv[1])
