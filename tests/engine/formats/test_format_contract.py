"""What every format must do. Each test runs over all that are registered."""

import copy

import pytest

from tests.stand_ins.agent import Agent, holds, start
from tests.stand_ins.provider_rules import CHECKS, listed
from ullage_server.engine.formats import FORMATS, evident_format, read_usage
from ullage_server.engine.formats.keys import Flow
from ullage_server.engine.formats.requests import read_request, request_of
from ullage_server.engine.guards.directions import flow_into
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.view import Part

pytestmark = pytest.mark.parametrize("name", FORMATS)


def parts_of(name, request, kind):
    entries = read_request(request, name, None).entries
    return [(entry, n, part) for entry in entries for n, part in enumerate(entry.view.parts) if part.kind == kind]


def with_message(request, old, new):
    changed = copy.deepcopy(request)
    listed(changed)[listed(request).index(old)] = new
    return changed


def test_it_is_detected_and_comes_back_equal(name):
    request = Agent(name, thinks=True).loop(3)
    conversation = read_request(request, None, None)
    assert (conversation.format_name, request_of(conversation)) == (name, request)
    assert evident_format({}, listed(request)) is FORMATS[name]


def test_its_view_pairs_calls_with_results(name):
    agent, request = Agent(name), start(name)
    listed(request).append(agent.user())
    texts = agent.step(request, [5, 7])
    calls, results = ([part for _, _, part in parts_of(name, request, kind)] for kind in ("call", "result"))
    assert [(call.name, set(call.arguments)) for call in calls] == [("read", {"path", "body"})] * 2
    assert [(result.call_id, result.text) for result in results] == list(
        zip([c.call_id for c in calls], texts, strict=True)
    )


def test_its_frame_shows_the_prompt_the_sections_and_the_tools(name):
    message_format = FORMATS[name]
    tool = message_format.tool_definition(
        "grep", "Search.", {"type": "object", "properties": {"a": {"type": "string"}}}
    )
    frame = Frame(message_format.tool_fields([tool]), "Be brief.", "## Rules\nNo force-push.")
    request = message_format.compose(frame, [message_format.user_message("Go.")])
    CHECKS[name](request)
    conversation = read_request(request, name, None)
    entries = [*message_format.frame_entries(conversation.frame), *conversation.entries]
    prompt = "".join(entry.view.text for entry in entries if entry.view.role == "system")
    assert ("Be brief." in prompt, "No force-push." in prompt) == (True, True)
    (found,) = [tool for entry in entries for part in entry.view.parts for tool in part.tools]
    assert (found.name, found.description, list(found.schema["properties"])) == ("grep", "Search.", ["a"])
    assert (entries[-1].view.role, entries[-1].view.text) == ("user", "Go.")


def test_each_edit_is_valid_and_leaves_its_input_alone(name):
    message_format, request = FORMATS[name], Agent(name).loop(1)
    before = copy.deepcopy(request)
    (reply, in_reply, _), *_ = [each for each in parts_of(name, request, "text") if each[0].view.role == "assistant"]
    ((caller, in_caller, _),) = parts_of(name, request, "call")
    ((answer, in_answer, _),) = parts_of(name, request, "result")
    for entry, index, edited, expected in (
        (reply, in_reply, message_format.with_texts(reply.message, {in_reply: "new"}), "new"),
        (caller, in_caller, message_format.with_arguments(caller.message, in_caller, {"a": 1}), '{"a":1}'),
        (answer, in_answer, message_format.with_result(answer.message, in_answer, "new"), "new"),
    ):
        assert message_format.read(edited).parts[index].text == expected
        CHECKS[name](with_message(request, entry.message, edited))
    assert request == before


def test_it_answers_calls(name):
    agent, request = Agent(name), start(name)
    reply, ids = agent.reply(request, [{"path": "a"}, {"path": "b"}])
    results = [
        Part("result", "fine", call_id=ids[0], name="read"),
        Part("result", "broke", call_id=ids[1], name="read", is_error=True),
    ]
    listed(request).extend([agent.user(), *reply, *FORMATS[name].result_messages(results)])
    CHECKS[name](request)
    fine, broke = (part for _, _, part in parts_of(name, request, "result"))
    assert (fine.text, fine.is_error, "broke" in broke.text, broke.is_error or "Error" in broke.text) == (
        "fine",
        False,
        True,
        True,
    )


def test_it_repairs_a_call_without_a_result(server, name):
    request = Agent(name).loop(2)
    del listed(request)[-1]
    linted = server.call("context/lint", request=request, repair=True)
    assert [problem["rule"] for problem in linted["problems"]] == ["missing-result"]
    CHECKS[name](linted["request"])
    assert holds(linted["request"], "interrupted")


def test_its_usage_is_read(name):
    keys = FORMATS[name].usage_keys
    usage = read_usage({(keys.whole_prompt or keys.input)[0]: 900, keys.output[0]: 40})
    assert (usage.prompt, usage.output) == (900, 40)


def directions(value, flow):
    """Each string that a guard reads, with the way that it is going."""
    if isinstance(value, dict | list) and flow:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from directions(value[key], flow_into(value, key, flow))
    elif isinstance(value, str) and flow:
        yield value, flow.direction


def test_guards_know_which_way_its_texts_go(name):
    agent = Agent(name)
    asked = agent.user()
    reply, ids = agent.reply(start(name), [{"path": "in-a-call"}], "in-a-reply")
    found = list(directions([asked, *reply, *agent.results(ids, ["in-a-result"])], Flow()))
    words = ("«0", "in-a-reply", "in-a-call", "in-a-result")
    assert [[way for text, way in found if word in text] for word in words] == [
        ["input"],
        ["output"],
        ["toolCall"],
        ["toolResult"],
    ]
    assert ids[0] not in dict(found)
