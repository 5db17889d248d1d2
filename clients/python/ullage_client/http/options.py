"""The options that all the thin clients take."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

import platformdirs
from pydantic import ValidationError

from ullage_protocol import textfiles
from ullage_protocol.base import JsonObject, explain
from ullage_protocol.errors import InvalidParams
from ullage_protocol.guards import GuardMode
from ullage_protocol.locations import ullage_home
from ullage_protocol.preparing import PrepareParams
from ullage_protocol.settings import CounterName, FormatName


class Options(TypedDict, total=False):
    """Parameters of `context/prepare`, and `on_call`, which gets its result for each model call, without `request`."""

    budget: int | None
    conversation_id: str | None
    recall: bool
    summarizer: str | None
    preset: str | None
    guard_appends: GuardMode | None
    guards: list[str] | None
    on_call: Callable[[JsonObject], object] | None
    format: FormatName | None
    model: str | None
    context_window: int | None
    reserve_tokens: int | None
    compaction_enabled: bool | None
    counter: CounterName | None
    chars_per_token: float | None
    low_water_percent: float | None


def prepare_params(options: Options) -> JsonObject:
    """Checked at once. Later, a misspelt option would only be a warning, and nothing would be fitted."""
    given = {name: value for name, value in options.items() if value is not None and name != "on_call"}
    try:
        params = PrepareParams.model_validate({**given, "request": {}, "if_changed": True}).to_wire()
    except ValidationError as error:
        raise InvalidParams(f"Bad option for ullage: {explain(error)}") from None
    if "guards" in params and "guardAppends" not in params and not has_guard(params):
        raise InvalidParams(
            "Naming guards does not turn them on. Set guard_appends (--guard-appends) to redact or reject."
        )
    return params


def has_guard(params: JsonObject) -> bool:
    """Reads the config file itself, because the answer matters most when the daemon is down."""
    if "guardAppends" in params:
        return bool(params["guardAppends"] != "off")
    path = Path(ullage_home() or platformdirs.user_config_dir("ullage", appauthor=False)) / "config.toml"
    try:
        text = textfiles.decode(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return False
    except (OSError, ValueError):
        return True
    try:
        config = tomllib.loads(text)
    except ValueError:
        # A typing mistake must not switch a guard off.
        return "guard" in text
    return any(config.get(key, "off") != "off" for key in ("guard_appends", "guardAppends"))
