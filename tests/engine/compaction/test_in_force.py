"""What binds the model stays whole for as long as it does. tests/agents shows the same with the real agents."""

import json

import pytest

from tests.engine.compaction.histories import TASK, digest_in, filler, outside_results, step
from tests.stand_ins.agent import holds
from tests.support import assistant, user


def note(text):
    return f"<system-reminder>\n{text}\n</system-reminder>"


def with_text(messages, text):
    messages[1]["content"].append({"type": "text", "text": text})
    return messages


def lines(name, count):
    return "\n".join(f"{n}. Do part {n} of the {name}." for n in range(count))


def test_a_correction_typed_during_a_call_stays_with_the_order(after):
    typed = note("The user sent a new message while you were working:\nstop, leave payments alone")
    sent = after(*step("Read", {"file_path": "a.py"}, f"{'code ' * 3000}\n\n{typed}"))
    assert holds(sent, TASK["content"]) and holds(sent, "stop, leave payments alone")
    assert "payments" not in outside_results(sent)


def test_only_the_newest_version_of_an_instruction_file_stays(after):
    old, new = (
        user(f"# AGENTS.md instructions for /p\n\n{rule}") for rule in ("Deploy to production.", "Staging only.")
    )
    skill = user(f"<skill>\n<name>release</name>\n{lines('release', 100)}\n</skill>")
    sent = after(*filler(3), assistant("Done."), new, user("Release it."), skill, task=old)
    assert [holds(sent, each["content"]) for each in (old, new, skill)] == [False, True, True]


def test_every_folders_rules_an_attachment_and_an_unknown_note_stay(after):
    rules = [note(f"Contents of /p/{name}/CLAUDE.md:\n\nIn {name}, use tabs.") for name in ("pay", "auth", "web")]
    attached = note(f"Result of calling the Read tool:\n{lines('spec', 30)}")
    unknown = note("Company policy: never touch the billing tables.")
    reads = [each for text in (*rules, unknown) for each in with_text(step("Read", {"file_path": "x"}), text)]
    sent = after(*reads, task=user([{"type": "text", "text": each} for each in (attached, "Build the spec.")]))
    assert all(holds(sent, each) for each in (*rules, attached, unknown))


def test_a_loaded_tool_is_no_request_and_keeps_its_reference(server):
    task, reference = user(lines("task", 40)), {"type": "tool_reference", "tool_name": "deploy"}
    search = with_text(step("ToolSearch", {"query": "select:deploy"}, [reference]), "Tool loaded.")
    tools = [{"name": "deploy", "input_schema": {"type": "object"}, "defer_loading": True}]
    request = {"tools": tools, "messages": [TASK, assistant("Done."), task, *search, *filler(100)]}
    sent = server.call("context/prepare", request=request, budget=5000)["request"]["messages"]
    assert holds(sent, task["content"]) and json.dumps(reference) in json.dumps(sent)


def test_a_job_is_shown_as_running_until_it_ends(after):
    started = step("Bash", {"command": "npm run dev"}, "Command running in background with ID: bv61i.")
    assert holds(after(*started), "running in background with ID: bv61i")
    ended = step("TaskStop", {"task_id": "bv61i"}, "Successfully stopped task: bv61i")
    assert not holds(after(*started, *ended), "running in background")


def test_when_the_rules_outgrow_the_budget_the_least_recently_used_go_and_are_named(after):
    rules = {name: note(f"Contents of /p/{name}/CLAUDE.md:\n\n{lines(name, 90)}") for name in "abcdef"}
    reads = [each for text in rules.values() for each in with_text(step("Read", {"file_path": "x"}), text)]
    sent = after(*reads, *step("Read", {"file_path": "/p/a/main.py"}), budget=6000)
    assert holds(sent, rules["a"]) and not holds(sent, rules["b"])
    assert "Read or load each again" in digest_in(sent) and "/p/b/CLAUDE.md" in digest_in(sent)


@pytest.mark.parametrize("way", ["context/prepare", "context/fit"])
def test_asking_again_gives_the_text_that_was_removed(server, way):
    source, stub = lines("file", 150), "File unchanged since last read. Refer to the earlier result."
    history = [TASK, *step("Read", {"file_path": "a.py"}, source), *filler()]
    again = step("Read", {"file_path": "a.py"}, stub)
    if way == "context/fit":
        server.call("session/create", sessionId="s", request=history)
        first = server.call(way, sessionId="s", budget=8000)
        server.call("session/append", sessionId="s", messages=again)
        second = server.call(way, sessionId="s", budget=8000)
    else:
        first, second = (server.call(way, request={"messages": e}, budget=8000) for e in (history, [*history, *again]))
    assert not holds(first["request"], source) and holds(second["request"]["messages"][-1], source)


def test_a_request_for_the_agents_own_summary_holds_all_that_was_said(server):
    said = [f"Point {n}: " + "it matters. " * 30 for n in range(60)]
    history = [TASK, *(each for text in said for each in (*filler(2), assistant("Noted."), user(text)))]

    def prepared(messages):
        return server.call("context/prepare", request={"model": "claude-opus-4-5", "messages": messages}, budget=5000)

    before = prepared(history)
    asked = prepared(
        [*history, assistant("OK."), user("Your task is to create a detailed summary of the conversation")]
    )
    assert not all(holds(before["request"], text) for text in said)
    assert all(holds(asked["request"], text) for text in said) and asked["tokensAfter"] < before["originalTokens"] / 2
    assert prepared(history)["request"] == before["request"]


def test_what_the_host_wrote_is_no_request(server):
    clear = user("<command-name>/clear</command-name>\n<command-args></command-args>")
    caveat = user("Caveat: The messages below were generated.")
    notification, latest = user("<task-notification>Done.</task-notification>"), user("Now the tests.")
    request = [caveat, clear, TASK, *filler(), assistant("Ported."), latest, *filler(), notification]
    fitted = server.call("context/fit", request=request, budget=3000)["request"]
    assert [each in fitted for each in (clear, TASK, latest, notification)] == [False, True, True, True]
    said = [line for line in server.call("context/digest", request=request)["text"].split("\n") if line[:5] == "User:"]
    assert said == ["User: Port the parser.", "User: Now the tests."]


def test_an_instruction_file_stays_as_it_was_read_in_parts_rewritten_or_amended(after):
    parts = [step("Bash", {"command": f"sed -n '{n}p' SKILL.md"}, f"Never do thing {n}.") for n in ("1,200", "201,400")]
    old = step("Read", {"file_path": "AGENTS.md"}, "Deploy to production.")
    new = step("Write", {"file_path": "AGENTS.md", "content": "Staging only. Use tabs."})
    amended = step("Edit", {"file_path": "AGENTS.md", "old_string": "tabs", "new_string": "four spaces"})
    sent = after(*parts[0], *parts[1], *old, *new, *amended)
    assert all(holds(sent, each) for each in ("thing 1,200", "thing 201,400", "Staging only", "four spaces"))
    assert not holds(sent, "Deploy to production")


def test_rules_that_differ_only_in_a_number_all_stay_but_a_clock_does_not(after):
    texts = ["Never refund order 1001.", "Never refund order 2002.", *(f"It is 10:{n}0." for n in range(6))]
    sent = after(*(each for text in texts for each in with_text(step("Read", {"file_path": "x"}), note(text))))
    assert [holds(sent, text) for text in texts] == [True, True, *[False] * 5, True]


@pytest.mark.parametrize("typed", ["[Request interrupted by user]\nstop, leave payments alone", "/payments"])
def test_words_that_open_like_a_hosts_note_are_still_the_users(after, typed):
    assert holds(after(*filler(2), user(typed), *filler(2), assistant("OK."), user("Go on.")), typed)


@pytest.mark.parametrize(
    ("tool", "arguments", "result"),
    [
        ("Bash", {"command": "make test"}, "The lockfile is unchanged.\nFAILED"),
        ("get_order", {"order_id": "A17"}, '{"status": "cancelled", "note": "The address is unchanged"}'),
    ],
)
def test_a_new_result_that_only_looks_like_a_stub_is_sent_as_it_is(server, tool, arguments, result):
    history = [TASK, *step(tool, arguments, "All is well. " * 900), *filler(), *step(tool, arguments, result)]
    assert (
        server.call("context/prepare", request={"messages": history}, budget=4000)["request"]["messages"][-1]
        == history[-1]
    )


def test_asking_for_a_summary_of_something_else_keeps_to_the_budget(server):
    history = [TASK, *filler(), assistant("OK."), user("Your task is to create a detailed summary of this article.")]
    assert server.call("context/prepare", request={"messages": history}, budget=4000)["tokensAfter"] < 4000


def test_rules_that_outgrow_the_budget_still_leave_room_to_work(server):
    rules = (note(f"Contents of /p/{n}/CLAUDE.md:\n\n{lines(n, 20)}") for n in range(60))
    request = [
        TASK,
        *(each for text in rules for each in with_text(step("Read", {"file_path": "x"}), text)),
        *filler(1),
    ]
    fitted = server.call("context/fit", request=request, budget=8000, lowWaterPercent=60, counter="o200k")
    assert 6000 < fitted["tokensAfter"] < 7500


def test_a_plan_that_is_only_in_the_call_that_wrote_it_stays(after):
    written = step("write_file", {"file_path": "/h/.gemini/tmp/p/plans/plan.md", "content": lines("plan", 20)})
    assert holds(after(*written, *step("exit_plan_mode", {}, "Plan approved.")), lines("plan", 20))
