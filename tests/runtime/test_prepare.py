"""context/prepare, for an agent that keeps its own history."""

import copy
import json
import subprocess

import pytest

from tests.engine.compaction.support import check
from tests.engine.guards.test_guards import api_key, stored_bytes
from tests.stand_ins.agent import Agent, holds
from tests.stand_ins.bodies import blocks
from tests.stand_ins.media import is_marked, mark
from tests.stand_ins.provider_rules import listed, size
from tests.support import ULLAGE, assistant, user
from ullage_client import Client

APIS = ["anthropic", "openai-chat", "openai-responses", "gemini", "bedrock-converse", "ollama"]


class Caller:
    """An unchanged agent: it sends its whole history, and adds the reply to the request that was really sent."""

    def __init__(self, server, name="anthropic", thinks=False, seed=0, **params):
        self.server, self.agent = server, Agent(name, seed, thinks)
        self.request = self.agent.loop(0)
        self.params = {"budget": 6000, "model": self.agent.model, "format": name} | params

    def prepare(self, request=None, **params):
        self.result = self.server.call("context/prepare", request=request or self.request, **self.params | params)
        check(self.agent, self.result["request"])
        return self.result["request"]

    def run(self, steps):
        """Returns on how many calls the text that had been sent changed."""
        breaks, before = 0, []
        for _ in range(steps):
            sent = copy.deepcopy(self.prepare())
            breaks, before = breaks + (listed(sent)[: len(before)] != before), copy.deepcopy(listed(sent))
            self.last_result = self.agent.step(sent, [60])[0]
            listed(self.request).extend(listed(sent)[len(before) :])
        return breaks

    def branch(self, keep, seed=1):
        other = copy.copy(self)
        other.agent, other.request = Agent(self.agent.name, seed, self.agent.thinks), copy.deepcopy(self.request)
        other.agent.numbers = iter(range(10_000 * seed, 10**9))
        del listed(other.request)[keep:]
        return other


def sessions(server):
    return [each["sessionId"] for each in server.call("session/list")["sessions"]]


@pytest.mark.parametrize("name", APIS)
def test_a_long_loop_stays_valid_small_and_cached_across_a_restart(server, start_server, name):
    caller = Caller(server, name, thinks=True)
    assert (caller.prepare(), caller.result["changed"]) == (caller.request, False)
    assert 0 < caller.run(100) <= 15
    sent, session = caller.prepare(), caller.result["sessionId"]
    assert size(sent) < 6000 < caller.result["originalTokens"]
    caller.server = start_server()
    assert (caller.prepare(), caller.result["sessionId"], caller.result["edits"]) == (sent, session, [])


@pytest.mark.parametrize("name", ["anthropic", "openai-chat", "bedrock-converse"])
def test_each_calls_own_prompt_parameters_and_marks_are_kept(server, name):
    caller = Caller(server, name)
    caller.run(60)
    sessions = set()
    for number in range(3):
        caller.run(1)
        request = copy.deepcopy(caller.request) | {"user": None if number else "a"}
        mark(name, listed(request)[-1])
        system = f"It is {number} o'clock."
        if name == "openai-chat":
            listed(request)[0]["content"] = system
        else:
            request["system"] = system if name == "anthropic" else [{"text": system}]
        sent = caller.server.call("context/prepare", request=request, **caller.params)
        sessions.add(sent["sessionId"])
        assert (sent["request"]["user"], holds(sent["request"], system)) == (request["user"], True)
        assert [is_marked(each) for each in listed(sent["request"])[-4:]] == [False, False, False, True]
    assert sessions == {caller.result["sessionId"]}


def test_a_fork_keeps_the_cached_prefix_and_never_sees_the_other_branch(server):
    caller = Caller(server, thinks=True, conversationId="same")
    caller.run(70)
    while caller.result["tokensAfter"] > 4200:  # so that the branch's first step has room
        caller.run(1)
    sent, keep = caller.prepare(), len(listed(caller.request))
    caller.run(60)
    latest = caller.prepare()
    rewound = caller.branch(keep)
    assert rewound.prepare() == sent
    rewound.run(1)
    assert listed(rewound.prepare())[: len(listed(sent))] == listed(sent)
    rewound.run(60)
    found = server.call("context/recall", sessionId=rewound.result["sessionId"], query=caller.last_result[:5])
    assert not holds([found, rewound.prepare()], caller.last_result)
    assert caller.prepare() == latest


def test_it_can_go_back_to_one_point_many_times_and_each_branch_survives_a_restart(server, start_server):
    caller = Caller(server, thinks=True)
    caller.run(40)
    branches = [caller.branch(61, seed) for seed in (1, 2, 3)]
    for branch in branches:
        branch.run(30)
    branches[0].branch(71, seed=4).run(2)
    before, restarted = [(each.prepare(), each.result["sessionId"]) for each in branches], start_server()
    for branch in branches:
        branch.server = restarted
    assert [(each.prepare(), each.result["sessionId"]) for each in branches] == before


def test_a_rewound_branch_is_stored_at_its_second_call(server, start_server):
    caller = Caller(server, thinks=True)
    caller.run(40)
    rewound = caller.branch(5)
    rewound.run(1)
    sent = rewound.prepare()
    rewound.server = start_server()
    assert (rewound.prepare(), rewound.result["edits"]) == (sent, [])


def test_sub_agents_that_share_a_prefix_take_turns(server):
    first = Caller(server, thinks=True)
    first.run(2)
    second = first.branch(5)
    for _ in range(50):
        first.run(1)
        second.run(1)
    assert first.result["sessionId"] != second.result["sessionId"]
    assert not holds(first.prepare(), second.last_result)


def test_an_edit_of_an_old_message_leaves_nothing_of_the_old_text(server):
    caller = Caller(server)
    listed(caller.request).extend([assistant("Which port?"), user("Use port 4711.")])
    caller.run(60)
    listed(caller.request)[2] = user("Use port 8080.")
    assert (holds(caller.prepare(), "4711"), holds(caller.prepare(), "8080")) == (False, True)


def test_a_last_message_that_changes_on_every_call_makes_no_forks(server):
    caller = Caller(server)
    for number in range(20):
        request = copy.deepcopy(caller.request)
        listed(request).append(user(f"It is minute {number}."))
        assert caller.prepare(request) == request
        caller.agent.step(caller.request, [5])
    assert len(sessions(server)) == 1


@pytest.mark.parametrize("name", APIS)
def test_nor_does_it_once_there_are_compactions_and_notes(server, start_server, name):
    caller, breaks, before, earlier = Caller(server, name), 0, [], {}
    cached = []
    for number in range(70):
        request = earlier[number] = copy.deepcopy(caller.request)
        listed(request).extend([*caller.agent.reply(request)[0], passing := caller.agent.user()])
        listed(caller.request)[:] = listed(request)[:-1]
        passing_text = blocks(passing)[0]["text"]
        if number == 60:
            caller.server = start_server()
        sent = listed(caller.prepare(request))
        breaks, before = (
            breaks + (sent[: len(before)] != before),
            sent[: max(n for n, each in enumerate(sent) if holds(each, passing_text))],
        )
        if number == 50:
            server.call("section/set", sessionId=caller.result["sessionId"], label="Rules", content="Never push.")
        assert holds(caller.result["request"], "Never push.") == (number > 50)
        cached = before if number <= 45 else cached
        listed(caller.request).append(caller.agent.user(5))
        caller.agent.step(caller.request, [150])
    assert (0 < breaks < 20, len(sessions(server))) == (True, 1)
    listed(earlier[45])[-1] = caller.agent.user()
    assert listed(caller.prepare(earlier[45]))[: len(cached)] == cached


def test_two_daemons_never_swap_their_callers_system_prompts(server, start_server):
    caller, servers = Caller(server), [server, start_server()]
    caller.run(3)
    for number in range(150):
        requests = [caller.request | {"system": f"Caller {each} at {number}."} for each in range(2)]
        for each, request in zip(servers, requests, strict=True):
            each.begin("context/prepare", request=request, **caller.params)
        assert [each.receive()["result"]["request"] for each in servers] == requests


def test_sections_and_reminders_reach_the_model(server):
    caller = Caller(server, thinks=True)
    caller.run(2)
    server.call("section/set", sessionId=caller.result["sessionId"], label="Rules", content="Never push.")
    server.call(
        "inject/add", sessionId=caller.result["sessionId"], rule={"trigger": "afterCompaction", "content": "Plan."}
    )
    assert caller.run(2) == 0
    assert holds(listed(caller.prepare()), "Never push.")
    caller.run(60)
    assert (holds(caller.prepare()["system"], "Never push."), holds(caller.prepare(), "Plan.")) == (True, True)


def test_guards_cover_system_notes(server, home):
    caller, key = Caller(server, thinks=True, guardAppends="redact"), api_key()
    caller.run(2)
    listed(caller.request).append({"role": "system", "content": f"The file changed: {key}"})
    assert not holds(caller.prepare(), key)
    assert [each["path"] for each in caller.result["warnings"]] == ["$.messages[5].content"]
    assert caller.run(3) == 0
    assert key.encode() not in stored_bytes(home)
    assert server.error("context/prepare", request=caller.request, guardAppends="reject").kind == "tripwire"


def test_a_secret_in_a_lone_string_is_neither_sent_nor_stored(server, home):
    key = api_key()
    request = {"model": "gpt-5", "input": f"Use {key}"}
    sent = server.call("context/prepare", request=request, guardAppends="redact")["request"]
    assert (holds(sent, "Use [REDACTED"), holds(sent, key), key.encode() in stored_bytes(home)) == (True, False, False)


@pytest.mark.parametrize("name", ["anthropic", "openai-responses"])
def test_keys_in_the_body_are_sent_but_never_stored(server, home, name):
    caller = Caller(server, name)
    field = "mcp_servers" if name == "anthropic" else "tools"
    own = caller.request.get(field, [])
    for token in ("first-token", "second-token"):
        keys = (
            {"authorization_token": token}
            if name == "anthropic"
            else {"authorization": token, "headers": {"X-Team": f"team-{token}"}}
        )
        caller.request[field] = [*own, {"type": "mcp", **keys}]
        assert caller.prepare()[field] == caller.request[field]
        caller.run(60)
        assert (caller.prepare()[field], caller.result["changed"]) == (caller.request[field], True)
        assert token.encode() not in stored_bytes(home)


def test_a_history_at_the_provider_passes_through(server):
    request = Agent("openai-responses").loop(30) | {"previous_response_id": "r"}
    assert server.call("context/prepare", request=request, budget=1000, recall=True)["request"] == request


@pytest.mark.parametrize(
    ("name", "url", "budget"),
    [
        ("gemini", "https://host/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse", 1_032_192),
        ("bedrock-converse", "/model/us.anthropic.claude-opus-4-5-20251101-v1%3A0/converse-stream", 183_616),
    ],
)
def test_the_url_names_the_model(server, name, url, budget):
    assert server.call("context/prepare", request=Agent(name).loop(1), url=url)["budget"] == budget


def renamed(value, old, new):
    if isinstance(value, dict):
        return {key: new if (key, each) == ("name", old) else renamed(each, old, new) for key, each in value.items()}
    return [renamed(each, old, new) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", APIS)
def test_recall_is_served_or_handled_and_is_mentioned_only_then(server, name):
    plain, caller = Caller(server, name), Caller(server, name, recall=True)
    plain.run(50)
    assert not holds(plain.prepare(), "ecall")
    caller.run(1)
    wanted = caller.last_result
    caller.run(70)
    sent = caller.prepare()
    assert (holds(sent, "ullage_recall"), holds(listed(sent), "ecall"), holds(sent, wanted)) == (True, True, False)
    assert holds(server.call("recall/tool", format=name)["tool"], "ullage_recall")
    reply, ids = caller.agent.reply(sent, [{"query": wanted[:40]}])
    reply = renamed(reply, "read", "ullage_recall")
    handled = server.call("recall/answer", sessionId=caller.result["sessionId"], messages=reply)["messages"]
    assert holds(handled, wanted)
    listed(caller.request).extend(
        [*reply, *renamed(caller.agent.results(ids, ["Unknown tool"]), "read", "ullage_recall")]
    )
    assert (holds(caller.prepare(), wanted), holds(caller.prepare(), "Unknown tool")) == (True, False)


@pytest.mark.parametrize(
    ("tool", "recall", "is_answered"),
    [
        ("mcp__x__ullage_recall_removed", True, True),
        ("ullage_recall_removed", False, False),
        ("ullage_recall", True, False),
    ],
)
def test_a_recall_tool_that_the_caller_declares_is_answered_only_if_it_is_lent(server, tool, recall, is_answered):
    caller = Caller(server, recall=recall)
    caller.run(1)
    caller.request["tools"] = renamed(caller.request["tools"], "read", tool)
    reply, ids = caller.agent.reply(caller.request, [{"handle": "m0"}])
    listed(caller.request).extend(renamed([*reply, *caller.agent.results(ids, ["A receipt"])], "read", tool))
    sent = caller.prepare()
    assert sent["tools"] == caller.request["tools"]
    assert (holds(sent, "[m0, user]"), holds(sent, "A receipt")) == (is_answered, not is_answered)


@pytest.mark.parametrize("asked", [{"query": "parser"}, {"handle": "m0-m9"}, {"handle": "m3"}])
def test_recall_never_quotes_a_message_that_the_same_request_replaces(server, asked):
    caller = Caller(server, recall=True)
    caller.run(1)
    caller.prepare()
    caller.prepare(caller.request | {"messages": [*listed(caller.request), user("My parser password is zebra.")]})
    listed(caller.request).append(user("Go on."))
    reply, ids = caller.agent.reply(caller.request, [asked])
    step = [*reply, *caller.agent.results(ids, ["Unknown tool"])]
    listed(caller.request).extend(renamed(step, "read", "ullage_recall"))
    sent = caller.prepare()
    assert (holds(sent, "Unknown tool"), holds(sent, "zebra")) == (False, False)


@pytest.mark.parametrize("name", APIS)
def test_a_second_compaction_before_the_reply_keeps_the_new_results(server, name):
    caller = Caller(server, name, thinks=True, budget=100_000)
    caller.run(40)
    [result] = caller.agent.step(caller.request, [500])
    assert all(holds(caller.prepare(budget=budget), result) for budget in (4000, 2400))


def test_callers_that_send_the_same_history_at_once_all_get_it_back(server):
    for number in range(15):
        request = {"model": "claude-opus-4-5", "messages": [user(f"Task {number}.")]}
        for _ in range(3):
            for _ in range(4):
                server.begin("context/prepare", request=request)
            assert [server.receive()["result"]["request"] for _ in range(4)] == [request] * 4
            request["messages"] += [assistant("Done."), user("More.")]


@pytest.mark.parametrize("name", ["anthropic", "bedrock-converse"])
def test_the_cache_mark_of_a_removed_message_goes_to_what_now_stands_there(server, name):
    caller = Caller(server, name)
    caller.run(60)
    mark(name, listed(caller.request)[20])
    marked = [n for n, each in enumerate(listed(caller.prepare())) if is_marked(each)]
    assert len(marked) == 1 and marked[0] < len(listed(caller.prepare())) - 2


def test_a_branch_has_the_sections_that_were_set_before_it_parted_and_no_later_ones(server):
    caller = Caller(server)
    caller.run(2)
    server.call("section/set", sessionId=caller.result["sessionId"], label="Early", content="Never push.")
    caller.run(3)
    keep = len(listed(caller.request)) - 2
    server.call("section/set", sessionId=caller.result["sessionId"], label="Late", content="Use tabs.")
    caller.run(3)
    branch = caller.branch(keep)
    branch.run(60)
    assert (holds(branch.prepare(), "Never push."), holds(branch.prepare(), "Use tabs.")) == (True, False)


def test_a_dry_run_gives_what_would_be_sent_and_changes_nothing(server):
    caller = Caller(server, thinks=True)
    caller.run(30)
    caller.request = caller.agent.loop(60)
    before = server.call("session/list")
    counted = caller.prepare(dryRun=True)
    assert (server.call("session/list"), caller.result["changed"]) == (before, True)
    assert caller.prepare() == counted


def test_late_usage_goes_to_the_call_that_it_names(server):
    caller = Caller(server, budget=100_000)
    caller.run(2)
    early, tokens = caller.result, caller.result["tokensAfter"]
    caller.run(20)
    usage = {"input_tokens": tokens, "output_tokens": 5}
    late = server.call("context/observe", sessionId=early["sessionId"], callId=early["callId"], usage=usage)
    assert late["snapshot"]["usedTokens"] == caller.result["tokensAfter"] > 3 * tokens


def test_a_replay_of_its_session_plays_the_agents_whole_history(server):
    (caller := Caller(server)).run(60)
    replay = server.call("context/replay", sessionId=caller.result["sessionId"], budget=6000)
    assert len(replay["timeline"]) == 59 and replay["compactions"] > 2


def test_seen_finds_an_agent_that_writes_no_transcript(warm_daemon, tmp_path):
    history = Agent("anthropic").loop(40)
    with Client(daemon=True) as client:
        client.call("context/prepare", {"request": history, "budget": 6000})
    seen = json.loads(subprocess.check_output([*ULLAGE, "seen", "--json"], cwd=tmp_path))
    sent = sum(each["tokens"] for each in seen["results"] if each["fate"] != "removed")
    assert 0 < sent < seen["snapshot"]["usedTokens"] and len(seen["results"]) == 40
