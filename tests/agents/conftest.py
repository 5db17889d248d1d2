import sys
from pathlib import Path

import pytest

from tests.agents.jail import HERE
from tests.support import program, require

MORE = [pytest.param(name, marks=pytest.mark.more_agents) for name in ("gemini", "opencode")]


@pytest.fixture(params=["claude", "codex", *MORE])
def agent(request):
    name = request.param
    folder, install = ("", " ci") if name in ("claude", "codex") else ("/optional", " install")
    is_installed = Path(f"{HERE}{folder}/node_modules/.bin/{name}").exists()
    require(is_installed, f"run `npm --prefix tests/agents{folder}{install}` to test this agent")
    require(sys.platform == "linux", "third-party agents are tested only on Linux")
    program("bwrap")
    program("node")
    return name
