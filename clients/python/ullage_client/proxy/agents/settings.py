"""Reads agents' settings, to learn where their requests would have gone. It never writes them."""

import io
import json
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import json5
from dotenv import dotenv_values

from ullage_client.connection import Json
from ullage_client.status import UsageError
from ullage_protocol import textfiles


def parse_json(text: str) -> Any:
    """Allows comments and trailing commas, as the agents do."""
    try:
        return json.loads(text.strip() or "{}")
    except ValueError:
        return json5.loads(text)  # Far slower than `json`.


def read_json(path: Path) -> Json:
    return _read(path, parse_json)


def read_toml(path: Path) -> Json:
    return _read(path, tomllib.loads)


def read_dotenv(path: Path) -> Json:
    values = _read(path, lambda text: dotenv_values(stream=io.StringIO(text), interpolate=False))
    return {name: value for name, value in values.items() if value is not None}


def _read(path: Path, parse: Callable[[str], Any]) -> Json:
    if not path.is_file():
        return {}
    try:
        return table(parse(textfiles.decode(path.read_bytes())))
    except ValueError:
        # To carry on with the default provider could send it a key that was meant for another.
        raise UsageError(f"Cannot parse {path}, which may name the provider.") from None


def table(value: object, *keys: str) -> Json:
    """The object under these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def text(value: object, *keys: str) -> str | None:
    found = table(value, *keys[:-1]).get(keys[-1])
    return found if isinstance(found, str) and found else None


def system_folder(on_linux: str, name_on_macos: str, on_windows: str) -> Path:
    """Where an administrator puts an agent's settings."""
    elsewhere = {"darwin": f"/Library/Application Support/{name_on_macos}", "win32": on_windows}
    return Path(elsewhere.get(sys.platform, on_linux))


def project_folders() -> list[Path]:
    """The current folder and those above it, short of the user's home."""
    here, home = Path.cwd(), Path.home().resolve()
    return [folder for folder in (here, *here.parents) if not home.is_relative_to(folder)]
