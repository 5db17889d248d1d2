"""A loopback stand-in for both providers. It rejects what they would."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.stand_ins.agent import Agent
from tests.stand_ins.provider_rules import CHECKS, size

APIS = {"/v1/messages": "anthropic", "/v1/chat/completions": "openai-chat", "/v1/responses": "openai-responses"}


class Provider(ThreadingHTTPServer):
    """`script` holds what to do on the next requests: a status, "empty", "cut", "slow", "junk", "refusal", a list of
    calls, or a function of the request that returns one of these. A dict gives the reply's `text`, or its `tool` and
    `calls`."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.keys, self.rejected = [], [], [], []
        self.default = None
        self.window, self.thinks, self.reports_usage = 100_000, False, True
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that timed out has hung up."""

    def answer(self, api, request):
        try:
            CHECKS[api](request)
            assert size(request) <= self.window, "prompt is too long for the maximum context length"
        except AssertionError as error:
            self.rejected.append(str(error))
            return 400, {"error": {"type": "invalid_request_error", "message": str(error)}}
        self.requests.append(request)
        action = self.script.pop(0) if self.script else self.default
        if callable(action):
            action = action(request)
        if action == "slow":
            time.sleep(3)
        if isinstance(action, int) or action == "junk":
            return (200, {}) if action == "junk" else (action, {"error": {"message": json.dumps(request)}})
        agent = Agent(api, thinks=self.thinks)
        agent.numbers = iter(range(100 * len(self.requests), 10**9))
        text = " " if action == "empty" else f"Summary {len(self.requests)}."
        wanted = action if isinstance(action, dict) else {"calls": action if isinstance(action, list) else []}
        reply, _ = agent.reply(request, wanted.get("calls", []), wanted.get("text", text))
        reply = json.loads(json.dumps(reply).replace('"name": "read"', f'"name": "{wanted.get("tool", "read")}"'))
        prompt, output, is_cut = size(request), size({"messages": reply}), action == "cut"
        usage = {"input_tokens": prompt, "output_tokens": output}
        if action == "refusal" and api != "anthropic":
            refusal = {"refusal": "No.", "content": None}
            reply[-1] |= refusal if api == "openai-chat" else {"content": [{"type": "refusal", "refusal": "No."}]}
        if api == "anthropic":
            return 200, {
                **reply[0],
                "type": "message",
                "stop_reason": "max_tokens" if is_cut else "refusal" if action == "refusal" else "end_turn",
                "usage": usage,
            }
        if api == "openai-responses":
            return 200, {"output": reply, "status": "incomplete" if is_cut else "completed", "usage": usage}
        choice = {"index": 0, "message": reply[0], "finish_reason": "length" if is_cut else "stop"}
        return 200, {
            "choices": [choice],
            "usage": {"prompt_tokens": prompt, "completion_tokens": output} if self.reports_usage else None,
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.keys.append(self.headers["x-api-key"] or self.headers["authorization"])
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, answer = self.server.answer(APIS[self.path], request)
        body = json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(body),
            "retry-after-ms": 1,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
