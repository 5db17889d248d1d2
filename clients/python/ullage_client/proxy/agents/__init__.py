"""How to point each agent at the proxy, through its environment and flags alone.

Each agent is a module with `set_up(launch)`.
"""

import os
import re
from pathlib import Path

from ullage_client.proxy.agents import claude_code, codex, gemini_cli, opencode, other
from ullage_client.proxy.agents.launch import Launch, with_loopback
from ullage_client.proxy.variables import PROXY

AGENTS = {"claude": claude_code, "codex": codex, "gemini": gemini_cli, "opencode": opencode}


def set_up(launch: Launch) -> None:
    AGENTS.get(Path(launch.command[0]).stem.lower(), other).set_up(launch)
    _keep_loopback_direct(launch)


def _keep_loopback_direct(launch: Launch) -> None:
    variables = {**os.environ, **launch.network}
    if any(re.fullmatch(PROXY, name.lower()) for name in variables):
        for name, other_spelling in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
            launch.variables[name] = with_loopback(variables.get(name) or variables.get(other_spelling))
