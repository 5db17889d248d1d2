"""What `ullage proxy` adds to a model call: `python -m tests.benchmarks.proxy`."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median

from tests.benchmarks.speed import ULLAGE, Pipe, row, seconds
from tests.stand_ins.replies import Reply, anthropic
from tests.support import assistant, user

MODEL, MESSAGES, ROUNDS = "claude-sonnet-4-5", 900, 40
ECHO = "import json,sys\nfor line in sys.stdin: print(json.dumps({'result':json.loads(line)['params']}),flush=True)"


class InstantProvider(BaseHTTPRequestHandler):
    """Parses nothing, so that its own time does not drown the proxy's."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        tokens = len(self.rfile.read(int(self.headers["content-length"]))) // 4
        events = b"".join(anthropic(Reply({}, MODEL, 1, "Done.", None, None, 0, tokens))[1])
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(events)))
        self.end_headers()
        self.wfile.write(events)

    def log_message(self, *arguments):
        pass


def step(number):
    call = {"type": "tool_use", "id": f"c{number}", "name": "read", "input": {"path": f"src/file_{number}.py"}}
    text = "".join(f"def check_{number}_{line}(value): return value > {line}\n" for line in range(26))
    return [assistant([call]), user([{"type": "tool_result", "tool_use_id": call["id"], "content": text}])]


def history(task):
    """Each measurement needs its own task. To repeat a stored history is to rewind, which forks on every call."""
    return [user(task), *(message for number in range(MESSAGES // 2) for message in step(number))]


def post(connection, body):
    connection.request("POST", "/v1/messages", body)
    assert b"message_stop" in connection.getresponse().read()


def measure(name, upstream, *options):
    """Each call has one more step than the last, as an agent's has."""
    messages = history(f"Proxy, {name}")
    request = {"model": MODEL, "max_tokens": 1000, "stream": True, "messages": messages}
    command = [ULLAGE, "proxy", "--upstream", f"http://{upstream}", *options]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as proxy,
        Pipe([sys.executable, "-c", ECHO]) as echo,
    ):
        proxied = HTTPConnection(proxy.stdout.readline().strip().removeprefix("http://"))
        direct = HTTPConnection(upstream)

        def one_round(number):
            messages.extend(step(MESSAGES + number))
            body = json.dumps(request).encode()
            added = seconds(lambda: post(proxied, body)) - seconds(lambda: post(direct, body))
            return added, seconds(lambda: echo.call("echo", request=request))

        try:
            samples = [one_round(number) for number in range(ROUNDS)]
        finally:
            proxy.terminate()
        assert f"{ROUNDS} model calls" in proxy.stderr.read(), "some calls were not fitted"
    row(f"Added by the proxy, {name} / an echo of the request", *map(median, zip(*samples, strict=True)), "at most 3×")


def measure_prepare(name, **params):
    messages = history(f"Prepare, {name}")
    request, samples = {"model": MODEL, "max_tokens": 1000, "messages": messages}, []
    with Pipe() as server, Pipe([sys.executable, "-c", ECHO]) as echo:
        for number in range(ROUNDS):
            messages.extend(step(MESSAGES + number))
            prepare = seconds(lambda: server.call("context/prepare", request=request, **params))
            samples.append((prepare, seconds(lambda: echo.call("echo", request=request))))
    row(f"`context/prepare`, {name} / an echo of the request", *map(median, zip(*samples, strict=True)), "at most 2×")


def main():
    print("| Work / yardstick | Measured | Ratio | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home, ThreadingHTTPServer(("127.0.0.1", 0), InstantProvider) as provider:
        os.environ.clear()
        os.environ.update(HOME=home, ULLAGE_HOME=home)
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        upstream = f"127.0.0.1:{provider.server_port}"
        measure_prepare("returned unchanged", contextWindow=1_000_000)
        measure_prepare("fitted to 60k", budget=60_000)
        try:
            measure("sent unchanged", upstream, "--context-window", "1M")
            measure("fitted to 60k", upstream, "--budget", "60k")
        finally:
            subprocess.run([ULLAGE, "daemon", "stop"], stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
