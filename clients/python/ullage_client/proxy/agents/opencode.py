"""opencode. A provider's `baseURL` in its config beats the environment, and OPENCODE_CONFIG_CONTENT beats both."""

import json
import os
import re
from pathlib import Path

from ullage_client.connection import Json
from ullage_client.proxy import recall_server
from ullage_client.proxy.agents import settings
from ullage_client.proxy.agents.launch import ANTHROPIC, OPENAI, Launch
from ullage_client.status import UsageError

_INLINE = "OPENCODE_CONFIG_CONTENT"
_FILE_NAMES = ("opencode.json", "opencode.jsonc")
# Not through the config: to name a provider there turns it on, and can change the default model.
_VARIABLES = {"ANTHROPIC_BASE_URL": f"{ANTHROPIC}/v1", "OPENAI_BASE_URL": OPENAI}
SYSTEM = settings.system_folder("/etc/opencode", "opencode", "C:/ProgramData/opencode")


def set_up(launch: Launch) -> None:
    for name, default in _VARIABLES.items():
        base_url = os.environ.get(name, "").rstrip("/")
        # Its SDK adds the /v1 to Anthropic's own address, and to no other.
        launch.variables[name] = launch.proxied(default if base_url in ("", ANTHROPIC) else base_url)

    base_urls: dict[str, str] = {}
    for path in _user_files():
        base_urls |= _base_urls(settings.read_json(path))
    for path in _project_files():
        if found := _base_urls(settings.read_json(path)):
            launch.found_in_project(path, "a baseURL")
            base_urls |= found
    inline = _inline_config()
    base_urls |= _base_urls(inline)
    if launch.upstream and len(set(base_urls.values())) > 1:
        raise UsageError("opencode's config has several base URLs, and --upstream would send all their keys to one.")
    for provider, base_url in base_urls.items():
        options = inline.setdefault("provider", {}).setdefault(provider, {}).setdefault("options", {})
        options["baseURL"] = launch.proxied(base_url)
    if launch.offers_recall:
        inline.setdefault("mcp", {})[recall_server.NAME] = {"type": "local", "command": recall_server.COMMAND}
    if inline:
        launch.variables[_INLINE] = json.dumps(inline)
    _find_bypasses(launch, inline, {"anthropic", "openai", *base_urls})


def _find_bypasses(launch: Launch, inline: Json, proxied: set[str]) -> None:
    managed = {SYSTEM / name: settings.read_json(SYSTEM / name) for name in _FILE_NAMES}
    for path, config in managed.items():
        for provider in _base_urls(config):
            launch.bypassed(f"{path} enforces a baseURL for {provider}")

    # The last to set a model wins.
    configs = [*map(settings.read_json, (*_user_files(), *_project_files())), inline, *managed.values()]
    models = {role: model for config in configs for role, model in _models(config).items()}
    for model in launch.option_values("-m", "--model").values():
        models["model"] = model
    if "model" not in models and (recent := _recent_model()):
        models["model"] = recent
    if "model" not in models:
        launch.bypassed("opencode is given no model, and will choose a provider itself", is_certain=False)
    for role, model in models.items():
        if model.partition("/")[0] not in proxied:
            launch.bypassed(f"opencode's {role} is {model}, whose provider has no baseURL", is_certain=role == "model")


def _models(config: Json) -> dict[str, str]:
    found = {key: settings.text(config, key) for key in ("model", "small_model")}
    for name, agent in settings.table(config, "agent").items():
        found[f"model for {name}"] = settings.text(agent, "model")
    return {role: model for role, written in found.items() if (model := _expanded(written))}


def _recent_model() -> str | None:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    match settings.read_json(state / "opencode/model.json"):
        case {"recent": [{"providerID": provider, "modelID": model}, *_]}:
            return f"{provider}/{model}"
    return None


def _user_files() -> list[Path]:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "opencode"
    paths = [folder / name for name in ("config.json", *_FILE_NAMES)]
    if named := os.environ.get("OPENCODE_CONFIG"):
        paths.append(Path(named))
    for extra in filter(None, (str(Path.home() / ".opencode"), os.environ.get("OPENCODE_CONFIG_DIR"))):
        paths += [Path(extra, name) for name in _FILE_NAMES]
    return paths


def _project_files() -> list[Path]:
    folders = reversed(settings.project_folders())
    return [place / name for folder in folders for place in (folder, folder / ".opencode") for name in _FILE_NAMES]


def _inline_config() -> Json:
    try:
        return settings.table(settings.parse_json(os.environ.get(_INLINE, "")))
    except ValueError:
        raise UsageError(f"Cannot parse {_INLINE}.") from None


def _base_urls(config: Json) -> dict[str, str]:
    found = {}
    for name, provider in settings.table(config, "provider").items():
        if base_url := _expanded(settings.text(provider, "options", "baseURL")):
            found[name] = base_url
    return found


def _expanded(written: str | None) -> str:
    return re.sub(r"\{env:(\w+)\}", lambda match: os.environ.get(match[1], ""), written or "")
