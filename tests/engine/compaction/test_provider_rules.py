"""The checker that judges every fitted request is itself held to real requests, and to a broken sample of each rule."""

import ast
import json
import re

import pytest

from tests.stand_ins.agent import MISTRAL, MODELS, THINKERS, Agent
from tests.stand_ins.media import image, png
from tests.stand_ins.provider_rules import CHECKS, listed, size
from tests.stand_ins.sdk_validation import VALIDATORS, validate
from tests.support import ROOT, assistant, user

GO, DONE, NOTE = user("Go."), assistant("Done."), {"role": "system", "content": "Note."}
EFFORT = {"role": "system", "content": [], "output_config": {"effort": "low"}}
HALF_AN_EMOJI = "\ud83d"


def body(name, *messages, **fields):
    key = {"gemini": "contents", "openai-responses": "input"}.get(name, "messages")
    return name, fields.pop("model", MODELS[name]), {key: list(messages), **fields}


def edited(name, edit, **fields):
    """A loop of three steps with thinking, after `edit` has changed its messages."""
    request = Agent(name, thinks=True).loop(3, words=5) | fields
    edit(listed(request))
    return name, THINKERS[name], request


def without_thinking(*places):
    return lambda messages: [messages[place]["content"].pop(0) for place in places]


def claude(*messages, **fields):
    return body("anthropic", *messages, **fields)


def text(words="x", **more):
    return {"type": "text", "text": words, **more}


def marked(**ttl):
    return text(cache_control={"type": "ephemeral", **ttl})


def use(call_id="a", kind="tool_use"):
    return {"type": kind, "id": call_id, "name": "f", "input": {}}


def result(call_id="a", kind="tool_result", **more):
    return {"type": kind, "tool_use_id": call_id, "content": "ok", **more}


USE, RESULT, RUNNING = assistant([use()]), user([result()]), user([result(status="running")])
SEARCH, FOUND = use("s", "server_tool_use"), result("s", "web_search_tool_result")
LOADS = user([result(content=[{"type": "tool_reference", "tool_name": "g"}])])
WAIT = [{"type": "wait_20261101", "name": "wait"}]
COMPACTION = {"type": "compaction", "content": "x"}
DROP_BLOCK = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def chat(*messages, **fields):
    return body("openai-chat", *messages, **fields)


def calling(call_id="abcdefghi", arguments="{}"):
    function = {"name": "f", "arguments": arguments}
    return {**assistant(None), "tool_calls": [{"id": call_id, "type": "function", "function": function}]}


def tool(call_id="abcdefghi"):
    return {"role": "tool", "tool_call_id": call_id, "content": "ok"}


def responses(*items, **fields):
    return body("openai-responses", *items, **fields)


CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}
REASONING = {"type": "reasoning", "id": "rs_abc", "summary": []}
REFERENCE = {"type": "item_reference", "id": "fc_abc"}


def gemini(*contents, **fields):
    """Each content is a list of a role and its parts."""
    return body("gemini", *({"role": role, "parts": parts} for role, *parts in contents), **fields)


def function_call(signature="skip_thought_signature_validator", **more):
    return {"functionCall": {"name": "f", "args": {}, **more}, "thoughtSignature": signature}


def function_response(**more):
    return {"functionResponse": {"name": "f", "response": {}, **more}}


X = {"text": "x"}
ASKS, SAYS, CALLS, ANSWERS = ["user", X], ["model", X], ["model", function_call()], ["user", function_response()]


def bedrock(*messages, **fields):
    """Each message is a list of a role and its blocks."""
    fields.setdefault("toolConfig", {"tools": [SPEC]})
    given = {key: value for key, value in fields.items() if value is not None}
    return body("bedrock-converse", *({"role": role, "content": blocks} for role, *blocks in messages), **given)


def tool_use(**more):
    return {"toolUse": {"toolUseId": "a", "name": "f", "input": {}, **more}}


def tool_result(**more):
    return {"toolResult": {"toolUseId": "a", "content": [X], **more}}


def document(data="AAAA"):
    return {"document": {"format": "txt", "name": "d", "source": {"bytes": data}}}


SPEC = {"toolSpec": {"name": "f", "inputSchema": {"json": {}}}}
POINT, HOUR = {"cachePoint": {"type": "default"}}, {"cachePoint": {"type": "default", "ttl": "1h"}}
USES, RETURNS = ["assistant", tool_use()], ["user", tool_result()]


def broken_anthropic():
    yield "no messages", claude()
    yield "lone surrogate", claude(user(HALF_AN_EMOJI))
    yield "empty turn", claude(GO, assistant([]), GO)
    yield "empty turn", claude(GO, {**EFFORT, "output_config": {}})
    yield "empty text", claude(user([text(" ")]))
    yield "a prefilled reply ends in white space", claude(GO, assistant("So "))
    yield "compaction not first", claude(GO, assistant([{**COMPACTION, "signature": "s"}]), GO)
    yield "a system message is first", claude(NOTE, DONE, GO)
    yield "a system message is not last or before a reply", claude(GO, NOTE, GO)
    yield "text before a result", claude(GO, USE, user([text(), result()]))
    yield "a result outside a user turn", claude(GO, assistant([result()]))
    yield "result without its call", claude(GO, DONE, RESULT)
    yield "result without its call", claude(GO, USE, RESULT, DONE, RESULT, tools=WAIT)
    yield "call without its result", claude(GO, USE, GO)
    yield "call without its result", claude(GO, USE)
    yield "both status and is_error", claude(GO, USE, user([result(status="failed", is_error=True)]))
    yield "a running result without the wait tool", claude(GO, USE, RUNNING)
    yield "repeated id", claude(GO, assistant([use(), use()]), RESULT)
    yield "bad id", claude(GO, assistant([use("a|b")]), user([result("a|b")]))
    yield "server call without its result", claude(GO, assistant([SEARCH]), GO)
    yield "server call without its result", claude(GO, assistant([SEARCH, use()]), RESULT, DONE)
    yield "server result without its call", claude(GO, assistant([FOUND]), GO)
    yield "reference to a tool that is not defined", claude(GO, USE, LOADS)
    yield "too many breakpoints", claude(user([marked()] * 4), system=[marked()])
    yield "a one-hour mark after a five-minute one", claude(user([marked(ttl="1h")]), system=[marked()])
    yield "too many images", claude(user([image("anthropic")] * 101))
    yield "image too large", claude(user([image("anthropic", png(padding=8_000_000))]))
    yield "image too wide or tall", claude(user([image("anthropic", png(width=8001))]))
    yield "image too wide or tall", claude(user([image("anthropic", png(height=2001))] * 21))
    yield "request too large", claude(user("x" * 34_000_000))
    yield "unsigned thinking", claude(GO, assistant([{"type": "thinking", "thinking": "x"}, text()]))
    yield "voided thinking", edited("anthropic", lambda messages: messages[0].update(content="Other."))
    yield "voided thinking", edited("anthropic", lambda messages: messages[5]["content"][0].update(thinking="Other."))
    yield "voided thinking", edited("anthropic", list, system="Other.")
    yield "thinking dropped from the middle", edited("anthropic", without_thinking(3))
    lost = edited("anthropic", without_thinking(1), thinking={"type": "enabled"})
    yield "a tool round has lost its thinking", lost


def broken_chat():
    yield "no messages", chat()
    yield "lone surrogate", chat(user(HALF_AN_EMOJI))
    yield "empty tool_calls", chat(GO, {**DONE, "tool_calls": []})
    yield "no content", chat(GO, assistant(None))
    yield "a tool message without an id", chat(GO, calling(), tool(None))
    yield "misplaced image", chat(GO, calling(), {**tool(), "content": [image("openai-chat")]})
    yield "too many images", chat(user([image("openai-chat")] * 1501))
    yield "arguments are not JSON", chat(GO, calling(arguments="{"), tool())
    yield "id too long", chat(GO, calling("a" * 41), tool("a" * 41))
    yield "result without its call", chat(GO, tool())
    yield "call without its result", chat(GO, calling(), GO, tool())
    yield "the user is not first", chat(NOTE, DONE, GO, model=MISTRAL)
    yield "user after user", chat(GO, GO, model=MISTRAL)
    yield "user after tool", chat(GO, calling(), tool(), GO, model=MISTRAL)
    yield "assistant after assistant", chat(GO, DONE, DONE, GO, model=MISTRAL)
    yield "bad id", chat(GO, calling("a"), tool("a"), model=MISTRAL)


def broken_responses():
    yield "no messages", responses()
    yield "lone surrogate", responses(user(HALF_AN_EMOJI))
    yield "too many images", responses(user([image("openai-responses")] * 1501))
    yield "repeated id", responses(GO, CALL, CALL, OUTPUT)
    yield "repeated item id", responses(GO, REFERENCE, REFERENCE)
    yield "id too long", responses(GO, {**CALL, "call_id": "a" * 65})
    yield "result without its call", responses(GO, OUTPUT)
    yield "result without its call", responses(GO, REFERENCE, OUTPUT, OUTPUT)
    yield "call without its result", responses(GO, CALL, GO)
    yield "call without its result", responses(GO, {**REFERENCE, "id": "fc_0_c1"})
    yield "reasoning without its item", responses(GO, REASONING, GO, REFERENCE)
    yield "reasoning without its item", responses(GO, REASONING, DONE)
    yield "item without its reasoning", edited("openai-responses", lambda items: items.pop(1))


def broken_gemini():
    yield "no messages", gemini()
    yield "lone surrogate", gemini(["user", {"text": HALF_AN_EMOJI}])
    yield "request too large", gemini(["user", {"text": "x" * 105_000_000}])
    yield "too many images", gemini(["user", *[image("gemini")] * 3601])
    yield "unknown role", gemini(ASKS, ["assistant", X])
    yield "empty turn", gemini(["user"])
    yield "the system prompt is not text", gemini(ASKS, systemInstruction={"parts": [image("gemini")]})
    yield "a result outside a user turn", gemini(ASKS, CALLS, ["model", function_response()])
    yield "a response is not an object", gemini(ASKS, CALLS, ["user", function_response(response="ok")])
    yield "arguments are not an object", gemini(ASKS, ["model", function_call(args="{}")], ANSWERS)
    yield "result without its call", gemini(ASKS, CALLS, ["user", function_response(name="g")])
    yield "result without its call", gemini(ASKS, ["model", function_call(id="a")], ["user", function_response(id="b")])
    yield "call without its result", gemini(ASKS, [*CALLS, function_call()], ANSWERS, ANSWERS)
    yield "call without its result", gemini(ASKS, ["model", {"function_call": {"name": "f"}}])
    yield "a call does not follow the user", gemini(CALLS, ANSWERS)
    yield "server call without its result", gemini(ASKS, ["model", {"toolCall": {"id": "s"}}], ASKS)
    yield "server result without its call", gemini(ASKS, ["model", {"toolResponse": {"id": "s"}}], ASKS)
    yield "signature changed or moved", gemini(ASKS, ["model", function_call("AAAA")], ANSWERS)
    yield "unsigned call in the current turn", gemini(ASKS, ["model", function_call(None)], ANSWERS, CALLS, ANSWERS)


def broken_bedrock():
    picture, llama = image("bedrock-converse"), "us.meta.llama4-scout-17b-instruct-v1:0"
    yield "no messages", bedrock()
    yield "lone surrogate", bedrock(["user", {"text": HALF_AN_EMOJI}])
    yield "content is not a list", body("bedrock-converse", GO)
    yield "empty turn", bedrock(["user", POINT])
    yield "a block has more than one key", bedrock(["user", text()])
    yield "empty text", bedrock(["user", {"text": " "}])
    yield "the user is not first", bedrock(["assistant", X], ASKS)
    yield "roles do not alternate", bedrock(ASKS, ASKS)
    yield "toolConfig has no tools", bedrock(ASKS, toolConfig={"tools": []})
    yield "calls without toolConfig", bedrock(ASKS, USES, RETURNS, toolConfig=None)
    yield "repeated id", bedrock(ASKS, [*USES, tool_use()], RETURNS)
    yield "bad id", bedrock(ASKS, ["assistant", tool_use(toolUseId="a" * 65)])
    yield "bad tool name", bedrock(ASKS, ["assistant", tool_use(name="a.b")], RETURNS)
    yield "empty error result", bedrock(ASKS, USES, ["user", tool_result(status="error", content=[])])
    yield "result without its call", bedrock(RETURNS)
    yield "call without its result", bedrock(ASKS, USES, ASKS)
    yield "call without its result", bedrock(ASKS, ["assistant", tool_use(type="server_tool_use")], ASKS)
    yield "server result without its call", bedrock(ASKS, ["assistant", tool_result()], ASKS)
    yield "text before a result", bedrock(ASKS, USES, ["user", X, tool_result()])
    yield "results share their message", bedrock(ASKS, USES, [*RETURNS, X], model=llama)
    yield "misplaced image or document", bedrock(ASKS, ["assistant", picture], ASKS)
    yield "a document without text", bedrock(["user", document()])
    yield "too many images", bedrock(["user", *[picture] * 21])
    yield "too many documents", bedrock([*ASKS, *[document()] * 6])
    yield "document too large", bedrock([*ASKS, document("A" * 6_400_000)])
    yield "image too large", bedrock(["user", image("bedrock-converse", png(padding=4_000_000))])
    yield "too many breakpoints", bedrock([*ASKS, *[POINT, X] * 5])
    yield "a one-hour mark after a five-minute one", bedrock([*ASKS, HOUR], system=[X, POINT])
    nova = bedrock(ASKS, toolConfig={"tools": [SPEC, POINT]}, model="us.amazon.nova-pro-v1:0")
    yield "Nova takes no cache point in tools", nova
    yield "voided thinking", edited("bedrock-converse", lambda messages: messages[0]["content"].append(X))


def broken_pi():
    yield "result without its call", edited("pi", lambda messages: messages.pop(1))
    yield "call without its result", edited("pi", list.pop)
    yield "voided thinking", edited("pi", list, systemPrompt="Other.")


def broken_ollama():
    call = {"function": {"name": "f", "arguments": "{}"}}
    yield "content is not a string", body("ollama", user([text()]))
    yield "arguments are not an object", body("ollama", GO, {"role": "assistant", "tool_calls": [call]})
    yield "call without its result", edited("ollama", list.pop)


BROKEN = [broken_anthropic, broken_chat, broken_responses, broken_gemini, broken_bedrock, broken_pi, broken_ollama]


def complaint(name, model, request, recorded=False):
    try:
        CHECKS[name](request, model=model, recorded=recorded)
    except AssertionError as error:
        return str(error)
    return None


@pytest.mark.parametrize("samples", BROKEN)
def test_a_broken_request_fails_for_its_own_reason(samples):
    for place, (reason, sample) in enumerate(samples()):
        assert complaint(*sample) == reason, place


def test_every_rule_has_a_broken_sample():
    sources = [ast.parse(path.read_text()) for path in (ROOT / "tests/stand_ins/rules").glob("*.py")]
    reasons = {node.msg.value for source in sources for node in ast.walk(source) if isinstance(node, ast.Assert)}
    assert reasons == {reason for samples in BROKEN for reason, _ in samples()}


def odd_but_valid():
    yield claude(EFFORT, GO, EFFORT, GO, NOTE, DONE, GO, NOTE)
    yield claude(GO, USE, RESULT, USE, RESULT)
    yield claude(GO, assistant([COMPACTION, text()]), GO)
    yield claude(GO, USE, RUNNING, DONE, RUNNING, DONE, RESULT, tools=WAIT)
    yield claude(RESULT, thread={"type": "continue", "previous_message_id": "m"})
    yield claude(GO, assistant([SEARCH, use()]), RESULT, assistant([FOUND, text()]), GO)
    yield claude(GO, USE, LOADS, tools=[{"name": "g", "input_schema": {}, "defer_loading": True}])
    yield claude(user([marked(), text("🙂")]), system=[marked(ttl="1h")])
    yield edited("anthropic", without_thinking(1))
    yield edited("anthropic", without_thinking(5))
    yield edited("anthropic", without_thinking(1, 3, 5), thinking={"type": "adaptive"})
    yield "anthropic", MODELS["anthropic"], edited("anthropic", list, system="Other.")[2]
    yield edited("anthropic", lambda messages: messages[2]["content"][0].update(cache_control={"type": "ephemeral"}))
    yield edited("anthropic", list, system="Other.", thinking=DROP_BLOCK)
    yield chat(GO, GO, calling(), tool(), GO)
    yield chat(GO, {**DONE, "tool_calls": []}, GO, model=MISTRAL)
    yield responses(GO, REASONING, REFERENCE, OUTPUT)
    yield responses(GO, {**CALL, "async": True}, DONE, GO)
    yield responses(OUTPUT, previous_response_id="r")
    yield gemini(ASKS, ["model", function_call(None)], ANSWERS, ASKS, [*CALLS, {"text": ""}], ANSWERS)
    yield gemini(ASKS, ["model", function_call(None)], ANSWERS, model="gemini-2.5-flash")
    yield bedrock(ASKS, USES, [*RETURNS, POINT, X], USES, RETURNS)
    yield edited("bedrock-converse", lambda messages: messages[0]["content"].append(POINT))


def test_odd_but_valid_requests_pass():
    for place, sample in enumerate(odd_but_valid()):
        assert complaint(*sample) is None, place


def test_every_request_that_a_provider_accepted_passes(corpus):
    extended = [f"extended/cassettes/{each}.jsonl" for each in ("accepted", "gemini", "bedrock-converse")]
    seen = set()
    for path in corpus("cassettes/*.jsonl", *extended):
        for record in map(json.loads, path.read_bytes().splitlines()):
            seen.add(name := record["api"].removesuffix("-messages"))
            assert complaint(name, record["model"], record["request"], recorded=True) is None, record["source"]
            validate(name, record["request"])
    assert seen == CHECKS.keys() - {"pi", "ollama"}  # tests/local_servers checks the second against the real server


@pytest.mark.parametrize(
    ("named", "sample"),
    [
        ("type", gemini(["user", text()])),
        ("response", gemini(["user", function_response(response="ok")])),
        ("thoughtSignature", gemini(["model", function_call("not base64!")])),
        ("messages", gemini(ASKS, messages=[])),
        ("type", bedrock(["user", text()])),
        ("content", bedrock(["user", tool_result(content="ok")])),
        ("tools", bedrock(ASKS, toolConfig={"tools": []})),
    ],
)
def test_the_sdks_refuse_a_wrong_shape(named, sample):
    name, _, request = sample
    with pytest.raises(AssertionError, match=re.escape(named)):
        validate(name, request)


@pytest.mark.parametrize("name", VALIDATORS)
def test_a_conversation_has_the_same_size_in_the_newer_formats(name):
    request = Agent(name, thinks=True).loop(3)
    validate(name, request)
    assert size(request) == size(Agent("anthropic", thinks=True).loop(3))


def test_a_function_response_counts_as_its_only_string_or_else_as_json():
    def size_of(response):
        return size(gemini(["user", function_response(response=response)])[2]) - 4

    assert [size_of({"output": "abcd"}), size_of({"n": 1}), size_of({"a": "b", "c": "d"})] == [1, 2, 5]
