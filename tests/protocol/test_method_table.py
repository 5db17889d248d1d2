import json

import jsonschema
import pytest

from tests.support import ROOT
from ullage_protocol.describe import generated_files
from ullage_protocol.methods import METHODS


@pytest.mark.parametrize("relative", generated_files())
def test_generated_files_are_current(relative):
    assert (ROOT / relative).read_text() == generated_files()[relative], "run python -m ullage_protocol.describe"


def test_every_example_runs_and_matches_its_schema(start_server, configure, postgres):
    configure(more=f"[store]\nkind = 'files'\nurl = '{postgres.url}'")
    server = start_server()
    document = json.loads((ROOT / "protocol/openrpc.json").read_text())
    assert [method["name"] for method in document["methods"]] == list(METHODS)
    results = {}
    for method in document["methods"]:
        params = {param["name"]: param["value"] for param in method["examples"][0]["params"]}
        if method["name"] == "agent/signal":  # the example's run is over
            assert server.error(method["name"], **params).kind == "conflict"
            continue
        if method["name"] == "context/seen":  # only the server can name such a session
            params["sessionId"] = results["context/prepare"]["sessionId"]
        result = results[method["name"]] = server.call(method["name"], **params)
        jsonschema.validate(result, {**method["result"]["schema"], "components": document["components"]})
    assert server.process.wait(10) == 0
