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
# Each of these providers has a base URL of its own.
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
SYSTEM = settings.system_folder("/etc/claude-code", "ClaudeCode", "C:/Program Files/ClaudeCode")


def set_up(launch: Launch) -> None:
    user_files = {path: _variables_in(path) for path in _user_files()}
    from_user = {name: value for variables in user_files.values() for name, value in variables.items()}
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
    _find_bypasses(launch, user_files, from_flags)
    # Beside an administrator's list of servers, it refuses to start with --mcp-config.
    if launch.offers_recall and not (SYSTEM / "managed-mcp.json").exists():
        _lend_recall(launch)


def clouds_in(variables: Json) -> list[str]:
    """The variables that send Claude Code to another provider."""
    names = (f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS)
    return [name for name in names if str(variables.get(name)).strip().lower() in ("1", "true", "yes", "on")]


def _find_bypasses(launch: Launch, user_files: dict[Path, Json], from_flags: list[Json]) -> None:
    managed_files = (SYSTEM / "managed-settings.json", *sorted(SYSTEM.glob("managed-settings.d/*.json")))
    managed = {path: _variables_in(path) for path in managed_files}
    # The last to set a variable wins.
    sources = [
        ("The environment", dict(os.environ)),
        *user_files.items(),
        *((path, _variables_in(path)) for path in _loaded_project_files()),
        *(("--settings", variables) for variables in from_flags),
        *managed.items(),
    ]
    origins = {name: source for source, variables in sources for name in variables}
    for name in clouds_in({name: value for _, variables in sources for name, value in variables.items()}):
        launch.bypassed(f"{origins[name]} sets {name}")
    if origins.get(_VARIABLE) in managed:
        launch.bypassed(f"{origins[_VARIABLE]} enforces {_VARIABLE}")


def _user_files() -> list[Path]:
    if folder := os.environ.get("CLAUDE_CONFIG_DIR"):
        return [Path(folder, ".claude.json"), Path(folder, "settings.json")]
    return [Path.home() / ".claude.json", Path.home() / ".claude/settings.json"]


def _loaded_project_files() -> list[Path]:
    here = Path.cwd()
    root = next((folder for folder in settings.project_folders() if (folder / ".git").exists()), here)
    return [here / ".claude/settings.json", *(folder / ".claude/settings.local.json" for folder in (here, root))]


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
