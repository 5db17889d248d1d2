"""How a user would start each agent against the stand-in, and which tool the stand-in's model calls to read a file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

KEY = "made-up-key"
TASK = "Read every file in this folder, one at a time."


class Driver(NamedTuple):
    """`start(url, configured)` writes any settings, and gives the command and its variables."""

    start: Callable
    tool: str
    arguments: Callable


def write(name, text):
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def claude(url, configured):
    variables = {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    if configured:
        write(".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": url, **variables}}))
        variables = {}
    else:
        variables["ANTHROPIC_BASE_URL"] = url
    return ["claude", "-p", TASK, "--allowedTools", "Read"], variables


def codex(url, configured):
    quiet = (
        "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures = {plugins = false, apps = false}\n"
    )
    # The jail is the sandbox.
    command = ["codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "-m", "gpt-5.5"]
    if configured:
        provider = f'{{name = "Gateway", base_url = "{url}/v1", env_key = "CODEX_API_KEY"}}'
        write(".codex/config.toml", f'{quiet}model_provider = "gateway"\nmodel_providers.gateway = {provider}\n')
    else:
        write(".codex/config.toml", quiet)
        command += ["-c", f"openai_base_url={url}/v1"]
    return [*command, TASK], {"CODEX_API_KEY": KEY}


def gemini(url, configured):
    variables = {"GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    settings = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    # Its check for loops renames the calls, and the stand-in's signatures cover their ids.
    settings["model"] = {"disableLoopDetection": True}
    if configured:
        write(".gemini/.env", f"GOOGLE_GEMINI_BASE_URL={url}\n")
        settings["security"] = {"auth": {"selectedType": "gemini-api-key"}}
    else:
        variables["GOOGLE_GEMINI_BASE_URL"] = url
    write(".gemini/settings.json", json.dumps(settings))
    return ["gemini", "-m", "gemini-3-flash-preview", "-p", TASK], variables


def opencode(url, configured):
    variables = {"ANTHROPIC_API_KEY": KEY, "OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
    if configured:
        provider = {"anthropic": {"options": {"baseURL": f"{url}/v1"}}}
        config = json.dumps({"$schema": "https://opencode.ai/config.json", "provider": provider})
        write(".config/opencode/opencode.jsonc", f"// A gateway.\n{config}")
    else:
        variables["ANTHROPIC_BASE_URL"] = f"{url}/v1"
    return ["opencode", "run", "-m", "anthropic/claude-sonnet-4-5", TASK], variables


DRIVERS = {
    "claude": Driver(claude, "Read", lambda path: {"file_path": str(path)}),
    "codex": Driver(codex, "exec_command", lambda path: {"cmd": f"cat {path}", "login": False}),
    "gemini": Driver(gemini, "read_file", lambda path: {"file_path": str(path)}),
    "opencode": Driver(opencode, "read", lambda path: {"filePath": str(path)}),
}
