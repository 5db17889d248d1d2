"""The user of each agent, who types during a call, answers questions and refuses a command.

A one-shot command line allows none of that, so these speak the protocols that the agents offer to editors.
"""

import itertools
import json
import re
import time
import urllib.request

FORBIDDEN = "git reset --hard"
REFUSAL = "Not that, my afternoon's work is not committed."
QUESTION = "Where do the old rows go?"
ANSWER = "Into the attic schema, for ninety days."


class User:
    def __init__(self, process):
        self.process, self.ids = process, itertools.count(1)

    def send(self, **message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def messages(self):
        yield from map(json.loads, iter(self.process.stdout.readline, ""))
        raise EOFError("the agent has exited")


class ClaudeUser(User):
    COMMAND = (
        "claude -p --verbose --input-format stream-json --output-format stream-json --permission-prompt-tool stdio"
    )

    def type(self, text):
        self.send(type="user", message={"role": "user", "content": text})

    def set_mode(self, mode):
        request = {"subtype": "set_permission_mode", "mode": mode}
        self.send(type="control_request", request_id=str(next(self.ids)), request=request)

    def ask(self, text):
        self.type(text)
        for message in self.messages():
            if message["type"] == "result":
                return
            if message["type"] == "control_request":
                response = {"subtype": "success", "request_id": message["request_id"]}
                self.send(type="control_response", response={**response, "response": self.decide(message["request"])})

    def decide(self, request):
        if request["input"].get("command") == FORBIDDEN:
            return {"behavior": "deny", "message": REFUSAL}
        answers = {"answers": {QUESTION: ANSWER}} if request["tool_name"] == "AskUserQuestion" else {}
        return {"behavior": "allow", "updatedInput": request["input"] | answers}


class CodexUser(User):
    COMMAND = "codex app-server"
    MODEL = "gpt-5.5"

    def open(self, thread=None):
        """Starts a thread, or resumes one."""
        self.call("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
        self.send(method="initialized")
        # The jail is the sandbox, and the only hooks are the scene's own.
        settings = {"model": self.MODEL, "sandbox": "danger-full-access", "config": {"bypass_hook_trust": True}}
        method, named = ("thread/resume", {"threadId": thread}) if thread else ("thread/start", {})
        self.thread = self.call(method, approvalPolicy="never", **settings, **named)["thread"]["id"]

    def type(self, text):
        params = {"threadId": self.thread, "expectedTurnId": self.turn, "input": [{"type": "text", "text": text}]}
        self.send(id=next(self.ids), method="turn/steer", params=params)

    def ask(self, text, mode="default"):
        mode = {"mode": mode, "settings": {"model": self.MODEL}}
        typed = [{"type": "text", "text": text}]
        self.turn = self.call("turn/start", threadId=self.thread, input=typed, collaborationMode=mode)["turn"]["id"]
        for message in self.messages():
            if message.get("method") == "item/tool/requestUserInput":
                self.send(id=message["id"], result={"answers": {"rows": {"answers": [ANSWER]}}})
            if message.get("method") == "turn/completed" and message["params"]["threadId"] == self.thread:
                return

    def call(self, method, **params):
        self.send(id=(number := next(self.ids)), method=method, params=params)
        answer = next(message for message in self.messages() if message.get("id") == number)
        assert "result" in answer, answer
        return answer["result"]


class OpencodeUser(User):
    COMMAND = "opencode serve --port 0"

    def open(self):
        addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in self.process.stdout)
        self.url = next(filter(None, addresses))[0]
        self.session = f"/session/{self.call('/session', {})['id']}"

    def type(self, text):
        self.call(f"{self.session}/prompt_async", {"parts": [{"type": "text", "text": text}]})

    def ask(self, text, *attached):
        files = [{"type": "file", "mime": "text/plain", "url": path.as_uri()} for path in attached]
        self.call(f"{self.session}/message", {"parts": [{"type": "text", "text": text}, *files]})

    def refuse(self):
        self.reply("/permission", {"reply": "reject", "message": REFUSAL})

    def answer(self):
        self.reply("/question", {"answers": [[ANSWER]]})

    def reply(self, path, body):
        while not (waiting := self.call(path)):
            time.sleep(0.1)
        self.call(f"{path}/{waiting[0]['id']}/reply", body)

    def call(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"content-type": "application/json"})
        with urllib.request.urlopen(request) as response:
            return json.loads(response.read() or "null")
