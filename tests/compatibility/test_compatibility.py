"""Each folder here is a release: a store that it wrote, what that store held, and its OpenRPC file. Never edit one.

`expected.json` has that release's own answers. All text is made up. The sessions in `format-2/` have compactions,
sections and reminders, and also:

- `checkpointed`: images, packed compactions, `<ullage-step>` messages, a pin, a checkpoint, an index and a backup;
- `gemini` and `bedrock-converse`: those formats, each with a pin;
- `auto-9fa1…`: made by `context/prepare`, with usage, images, a checkpoint and a last message that was replaced;
- `auto-3b3c…`: a branch of that one.
"""

import itertools
import json
import shutil
from pathlib import Path

import pytest

from tests.stand_ins.agent import Agent, holds
from tests.stand_ins.provider_rules import CHECKS, listed
from tests.support import ROOT

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/openrpc.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=[path.name for path in RELEASES])
FORMAT_2 = Path(__file__).with_name("format-2")
DERIVED = ("*.json", "*.checkpoint", "*.index")


def install(release, home, left_out=()):
    """Gives what the store held. The copies are new files, or the `auto-` sessions would have expired."""
    ignore = shutil.ignore_patterns(*left_out)
    shutil.copytree(release / "sessions", home / "sessions", ignore=ignore, copy_function=shutil.copyfile)
    return json.loads((release / "expected.json").read_text())


def assert_whole(server, expected):
    assert {each["sessionId"] for each in server.call("session/list")["sessions"]} == set(expected)
    for name, held in expected.items():
        server.call("session/load", sessionId=name)
        got = server.call("session/get", sessionId=name, peek=True)
        got["state"] = {key: got["state"][key] for key in held["session"]["state"]}
        assert {key: got[key] for key in held["session"]} == held["session"]
        items = server.call("context/recall", sessionId=name, handle="m0-m999", raw=True, maxCharacters=10**6)["items"]
        assert [item["message"] for item in items] == held["originals"]
        if "sections" in held:
            assert server.call("section/render", sessionId=name)["text"] == held["sections"]


@each_release
@pytest.mark.parametrize("left_out", [(), DERIVED], ids=["all files", "journals only"])
def test_its_store_opens_whole(start_server, home, release, left_out):
    server, expected = start_server(), install(release, home, left_out)
    assert_whole(server, expected)
    for name, held in expected.items():
        more = Agent(held["session"]["format"]).user()
        server.call("session/append", sessionId=name, messages=[more])
        assert more in listed(server.call("context/fit", sessionId=name, budget=100_000)["request"])


@each_release
def test_its_store_opens_whole_in_postgres(start_server, home, postgres, release):
    (home / "config.toml").write_text(f"[store]\nurl = '{postgres.url}'")
    server, expected = start_server(), install(release, home)
    copied = server.call("session/copy", to="postgres")
    assert (set(copied["copied"]), copied["problems"]) == (set(expected), [])
    shutil.rmtree(home / "sessions")
    assert_whole(server, expected)


@pytest.mark.parametrize("left_out", [(), DERIVED], ids=["all files", "journals only"])
def test_a_session_in_format_2_goes_on_through_a_new_compaction(start_server, home, left_out):
    server = start_server()
    for name, held in install(FORMAT_2, home, left_out).items():
        session, task = held["session"], held["originals"][0]
        agent, before = Agent(session["format"]), listed(session["request"])
        agent.numbers = itertools.count(10_000)
        request = server.call("session/get", sessionId=name)["request"]
        known = len(listed(request))
        for _ in range(20):
            [newest] = agent.step(request, [200])
        server.call("session/append", sessionId=name, messages=listed(request)[known:])

        fitted = server.call("context/fit", sessionId=name, budget=3000)
        sent = fitted["request"]
        CHECKS[agent.name](sent)
        assert fitted["tokensAfter"] <= 3000 < fitted["tokensBefore"]
        assert json.dumps(sent).count("<ullage-digest>") == 1
        assert all(holds(sent, text) for text in (newest, held["sections"]))
        assert holds(listed(sent)[-1], "Read the plan again.")  # a reminder that is due after each compaction
        assert all(each in listed(sent) for each in [task, *(before[index] for index in session["state"]["pinned"])])
        found = server.call("context/recall", sessionId=name, query="load_config", maxCharacters=10**6)["items"]
        assert any(int(item["handle"][1:]) < len(held["originals"]) for item in found)


def offered(document):
    """Every method, field and choice, by its path. Also the parameters that are required."""
    schemas, names, required = document["components"]["schemas"], set(), set()

    def visit(path, schema, above):
        if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in above:
            visit(path, schemas[name], {*above, name})
        names.update([path, *(f"{path}={choice}" for choice in schema.get("enum", [schema.get("const")]) if choice)])
        required.update(f"{path}.{key}" for key in schema.get("required", ()) if " params" in path)
        for key, field in schema.get("properties", {}).items():
            visit(f"{path}.{key}", field, above)
        for inner in [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [schema.get("items")])]:
            visit(path, inner, above)

    for method in document["methods"] + document["x-client-methods"]:
        visit(f"{method['name']} params", schemas[method["x-params-schema"]], set())
        visit(f"{method['name']} result", method["result"]["schema"], set())
    return names, required


@each_release
def test_nothing_that_it_offered_has_gone(release):
    (then, required_then), (now, required_now) = (
        offered(json.loads((folder / "openrpc.json").read_text())) for folder in (release, ROOT / "protocol")
    )
    assert "context/report result.categories.toolCalls" in then
    assert then - now == set()
    assert {path for path in required_now - required_then if path.rpartition(".")[0] in then} == set()
