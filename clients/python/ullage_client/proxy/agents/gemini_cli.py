"""Gemini CLI. It follows the base URL only with an API key.

It takes MCP servers only from settings files, so it cannot be lent the recall tool.
"""

import os
from pathlib import Path

from ullage_client.proxy.agents import settings
from ullage_client.proxy.agents.launch import GEMINI, Launch

_VARIABLE = "GOOGLE_GEMINI_BASE_URL"
_OVERRIDE = "GEMINI_CLI_AUTH_OVERRIDE"
_OTHER_LOGINS = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")
_LOGINS_THAT_FOLLOW = ("gemini-api-key", "gateway")
SYSTEM = settings.system_folder("/etc/gemini-cli", "GeminiCli", "C:/ProgramData/gemini-cli")


def set_up(launch: Launch) -> None:
    home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())
    # It loads the nearest of these files, and the environment beats that.
    nearest = (folder / name for folder in (*settings.project_folders(), home) for name in (".gemini/.env", ".env"))
    dotenv = next(filter(Path.is_file, nearest), home / ".env")
    in_dotenv = {name: value for name, value in settings.read_dotenv(dotenv).items() if name not in os.environ}
    variables = {**in_dotenv, **os.environ}
    if dotenv.parent in (home, home / ".gemini"):
        launch.follow_network(in_dotenv)
    else:
        launch.refuse_network_of_project(dotenv, in_dotenv)
        if in_dotenv.get(_VARIABLE):
            launch.found_in_project(dotenv, _VARIABLE)
    launch.variables[_VARIABLE] = launch.proxied(variables.get(_VARIABLE) or GEMINI)

    if chosen := _chosen_login(home):
        source, login = chosen
        if login not in _LOGINS_THAT_FOLLOW:
            launch.bypassed(f"{source} has Gemini CLI log in with {login} and not an API key")
    elif other := next((name for name in _OTHER_LOGINS if variables.get(name) == "true"), None):
        launch.bypassed(f"{dotenv if other in in_dotenv else 'The environment'} sets {other}")
    elif variables.get("GEMINI_API_KEY"):
        # Given a base URL and no chosen login, it picks a login named "gateway", and then rejects that as invalid.
        launch.variables[_OVERRIDE] = "gemini-api-key"
    else:
        launch.bypassed("Gemini CLI has no API key and will ask for a login", is_certain=False)


def _chosen_login(home: Path) -> tuple[Path | str, str] | None:
    """With the place that chooses it."""
    system = Path(os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or SYSTEM / "settings.json")
    defaults = Path(os.environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
    user, project = (folder / ".gemini/settings.json" for folder in (home, Path.cwd()))

    def login_in(path: Path) -> str | None:
        return settings.text(settings.read_json(path), "security", "auth", "selectedType")

    # The one that wins is first. A project counts only if it is trusted, so it cannot clear the user's own choice.
    choices: list[tuple[Path | str, str | None]] = [
        (system, login_in(system)),
        (project, None if project == user or login_in(project) in _LOGINS_THAT_FOLLOW else login_in(project)),
        (_OVERRIDE, os.environ.get(_OVERRIDE)),
        (user, login_in(user)),
        (defaults, login_in(defaults)),
    ]
    return next(((source, login) for source, login in choices if login), None)
