"""What a real agent was told once must still reach the provider after five compactions, in its own role."""

import json
import re
from collections import defaultdict

import pytest

from tests.agents import briefings
from tests.stand_ins.bodies import blocks, listed, objects

CALLS = {"tool_use", "function_call", "tool_search_call"}
RESULTS = {"tool_result", "function_call_output", "tool_search_output"}
MORE = pytest.mark.more_agents
# Each budget is about twice the request that ends the briefing, so all that is in force fits with room to spare.
RUNS = [
    pytest.param("claude", "40k", {"model": "claude-opus-5-6"}, id="claude-opus"),
    pytest.param("claude", "55k", {"model": "claude-sonnet-4-5"}, id="claude-sonnet"),
    pytest.param("codex", "35k", {}, id="codex"),
    # Gemini CLI masks old results itself once its history nears 80k, so its run has to end before that.
    pytest.param("gemini", "26k", {}, id="gemini", marks=MORE),
    pytest.param("opencode", "28k", {}, id="opencode", marks=MORE),
]


@pytest.mark.parametrize(("agent", "budget", "options"), RUNS, indirect=["agent"])
def test_what_was_sent_once_outlasts_five_compactions(agent, budget, options, tmp_path):
    played = briefings.play(getattr(briefings, f"brief_{agent}"), agent, tmp_path, budget, **options)
    found = faults(played)
    assert not found, "\n".join([f"The requests are in {tmp_path / 'played.json'}", *found])
    if agent == "claude":
        assert all(request["thinking"]["type"] != "disabled" for request in played["requests"])


def faults(played):
    """All of them, since a run is slow. Each is given once, with the first request that shows it."""
    requests = [Request(body) for body in played["requests"]]
    first = {}
    for check in (check_kept, check_dropped, check_roles, check_calls, check_replies, check_loaded_tool):
        for number, fault in check(played, requests):
            first.setdefault(fault, number)
    found = [f"request {number} of {len(requests)}: {fault}" for fault, number in first.items()]
    found += [f"rejected: {reason}" for reason in sorted(set(played["rejected"]))]
    if len(played["compactions"]) < briefings.COMPACTIONS:
        found.append(f"only {len(played['compactions'])} compactions")
    return found if played["finished"] else [*found, "the agent did not finish"]


class Request:
    """A body's text by role: `told` (by the user or the agent), `reply`, `call` or `result`. And its calls by id."""

    def __init__(self, body):
        self.body, self.calls, self.replies = body, {}, []
        texts = defaultdict(list, told=[json.dumps(body.get("system"))])
        for message in listed(body):
            for part in blocks(message) if "role" in message else [message]:
                if part.get("type") in CALLS or "functionCall" in part:
                    role, call = "call", part.get("functionCall", part)
                    arguments = [call.get(key) for key in ("name", "input", "arguments", "args")]
                    self.calls[call.get("call_id") or call["id"]] = arguments
                elif part.get("type") in RESULTS or "functionResponse" in part:
                    role = "result"
                elif part.get("type") in ("thinking", "reasoning") or part.get("thought"):
                    continue
                elif message.get("role") in ("assistant", "model"):
                    role = "reply"
                    self.replies += part.get("text", "").splitlines()
                else:
                    role = "told"
                texts[role].append(json.dumps(part, ensure_ascii=False))
        self.texts = {role: "\n".join(parts) for role, parts in texts.items()}

    def roles(self, line):
        return {role for role, text in self.texts.items() if line in text}

    def has(self, text):
        """Line by line, because agents number and indent what they quote."""
        return all(self.roles(line) for line in text.splitlines())

    def has_job(self, job):
        """A short number is an id only where it is called one."""
        pattern = rf"(?i)(?:id|running|job|session)\W+{job}\b" if job.isdigit() else re.escape(job)
        return any(re.search(pattern, text) for text in self.texts.values())


def from_first(name, present):
    if True not in present:
        yield len(present) - 1, f"{name}: never arrived whole"
    elif False in present[present.index(True) :]:
        yield present.index(False, present.index(True)), f"{name}: lost, or no longer whole"


def check_kept(played, requests):
    for name, text in played["kept"].items():
        has = Request.has_job if name == "job id" else Request.has
        yield from from_first(name, [has(request, text) for request in requests])


def check_dropped(played, requests):
    for name, text in played["dropped"].items():
        if not any(request.has(text) for request in requests):
            yield len(requests) - 1, f"{name}: never arrived"
        elif requests[-1].has(text):
            yield len(requests) - 1, f"{name}: still there, though no longer in force"


def check_roles(played, requests):
    """What came only in tool results stays only there, and what the model was told does not become a result."""
    untouched = requests[: min(played["compactions"], default=len(requests))]
    lines = {name: text.splitlines()[-1] for name, text in played["kept"].items() if name != "job id"}
    for name, line in {**lines, "file text": briefings.FILE_TEXT}.items():
        arrived = next((roles for request in requests if (roles := request.roles(line))), set())
        original = arrived.union(*(request.roles(line) for request in untouched))
        for number, request in enumerate(requests):
            roles = request.roles(line)
            if original == {"result"} and roles - original:
                yield number, f"{name}: stands outside tool results"
            if original == {"told"} and roles and "told" not in roles:
                yield number, f"{name}: no longer in the user's or the system's role"


def check_calls(played, requests):
    made = {}
    for number, request in enumerate(requests):
        if request.roles("<ullage-step"):
            yield number, "a step was rewritten as text"
        if number in played["compactions"] and len(request.calls) < 2:
            yield number, "the last steps are no longer calls"
        for call_id, call in request.calls.items():
            if made.setdefault(call_id, call) != call:
                yield number, f"a call of {call[0]} has other arguments than the model gave"


def check_replies(played, requests):
    said = {"", *(line for text in played["said"] for line in text.splitlines())}
    for number, request in enumerate(requests):
        for line in set(request.replies) - said:
            yield number, f"a made-up reply: {line[:60]!r}"


def check_loaded_tool(played, requests):
    """Claude's deferred tool is loaded by a reference to it, and Codex's by its schema in a search's output."""

    def loads(each):
        if each.get("type") == "tool_search_output":
            return any(tool.get("name") == played["loaded"] for tool in objects(each["tools"]))
        return each.get("type") == "tool_reference" and each["tool_name"] == played["loaded"]

    if played["loaded"]:
        yield from from_first("deferred tool", [any(map(loads, objects(listed(each.body)))) for each in requests])
