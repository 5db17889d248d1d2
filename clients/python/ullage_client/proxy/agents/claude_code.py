"""Claude Code. A variable under `env` in its settings beats the environment, and `--settings` beats both."""

import json
import os
from pathlib import Path

from ullage_client.connection import Json
from ullage_client.proxy import recall_server
from ullage_client.proxy.agents import settings
from ullage_client.proxy.agents.launch import ANTHROPIC, Launch, with_loopback
from ullage_client.status import UsageError

_VARIABLE = "ANTHROPIC_BASE_URL"
MANAGED = settings.system_folder("/etc/claude-code", "ClaudeCode", "C:/Program Files/ClaudeCode")


def set_up(launch: Launch) -> None:
    user_file = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "settings.json"
    from_user = _variables_in(user_file)
    from_projects = {
        path: _variables_in(path)
        for folder in reversed(settings.project_folders())
        for path in (folder / ".claude/settings.json", folder / ".claude/settings.local.json")
    }
    from_flags = [_variables_in_flag(value) for value in launch.option_values("--settings").values()]
    for variables in (from_user, *from_flags):
        launch.follow_network(variables)
    for path, variables in from_projects.items():
        launch.refuse_network_of_project(path, variables)
        if variables.get(_VARIABLE):
            launch.found_in_project(path, _VARIABLE)
    base_url = settings.text(from_user, _VARIABLE) or os.environ.get(_VARIABLE) or ANTHROPIC
    launch.variables[_VARIABLE] = proxied = launch.proxied(base_url)

    layers = (from_user, *from_projects.values(), *from_flags)
    in_settings = {name: value for layer in layers for name, value in layer.items() if isinstance(value, str)}
    overrides = {_VARIABLE: proxied} if in_settings.get(_VARIABLE) else {}
    for name in ("no_proxy", "NO_PROXY"):
        if name in in_settings and (hosts := with_loopback(in_settings[name])) != in_settings[name]:
            overrides[name] = hosts
    if overrides and from_flags:
        raise UsageError(
            f"Claude Code's settings set {next(iter(overrides))}, so ullage needs --settings for itself. "
            "Move that variable to the environment."
        )
    if overrides:
        launch.command[1:1] = ["--settings", json.dumps({"env": overrides})]
    _use_http_proxy_for_https(launch)
    # Beside an administrator's list of servers, it refuses to start with --mcp-config.
    if launch.offers_recall and not (MANAGED / "managed-mcp.json").exists():
        _lend_recall(launch)


def _lend_recall(launch: Launch) -> None:
    program, *arguments = recall_server.COMMAND
    # Without alwaysLoad, the model would see the tool only after a tool search.
    servers = {recall_server.NAME: {"command": program, "args": arguments, "alwaysLoad": True}}
    # With `=`, because each flag would otherwise take the user's prompt as one more value.
    launch.command[1:1] = [
        f"--mcp-config={json.dumps({'mcpServers': servers})}",
        f"--allowedTools=mcp__{recall_server.NAME}",
    ]


def _use_http_proxy_for_https(launch: Launch) -> None:
    """As Claude Code does when it has no other."""
    lowered = {name.lower(): value for name, value in {**os.environ, **launch.network}.items() if value}
    if "http_proxy" in lowered and "https_proxy" not in lowered:
        launch.follow_network({"https_proxy": lowered["http_proxy"]})


def _variables_in(path: Path) -> Json:
    return settings.table(settings.read_json(path), "env")


def _variables_in_flag(value: str) -> Json:
    """The flag takes JSON, or a file's name."""
    if not value.lstrip().startswith("{"):
        return _variables_in(Path(value))
    try:
        return settings.table(settings.parse_json(value), "env")
    except ValueError:
        raise UsageError("Cannot parse the JSON after --settings.") from None
