"""The user's config file. It is the only source of commands, plug-ins, endpoints and key names."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Literal, get_args

import platformdirs
from pydantic import Field, ValidationError

from ullage_protocol import textfiles
from ullage_protocol.base import Input, explain
from ullage_protocol.errors import Unreadable
from ullage_protocol.guards import Direction
from ullage_protocol.locations import ullage_home
from ullage_protocol.settings import Settings, Tokens
from ullage_server.adapters.catalogue import catalogue_window
from ullage_server.adapters.kingfisher import Kingfisher
from ullage_server.adapters.models import Api, SdkModel
from ullage_server.adapters.patterns import Patterns
from ullage_server.engine.guards.verdict import Scan
from ullage_server.runtime.ports import Action, Guard, Preferences

Positive = Annotated[int, Field(gt=0)]


class GuardConfig(Input):
    patterns: list[str] | dict[str, str] = Field(default_factory=list)
    verdict: Action | dict[Direction, Action] | None = None


class ModelConfig(Input):
    api: Api
    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    context_window: Positive | None = None
    max_tokens: Positive | None = None
    timeout_seconds: Annotated[float, Field(gt=0)] = 120
    max_retries: Annotated[int, Field(ge=0)] = 2


class StoreConfig(Input):
    kind: Literal["files", "memory"] = "files"
    max_hot_sessions: Positive = 64
    max_hot_megabytes: Positive = 256


class DaemonConfig(Input):
    idle_seconds: Annotated[float, Field(gt=0)] = 900


class Config(Settings):
    windows: dict[str, Tokens] = Field(default_factory=dict)
    guards: dict[str, GuardConfig] = Field(default_factory=dict)
    models: dict[str, ModelConfig] = Field(default_factory=dict)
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
            settings=config.chosen(),
            guards=self._guards(config),
            max_hot_sessions=config.store.max_hot_sessions,
            max_hot_bytes=config.store.max_hot_megabytes * 1024 * 1024,
        )

    def _guards(self, config: Config) -> dict[str, Guard]:
        built_in: dict[str, Scan] = {"secrets": self._kingfisher.scan}
        guards = {}
        for name in {**built_in, **config.guards}:
            chosen = config.guards.get(name, GuardConfig())
            scans = [built_in[name]] if name in built_in else []
            if chosen.patterns:
                listed = chosen.patterns
                named = listed if isinstance(listed, dict) else {f"pattern-{n}": p for n, p in enumerate(listed, 1)}
                try:
                    scans.append(Patterns(named).scan)
                except ValueError as error:
                    raise ValueError(f"guards.{name}.patterns: {error}") from None
            if not scans:
                raise ValueError(f"guards.{name} needs patterns, or the name of a built-in guard")
            actions: dict[Direction, Action] = dict.fromkeys(get_args(Direction), "tripwire")
            if chosen.verdict is not None:
                actions |= (
                    chosen.verdict if isinstance(chosen.verdict, dict) else dict.fromkeys(actions, chosen.verdict)
                )
            guards[name] = Guard(name, _all_of(scans), actions)
        return guards


def _all_of(scans: list[Scan]) -> Scan:
    return lambda text: [span for scan in scans for span in scan(text)]
