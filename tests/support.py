"""A bare JSON-RPC client over real pipes. It shares no code with the product."""

import itertools
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ULLAGE = [sys.executable, "-m", "ullage_client"]
SERVE = [sys.executable, "-m", "ullage_server"]
TIMEOUT = 90


def require(present, remedy):
    """Skips for a user, and fails in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(remedy)


def program(name):
    found = shutil.which(name)
    require(found, f"install {name} to run this test")
    return found


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.message, self.data = error["code"], error["message"], error.get("data", {})
        self.kind = self.data.get("kind")


class Server:
    def __init__(self, headers=False, command=SERVE, popen=subprocess.Popen, **options):
        self.headers = headers
        self.notifications = []
        self._ids = itertools.count(1)
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._received = queue.Queue()
        self.process = popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr, **options)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as stdout:
            for line in stdout:
                if self.headers:
                    stdout.readline()
                    line = stdout.read(int(line.split(b":")[1]))
                self._received.put(line)
        self._received.put(None)

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send_raw(self, body):
        self.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body) if self.headers else body + b"\n")

    def send(self, message):
        self.send_raw(json.dumps(message).encode())

    def notify(self, method, **params):
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def begin(self, method, **params):
        request_id = next(self._ids)
        self.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        return request_id

    def next_message(self):
        body = self._received.get(timeout=TIMEOUT)
        if body is None:
            raise EOFError(self.stderr())
        return json.loads(body)

    def receive(self):
        """The next message that is not a notification."""
        while isinstance(message := self.next_message(), dict) and "id" not in message:
            self.notifications.append(message)
        return message

    def call(self, method, **params):
        request_id = self.begin(method, **params)
        reply = self.receive()
        assert reply["id"] == request_id
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    def error(self, method, **params):
        with pytest.raises(RpcError) as caught:
            self.call(method, **params)
        return caught.value

    def stderr(self):
        self._stderr.seek(0)
        return self._stderr.read().decode(errors="replace")

    def close(self):
        self.process.stdin.close()
        return self.process.wait(TIMEOUT)

    def kill(self):
        self.process.kill()
        self.process.wait()


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def ullage(*arguments):
    """The output of a command that succeeds."""
    return subprocess.run([*ULLAGE, *arguments], check=True, capture_output=True, text=True).stdout
