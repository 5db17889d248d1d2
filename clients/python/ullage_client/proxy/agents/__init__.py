"""How to point each agent at the proxy, through its environment and flags alone.

Each agent is a module with `set_up(launch)`.
"""

import os
import re
from pathlib import Path

from ullage_client.proxy.agents import claude_code, codex, gemini_cli, opencode, other
from ullage_client.proxy.agents.launch import Launch

AGENTS = {"claude": claude_code, "codex": codex, "gemini": gemini_cli, "opencode": opencode}


def set_up(launch: Launch) -> None:
    AGENTS.get(Path(launch.command[0]).stem.lower(), other).set_up(launch)
    _keep_loopback_direct(launch)


def _keep_loopback_direct(launch: Launch) -> None:
    """A company's HTTP proxy cannot reach this machine's loopback."""
    if not any(re.fullmatch("(https?|all)_proxy", name.lower()) for name in os.environ):
        return
    for name, other_spelling in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
        hosts = os.environ.get(name) or os.environ.get(other_spelling)
        if hosts != "*":
            launch.variables[name] = f"{hosts},127.0.0.1" if hosts else "127.0.0.1"
