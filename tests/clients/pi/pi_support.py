"""Real pi, in RPC mode or in a terminal, talking to a scripted model on loopback."""

import json
import os
import queue
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import ROOT

EXTENSION = ROOT / "clients" / "pi"
PI = EXTENSION / "node_modules" / ".bin" / "pi"
TIMEOUT = 40
REPLY = "The model wrote this."


class Model(ThreadingHTTPServer):
    """Answers the prompt `call NAME JSON` with that tool call, and all else with `reply`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Completions)
        self.reply, self.requests, self.totals = REPLY, [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def offered_tools(self):
        return [tool["function"]["name"] for tool in self.requests[-1]["tools"]]


class _Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        content = next(each for each in reversed(request["messages"]) if each["role"] != "system")["content"]
        text = content if isinstance(content, str) else content[0]["text"]
        delta, finish = {"content": self.server.reply}, "stop"
        if asked := re.fullmatch(r"call (\w+) (.*)", text):
            function = {"name": asked[1], "arguments": asked[2]}
            call = {"index": 0, "id": f"c{len(self.server.requests)}", "type": "function", "function": function}
            delta, finish = {"tool_calls": [call]}, "tool_calls"
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 12}
        self.server.requests.append(request)
        self.server.totals.append(sum(usage.values()))
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *args):
        pass


class Rpc:
    def __init__(self, project, *args):
        self.notices, self.menus, self.picks = [], [], []
        self._records = queue.Queue()
        self.process = subprocess.Popen(
            [PI, "--mode", "rpc", *args], cwd=project, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as stdout:
            for line in stdout:
                self._records.put(json.loads(line))

    def _send(self, **record):
        self.process.stdin.write(json.dumps(record).encode() + b"\n")
        self.process.stdin.flush()

    def _until(self, kind):
        while (record := self._records.get(timeout=TIMEOUT))["type"] != kind:
            assert record["type"] != "extension_error", record
            if record.get("method") == "notify":
                self.notices.append(record["message"])
            elif record.get("method") == "select":
                self.menus.append(record["options"])
                answer = {"value": self.picks.pop(0)} if self.picks else {"cancelled": True}
                self._send(type="extension_ui_response", id=record["id"], **answer)
        return record

    def command(self, kind, **fields):
        self._send(type=kind, **fields)
        response = self._until("response")
        assert response["success"], response
        return response.get("data")

    def prompt(self, message):
        self.command("prompt", message=message)
        if not message.startswith("/"):
            self._until("agent_settled")

    def entries(self):
        return self.command("get_entries")["entries"]

    def report(self):
        self.prompt("/ullage")
        entry = self.entries()[-1]
        assert entry.get("customType") == "ullage-report", self.notices
        return entry["data"]["report"]

    def call_tool(self, **arguments):
        """The text that the model gets back."""
        self.prompt(f"call ullage_context {json.dumps(arguments)}")
        return self.command("get_messages")["messages"][-2]["content"][0]["text"]

    def choose(self, *rows):
        self.picks = list(rows)
        self.prompt("/ullage settings")

    def close(self):
        self.process.stdin.close()
        try:
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()


class Terminal:
    """pi in a tmux server of its own."""

    def __init__(self, project, *args):
        self._socket = project / f"tmux-{time.monotonic_ns()}"
        self._tmux("-f", os.devnull, "new-session", "-d", "-x", "100", "-y", "300", "-c", project, PI, *args)

    def _tmux(self, *args, check=True):
        command = ["tmux", "-u", "-S", self._socket, *args]
        return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=TIMEOUT, check=check).stdout

    def press(self, key):
        self._tmux("send-keys", key)

    def enter(self, text):
        self._tmux("send-keys", "-l", text)
        self.wait_for(re.escape(text))
        self.press("Enter")

    def resize(self, columns):
        self._tmux("resize-window", "-x", str(columns))

    def wait_for(self, pattern):
        deadline = time.monotonic() + TIMEOUT
        while not re.search(pattern, screen := self._tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline, f"no {pattern!r} in:\n{screen.strip()}"
            time.sleep(0.05)
        return screen

    def close(self):
        self._tmux("kill-server", check=False)
