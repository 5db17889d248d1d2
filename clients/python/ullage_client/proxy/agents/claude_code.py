"""Claude Code. A variable under `env` in its settings beats the environment, and `--settings` beats both."""

import json
import os
from pathlib import Path

from ullage_client.proxy.agents import settings
from ullage_client.proxy.agents.launch import ANTHROPIC, Launch
from ullage_client.status import UsageError

_VARIABLE = "ANTHROPIC_BASE_URL"


def set_up(launch: Launch) -> None:
    user_file = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "settings.json"
    from_user = _base_url_in(user_file)
    project_files = [
        path
        for folder in settings.project_folders()
        for path in (folder / ".claude/settings.json", folder / ".claude/settings.local.json")
        if _base_url_in(path)
    ]
    for path in project_files:
        launch.found_in_project(path, _VARIABLE)
    launch.variables[_VARIABLE] = proxied = launch.proxied(from_user or os.environ.get(_VARIABLE) or ANTHROPIC)
    flags = launch.option_values("--settings").values()
    if from_user or project_files or any(map(_flag_sets_base_url, flags)):
        if flags:
            raise UsageError(
                f"Claude Code's settings set {_VARIABLE}, so ullage needs --settings for itself. "
                "Move that variable to the environment."
            )
        launch.command[1:1] = ["--settings", json.dumps({"env": {_VARIABLE: proxied}})]


def _base_url_in(path: Path) -> str | None:
    return settings.text(settings.read_json(path), "env", _VARIABLE)


def _flag_sets_base_url(value: str) -> bool:
    """The flag takes JSON, or a file's name."""
    return _VARIABLE in value if value.lstrip().startswith("{") else bool(_base_url_in(Path(value)))
