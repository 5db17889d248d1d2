"""A loopback provider for five APIs, streamed or not. It plays a model that calls a tool `steps` times and then stops.

    with StreamingProvider(steps=40, window=8000) as provider:
        run_an_agent(base_url=provider.url)  # Its tool is `read(path)`. The last reply says DONE.
        assert not provider.rejected and not provider.overflows
        print(provider.bill.total, [call.tokens for call in provider.answered])

It tells the API by the end of the path, so any prefix will do. Other paths get a 200 that names the method and path.
"""

import json
import re
import select
import threading
import time
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

from tests.stand_ins.bodies import objects
from tests.stand_ins.cache_bill import CacheBill
from tests.stand_ins.provider_rules import CHECKS, size
from tests.stand_ins.replies import WRITERS, Reply, failed_response

DONE = "All done."
PATHS = {
    "anthropic": r"/messages$",
    "openai-chat": r"/chat/completions$",
    "openai-responses": r"/responses$",
    "gemini": r"/models/(?P<model>[^/]+):(generateContent|(?P<stream>streamGenerateContent))$",
    "bedrock-converse": r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$",
}

ABOUT_THE_MODEL = r"GET .*(/v[01]/models|/props\?model=.*|/api/ps)|POST .*/api/generate"


class Say(NamedTuple):
    """A reply: a text, and perhaps a call of `tool`."""

    text: str
    tool: str | None = None
    arguments: dict | None = None


class Fail(NamedTuple):
    status: int
    body: dict


@dataclass
class Call:
    """One HTTP request. `api` and `request` are None on a path that is not a model's. `step` counts from 1."""

    method: str
    path: str
    headers: Message
    body: bytes
    api: str | None = None
    request: dict | None = field(default=None, repr=False)
    model: str = ""
    streams: bool = False
    step: int = 0
    tokens: int = 0


def refusal(api, message, code=None):
    if api == "bedrock-converse":
        return Fail(400, {"message": message})
    if api == "gemini":
        return Fail(400, {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}})
    error = {"type": "invalid_request_error", "message": message}
    if api == "anthropic":
        return Fail(400, {"type": "error", "error": error})
    return Fail(400, {"error": {**error, "param": None, "code": code}})


def overflow(api, tokens, window):
    too_long = f"prompt is too long: {tokens} tokens > {window} maximum"
    message = {
        "anthropic": too_long,
        "bedrock-converse": f"The model returned the following errors: {too_long}",
        "gemini": f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).",
        "openai-chat": f"This model's maximum context length is {window} tokens. However, your messages resulted in "
        f"{tokens} tokens. Please reduce the length of the messages.",
        "openai-responses": "Your input exceeds the context window of this model. Please adjust your input.",
    }[api]
    return refusal(api, message, "context_length_exceeded")


class StreamingProvider(ThreadingHTTPServer):
    """Each attribute may be changed between requests.

    - `tool` and `arguments(step)` make each call. A request that does not name the tool is answered with DONE at once.
    - `thinks`: every reply has signed thinking. Without it, only the replies to requests that turn thinking on.
    - `script` maps a step to what the model does there instead: a `Say`, a `Fail`, a list of a stream's events, or a
      function of the `Call` that gives one of these or None. Each entry is used once. A number among the events is a
      pause, in seconds.
    - `about` maps a path with which a client asks for the window to its answer: JSON, a `Fail`, or a function of the
      `Call`. The default is a 404. Those requests are in `probes`, and not in `calls`.
    - `flowing`: clear it, and a stream stops before its last event until it is set again. `caller_left` is set if the
      caller hangs up meanwhile.
    - `calls` has every request, `answered` those that got a reply, `overflows` those over the window, and `rejected`
      the rules that were broken.
    """

    daemon_threads = True

    def __init__(self, steps=3, window=1_000_000, thinks=False, tool="read", arguments=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.steps, self.window, self.thinks, self.tool = steps, window, thinks, tool
        self.arguments = arguments or (lambda step: {"path": f"src/file_{step}.py"})
        self.script, self.bill, self.about, self.probes = {}, CacheBill(), {}, []
        self.calls, self.answered, self.overflows, self.rejected = [], [], [], []
        self.flowing, self.caller_left, self._lock = threading.Event(), threading.Event(), threading.Lock()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def answer(self, call):
        """A status, and either a JSON value or a list of a stream's events."""
        if re.fullmatch(ABOUT_THE_MODEL, f"{call.method} {call.path}"):
            self.probes.append(call)
            about = self.about.get(call.path, Fail(404, {}))
            return about if isinstance(about, Fail) else (200, about(call) if callable(about) else about)
        self.calls.append(call)
        path = unquote(call.path.partition("?")[0])
        matches = [(api, match) for api, pattern in PATHS.items() if (match := re.search(pattern, path))]
        if call.method != "POST" or not matches:
            return 200, {"method": call.method, "path": call.path, "input_tokens": len(call.body) // 4}
        call.api, match = matches[0]
        try:
            self._read(call, match.groupdict())
        except (AssertionError, ValueError, LookupError, TypeError, AttributeError) as error:
            self.rejected.append(str(error))
            return refusal(call.api, str(error).replace("voided thinking", "Invalid `signature` in `thinking` block"))
        if call.tokens > self.window:
            self.overflows.append(call)
            failure = overflow(call.api, call.tokens, self.window)
            if call.streams and call.api == "openai-responses":
                return 200, failed_response(call.model, failure.body["error"])
            return failure
        move = self.script.pop(call.step, None)
        move = (move(call) if callable(move) else move) or self._usual_move(call)
        if isinstance(move, Fail):
            return move
        return 200, self._reply(call, move) if isinstance(move, Say) else move

    def _read(self, call, from_path):
        call.request = request = json.loads(call.body)
        if isinstance(request.get("input"), str):
            request["input"] = [{"role": "user", "content": request["input"]}]
        call.model = from_path.get("model") or request["model"]
        call.streams = bool(from_path.get("stream") or request.get("stream"))
        CHECKS[call.api](request, model=call.model)
        # A fitted request has lost its early steps, so the newest one tells how far the model is.
        done = re.findall(rb'"c(\d+)"|\[step (\d+)\]', call.body)
        call.step = 1 + max((int(by_id or by_text) for by_id, by_text in done), default=0)
        call.tokens = size(request)

    def _usual_move(self, call):
        if call.step > self.steps or not any(each.get("name") == self.tool for each in objects(call.request)):
            return Say(DONE)
        return Say(f"[step {call.step}] I will look further.", self.tool, self.arguments(call.step))

    def _reply(self, call, say):
        thinking = call.request.get("additionalModelRequestFields", call.request).get("thinking")
        thinks = self.thinks or (thinking and thinking.get("type") != "disabled")
        thought = f"What is left after {call.step - 1} steps? The next file may tell." if thinks else None
        with self._lock:
            read, written = self.bill.charge(call.request)
            self.answered.append(call)
        made = (say.tool, say.arguments or {}) if say.tool else None
        whole, events = WRITERS[call.api](
            Reply(call.request, call.model, call.step, say.text, made, thought, read, written)
        )
        return events if call.streams else whole


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.server.caller_left.set()

    def respond(self):
        call = Call(self.command, self.path, self.headers, self.read_body())
        status, answer = self.server.answer(call)
        self.send_response(status)
        self.send_header("request-id", f"req_{len(self.server.calls)}")
        if isinstance(answer, list):
            self.send_stream(call, answer)
            return
        body = json.dumps(answer).encode()
        if status != 200:
            self.send_header("retry-after-ms", "1")
            if call.api == "bedrock-converse":
                self.send_header("x-amzn-errortype", "ThrottlingException" if status == 429 else "ValidationException")
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_POST = do_GET = do_HEAD = do_PUT = do_DELETE = respond

    def read_body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers["content-length"] or 0))
        body = b""
        while length := int(self.rfile.readline(), 16):
            body += self.rfile.read(length + 2)[:-2]
        self.rfile.readline()
        return body

    def send_stream(self, call, events):
        is_aws = call.api == "bedrock-converse"
        self.send_header("content-type", "application/vnd.amazon.eventstream" if is_aws else "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events[:-1]:
            (self.send_chunk if isinstance(event, bytes) else time.sleep)(event)
        while not self.server.flowing.wait(0.01):
            # A caller sends nothing while it reads a reply, so a readable socket has been closed.
            if select.select([self.connection], [], [], 0)[0]:
                raise ConnectionResetError
        self.send_chunk(events[-1])
        self.send_chunk(b"")

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def log_message(self, *arguments):
        pass
