"""What the tests of the fitting contract share."""

import copy
import json
import re

from tests.stand_ins.agent import MISTRAL, holds
from tests.stand_ins.bodies import blocks, is_reply, listed, objects
from tests.stand_ins.busy_agent import UNKNOWN
from tests.stand_ins.conversations import takes_a_mark
from tests.stand_ins.media import is_marked
from tests.stand_ins.provider_rules import CHECKS
from tests.stand_ins.sdk_validation import VALIDATORS, validate
from tests.stand_ins.signatures import thinking_in

DIGEST = re.compile("<ullage-digest>.*?</ullage-digest>", re.DOTALL)
RESULT = re.compile('"tool_result"|"toolResult"|"functionResponse"|"function_call_output"')


def fit(server, **params):
    server.begin("context/fit", **params)
    reply = server.receive()
    assert "result" in reply or reply["error"].get("data", {}).get("kind") == "cannotFit", reply
    return reply.get("result") or reply["error"]["data"]


def errors(linted):
    return [problem for problem in linted["problems"] if problem["severity"] == "error"]


def check(agent, request):
    CHECKS[agent.name](request, model=agent.model)
    # The SDKs refuse a kind of block that they do not know, so those are left out.
    if agent.name in VALIDATORS and UNKNOWN in json.dumps(request):
        request = copy.deepcopy(request)
        for message in listed(request):
            blocks(message)[:] = [block for block in blocks(message) if UNKNOWN not in block]
    validate(agent.name, request)


def substance(message):
    """Its blocks, less those that a fit may strip or move: Claude's thinking and cache marks."""
    # A plain string becomes a block when it is marked, and formats name that block's type differently.
    ignored = ("type", "cache_control", "prompt_cache_breakpoint")
    return [
        {key: value for key, value in block.items() if key not in ignored}
        for block in blocks(message)
        if not thinking_in(block) and "cachePoint" not in block
    ]


def keeps(agent, messages, message):
    """Where the roles must alternate, a message may have been joined to its neighbours."""
    if message in messages:
        return True
    if agent.model == MISTRAL and isinstance(message["content"], str):
        return holds([each for each in messages if each["role"] == message["role"]], message["content"])
    wanted, alike = (
        substance(message),
        [substance(each) for each in messages if each.get("role") == message.get("role")],
    )
    if agent.name == "bedrock-converse" or agent.model == MISTRAL:
        return any(each[start : start + len(wanted)] == wanted for each in alike for start in range(len(each)))
    return (is_reply(message) or "cache-marks" in agent.habits) and bool(wanted) and wanted in alike


def tail_is_marked(messages):
    """A reminder that ullage adds after the tail needs no mark of its own."""
    inputs = [message for message in messages if takes_a_mark(message)]
    is_reminder = [blocks(each) and blocks(each)[0].get("text", "").startswith("<system-reminder>") for each in inputs]
    return is_marked(inputs[max(place for place, skipped in enumerate(is_reminder) if not skipped) :])


def assert_unknown_blocks_follow_their_steps(agent, after):
    """What a reply said can outlive it, but a block that ullage does not know never stays without its reply."""
    replies = json.dumps([each for each in after if is_reply(each)])
    for text, label in agent.unknown:
        assert label not in json.dumps(after) or json.dumps(text)[1:-1] in replies, label


def assert_roles_are_kept(before, after):
    """Each of the agent's texts opens with a tag of its own, so it shows where each has gone."""

    def tags_by_place(messages):
        found = {"reply": set(), "result": set(), "user": set()}
        for message in messages:
            for block in blocks(message) or [message]:
                written = json.dumps(block, ensure_ascii=False)
                is_result = message.get("role") in ("tool", "toolResult") or RESULT.search(written[:200])
                place = "result" if is_result else "reply" if is_reply(message) else "user"
                found[place] |= set(re.findall(r"«\d+", re.sub("<ullage-digest>.*</ullage-digest>", "", written)))
        return found

    was, now = tags_by_place(before), tags_by_place(after)
    assert all(now[place] <= was[place] for place in now)
    assert not any(tag + " " in text for tag in was["result"] for text in digests(after))
    said = [block for each in after if is_reply(each) for block in blocks(each) if block.get("text")]
    assert all(re.search(r"«\d+|\d+»", block["text"]) for block in said), "a made-up reply"


def digests(messages):
    texts = [each.get(key) for each in objects(messages) for key in ("text", "content")]
    return [found for text in texts if isinstance(text, str) for found in DIGEST.findall(text)]


def check_all_but_turns(agent, request):
    """Only some servers need the roles to take turns. So a fit keeps them doing so, but lint does not make them."""
    try:
        check(agent, request)
    except AssertionError as error:
        if not re.search("not alternate|is not first|user after user|assistant after assistant", str(error)):
            raise
