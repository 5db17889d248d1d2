"""The user's config file. It is the only source of commands, plug-ins, endpoints and key names."""

import os
import tomllib
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from pydantic import Field, ValidationError

from ullage_protocol import textfiles
from ullage_protocol.base import Input, explain
from ullage_protocol.errors import Unreadable
from ullage_protocol.guards import GuardMode
from ullage_protocol.locations import ullage_home
from ullage_protocol.reminders import Rule
from ullage_protocol.settings import Settings, Tokens
from ullage_server.adapters.catalogue import catalogue_window
from ullage_server.adapters.guard_set import GuardConfig, build_guards
from ullage_server.adapters.kingfisher import Kingfisher
from ullage_server.adapters.models import Api, SdkModel
from ullage_server.adapters.redaction_key import redaction_key
from ullage_server.runtime.ports import Preferences, Preset

Positive = Annotated[int, Field(gt=0)]


class ModelConfig(Input):
    api: Api
    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    context_window: Positive | None = None
    max_tokens: Positive | None = None
    timeout_seconds: Annotated[float, Field(gt=0)] = 120
    max_retries: Annotated[int, Field(ge=0)] = 2


class PresetConfig(Input):
    sections: dict[str, str] = Field(default_factory=dict)
    reminders: list[Rule] = Field(default_factory=list)


class StoreConfig(Input):
    kind: Literal["files", "memory"] = "files"
    max_hot_sessions: Positive = 64
    max_hot_megabytes: Positive = 256


class DaemonConfig(Input):
    idle_seconds: Annotated[float, Field(gt=0)] = 900


class Config(Settings):
    windows: dict[str, Tokens] = Field(default_factory=dict)
    guard_appends: GuardMode = "off"
    guards: dict[str, GuardConfig] = Field(default_factory=dict)
    models: dict[str, ModelConfig] = Field(default_factory=dict)
    presets: dict[str, PresetConfig] = Field(default_factory=dict)
    store: StoreConfig = Field(default_factory=StoreConfig)
    daemon: DaemonConfig = Field(default_factory=DaemonConfig)


def config_path() -> Path:
    return Path(ullage_home() or platformdirs.user_config_dir("ullage", appauthor=False)) / "config.toml"


def store_folder() -> Path:
    return Path(ullage_home() or platformdirs.user_data_dir("ullage", appauthor=False)) / "sessions"


class ConfigFile:
    """Read again whenever it changes. A bad one fails each request, since ignoring it would switch guards off."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._kingfisher = Kingfisher()
        self._loaded: tuple[object, Config, Preferences] | None = None

    def config(self) -> Config:
        return self._load()[1]

    def preferences(self) -> Preferences:
        return self._load()[2]

    def _load(self) -> tuple[object, Config, Preferences]:
        try:
            try:
                status = os.stat(self.path)
                stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
            except (FileNotFoundError, NotADirectoryError):
                stamp = None
            if self._loaded is None or self._loaded[0] != stamp:
                config = Config.model_validate(tomllib.loads(textfiles.decode(self.path.read_bytes()) if stamp else ""))
                self._loaded = stamp, config, self._wire(config)
            return self._loaded
        except ValidationError as error:
            cause = explain(error)
        except UnicodeDecodeError:
            cause = "it is not UTF-8"
        except OSError as error:
            cause = str(error.strerror)
        except ValueError as error:
            cause = str(error)
        raise Unreadable(f"Cannot use the config file {self.path}: {cause}.")

    def _wire(self, config: Config) -> Preferences:
        windows = {model.lower(): window for model, window in config.windows.items()}

        def window_of(model: str) -> int | None:
            return windows[model.lower()] if model.lower() in windows else catalogue_window(model)

        models = {
            name: SdkModel(
                name, window=each.context_window or window_of(each.model), **each.model_dump(exclude={"context_window"})
            )
            for name, each in config.models.items()
        }
        return Preferences(
            window_of=window_of,
            models=models,
            presets={name: Preset(each.sections, each.reminders) for name, each in config.presets.items()},
            settings=config.chosen(),
            guards=build_guards(config.guards, self._kingfisher),
            guard_appends=config.guard_appends,
            redaction_key=partial(redaction_key, store_folder().with_name("redaction.key")),
            max_hot_sessions=config.store.max_hot_sessions,
            max_hot_bytes=config.store.max_hot_megabytes * 1024 * 1024,
        )
