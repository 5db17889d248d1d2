"""Each folder here is a release: a store that it wrote, what that store held, and its OpenRPC file. Never edit one."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, user

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/openrpc.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=[path.name for path in RELEASES])


@each_release
@pytest.mark.parametrize("left_out", ["nothing", "*.json"])
def test_its_store_opens_whole(start_server, home, release, left_out):
    server = start_server()
    shutil.copytree(release / "sessions", home / "sessions", ignore=shutil.ignore_patterns(left_out))
    expected = json.loads((release / "expected.json").read_text())
    assert {each["sessionId"] for each in server.call("session/list")["sessions"]} == set(expected)
    for name, held in expected.items():
        server.call("session/load", sessionId=name)
        got = server.call("session/get", sessionId=name, peek=True)
        got["state"] = {key: got["state"][key] for key in held["session"]["state"]}
        assert {key: got[key] for key in held["session"]} == held["session"]
        items = server.call("context/recall", sessionId=name, handle="m0-m999", raw=True, maxCharacters=10**6)["items"]
        assert [item["message"] for item in items] == held["originals"]
        server.call("session/append", sessionId=name, messages=[user("More.")])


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
