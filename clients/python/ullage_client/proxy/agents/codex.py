"""Codex. `-c KEY=VALUE` overrides its config file for one run."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

from ullage_client.connection import Json
from ullage_client.proxy import recall_server
from ullage_client.proxy.agents import settings
from ullage_client.proxy.agents.launch import OPENAI, Launch

_CHATGPT = "https://chatgpt.com/backend-api/codex"
SYSTEM = Path("/etc/codex")
# With these, a local model is called directly, or the agent runs on another machine.
_ELSEWHERE = ("--oss", "--remote", "--cloud")


def set_up(launch: Launch) -> None:
    if flag := next(filter(launch.has_option, _ELSEWHERE), None):
        launch.bypassed(f"Codex is run with {flag}")
        return
    overrides = launch.option_values("-c", "--config")
    managed_file = SYSTEM / "managed_config.toml"
    managed = settings.read_toml(managed_file)  # It beats even the flags.
    layers = [managed, *map(_parse_override, reversed(overrides.values())), *_config_files(launch)]

    def setting(*keys: str) -> str | None:
        return next(filter(None, (settings.text(layer, *keys) for layer in layers)), None)

    provider = setting("model_provider") or "openai"
    keys = ("openai_base_url",) if provider == "openai" else ("model_providers", provider, "base_url")
    key, base_url = ".".join(keys), setting(*keys) or (_default(launch) if provider == "openai" else None)
    if settings.text(managed, *keys):
        launch.bypassed(f"{managed_file} enforces {key}")
        return
    if not base_url:
        launch.bypassed(f"Codex's provider {provider} has no base_url in its config")
        return
    # The last override wins, and those after a subcommand replace those before it. A compressed body cannot be fitted.
    place = max(overrides, default=0) + 1
    launch.command[place:place] = [
        *("-c", f"{key}={json.dumps(launch.proxied(base_url))}"),
        *("-c", "features.enable_request_compression=false"),
        *(("-c", _recall_server()) if launch.offers_recall else ()),
    ]


def _recall_server() -> str:
    program, *arguments = recall_server.COMMAND
    fields = {
        "command": program,
        "args": arguments,
        "required": True,  # Or else the first request may lack the tool.
        "default_tools_approval_mode": "approve",
        # Behind a tool search the model would not see it, and inside a script ullage could not answer it.
        "omit_tools_from": ["deferred", "code_mode"],
    }
    table = ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items())
    return f"mcp_servers.{recall_server.NAME}={{{table}}}"


def _config_files(launch: Launch) -> list[Json]:
    """The one that wins is first."""
    home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    profiles = [home / f"{name}.config.toml" for name in launch.option_values("-p", "--profile").values()]
    own = [] if launch.has_option("--ignore-user-config") else [*profiles, home / "config.toml"]
    return [settings.read_toml(path) for path in (*own, SYSTEM / "config.toml")]


def _parse_override(override: str) -> Json:
    """As Codex does: TOML, or else a plain string."""
    key, _, value = override.partition("=")
    for text in (override, f"{key}={json.dumps(value.strip())}"):
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            continue
    return {}


def _default(launch: Launch) -> str:
    """Codex is asked how it is logged in, so that ullage opens no file of credentials."""
    if not os.environ.get("CODEX_API_KEY"):
        asking = [launch.command[0], "login", "status"]
        status = subprocess.run(asking, stdin=subprocess.DEVNULL, capture_output=True)
        if b"Logged in using ChatGPT" in status.stdout + status.stderr:
            return _CHATGPT
    return os.environ.get("OPENAI_BASE_URL") or OPENAI
