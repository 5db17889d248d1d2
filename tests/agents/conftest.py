import sys

import pytest

from tests.agents.jail import HERE
from tests.support import program, require


@pytest.fixture(params=["claude", "codex", "gemini", "opencode"])
def agent(request):
    name = request.param
    if name in ("claude", "codex"):
        require((HERE / "node_modules/.bin" / name).exists(), "run `npm --prefix tests/agents ci` to test this agent")
    elif not (HERE / "optional/node_modules/.bin" / name).exists():
        pytest.skip("run `npm --prefix tests/agents/optional install` to test this agent")
    require(sys.platform == "linux", "third-party agents are tested only on Linux")
    program("bwrap")
    program("node")
    return name
