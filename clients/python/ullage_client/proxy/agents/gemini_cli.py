"""Gemini CLI, with an API key."""

import os
from pathlib import Path

from ullage_client.proxy.agents import settings
from ullage_client.proxy.agents.launch import GEMINI, Launch

_VARIABLE = "GOOGLE_GEMINI_BASE_URL"
_OTHER_LOGINS = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")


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

    # Given a base URL and no chosen login, it picks a login named "gateway", and then rejects that as invalid.
    chosen = settings.text(settings.read_json(home / ".gemini/settings.json"), "security", "auth", "selectedType")
    has_other_login = any(variables.get(name) == "true" for name in _OTHER_LOGINS)
    if variables.get("GEMINI_API_KEY") and not chosen and not has_other_login:
        launch.variables["GEMINI_CLI_AUTH_OVERRIDE"] = "gemini-api-key"
