"""A server for what the real one cannot be made to do on cue: stall, die, and call its client."""

import json
import os
import sys

heard = []
waiting = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin:
    message = json.loads(line)
    method, params, request_id = message.get("method"), message.get("params"), message.get("id")
    heard.append(message)
    if method is None:
        send(id=waiting.pop(request_id), result=message)
    elif method == "echo":
        send(id=request_id, result=params)
    elif method == "heard":
        send(id=request_id, result={"messages": heard, "pid": os.getpid()})
    elif method in ("work", "stall"):
        for step in ({"kind": "begin", "title": "Reading"}, {"kind": "report", "percentage": 50}, {"kind": "end"}):
            if "workDoneToken" in params:
                send(method="$/progress", params={"token": params["workDoneToken"], "value": step})
        if method == "work":
            send(id=request_id, result={})
    elif method == "$/cancelRequest":
        send(id=params["id"], error={"code": -32800, "message": "Cancelled."})
    elif method == "ask":
        waiting[f"ask-{request_id}"] = request_id
        send(id=f"ask-{request_id}", method=params["method"], params=params.get("params"))
        if params.get("thenCancel"):
            send(method="$/cancelRequest", params={"id": f"ask-{request_id}"})
    elif method == "tell":
        for number in range(params["count"]):
            send(method="told", params={"number": number})
        send(id=request_id, result={})
    elif method == "babble":
        print("Welcome!", flush=True)
    elif method == "die":
        sys.exit("out of luck")
