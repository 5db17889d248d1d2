"""Any other program: the variables that the providers' SDKs read."""

import os
from pathlib import Path

from ullage_client.proxy.agents import claude_code, settings
from ullage_client.proxy.agents.launch import ANTHROPIC, GEMINI, OPENAI, Launch

# Libraries disagree on the names. Those in one row stand for each other.
_PROVIDERS = {
    ANTHROPIC: ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"),
    OPENAI: ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    GEMINI: ("GOOGLE_GEMINI_BASE_URL",),
}
_VERTEX = "GOOGLE_GENAI_USE_VERTEXAI"


def set_up(launch: Launch) -> None:
    # Our variables would hide those that the program loads from this file.
    dotenv = Path(".env").absolute()
    in_dotenv = settings.read_dotenv(dotenv)
    for default, names in _PROVIDERS.items():
        chosen = next(filter(None, map(os.environ.get, names)), None)
        for name in names:
            if not chosen and in_dotenv.get(name):
                launch.found_in_project(dotenv, name)
            launch.variables[name] = launch.proxied(os.environ.get(name) or chosen or default)
    # The program may start Claude Code, as its SDK does, or use google-genai.
    variables = {**in_dotenv, **os.environ}
    on_vertex = [_VERTEX] if variables.get(_VERTEX, "").lower() in ("1", "true") else []
    for name in (*claude_code.clouds_in(variables), *on_vertex):
        launch.bypassed(f"{'The environment' if name in os.environ else dotenv} sets {name}", is_certain=False)
