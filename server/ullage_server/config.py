"""The user's config file. It is the only source of commands, plug-ins, endpoints and key names."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from pydantic import Field, ValidationError

from ullage_protocol import textfiles
from ullage_protocol.agents import Name, ToolParams
from ullage_protocol.base import Input, JsonObject, explain
from ullage_protocol.errors import Unavailable, Unreadable
from ullage_protocol.guards import GuardMode
from ullage_protocol.locations import ullage_home
from ullage_protocol.reminders import Rule
from ullage_protocol.settings import Settings, Tokens
from ullage_server.adapters.catalogue import catalogue_rates, catalogue_window
from ullage_server.adapters.durable.local_backend import LocalBackend
from ullage_server.adapters.guards.guard_set import GuardConfig, build_guards
from ullage_server.adapters.guards.kingfisher import Kingfisher
from ullage_server.adapters.guards.redaction_key import redaction_key
from ullage_server.adapters.models import Api, SdkModel
from ullage_server.adapters.sandboxes import Bubblewrap, NoSandbox
from ullage_server.adapters.stores.file_store import FileStore
from ullage_server.adapters.stores.memory_store import MemoryStore
from ullage_server.adapters.stores.sqlite_rows import SqliteRows
from ullage_server.engine.counting.windows import model_window
from ullage_server.engine.messages.calls import Action
from ullage_server.runtime.core.ports import CommandTool, Preferences, Preset, RowStore, RunBackend, Sandbox, Store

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
    kind: Literal["files", "memory"] | None = None
    url: str | None = None
    max_hot_sessions: Positive = 64
    max_hot_megabytes: Positive = 256


class ToolConfig(Input):
    command: Annotated[list[str], Field(min_length=1)]
    description: str = ""
    input_schema: JsonObject = Field(default_factory=lambda: {"type": "object"})


class SandboxConfig(Input):
    kind: Literal["bubblewrap", "none"] = "bubblewrap"
    work_folder: str | None = None
    readable: list[str] = Field(default_factory=list)
    max_output_bytes: Positive = 1_000_000


class DurableConfig(Input):
    url: str | None = None


class DaemonConfig(Input):
    idle_seconds: Annotated[float, Field(gt=0)] = 900


class PrepareConfig(Input):
    keep_days: Annotated[float, Field(ge=0)] = 7


class Config(Settings):
    windows: dict[str, Tokens] = Field(default_factory=dict)
    guard_appends: GuardMode = "off"
    guards: dict[str, GuardConfig] = Field(default_factory=dict)
    models: dict[str, ModelConfig] = Field(default_factory=dict)
    presets: dict[str, PresetConfig] = Field(default_factory=dict)
    tools: dict[Name, ToolConfig] = Field(default_factory=dict)
    tool_roles: dict[str, Action] = Field(default_factory=dict)
    sandbox: SandboxConfig = Field(default_factory=SandboxConfig)
    durable: DurableConfig = Field(default_factory=DurableConfig)
    store: StoreConfig = Field(default_factory=StoreConfig)
    prepare: PrepareConfig = Field(default_factory=PrepareConfig)
    daemon: DaemonConfig = Field(default_factory=DaemonConfig)


def config_path() -> Path:
    return Path(ullage_home() or platformdirs.user_config_dir("ullage", appauthor=False)) / "config.toml"


def store_folder() -> Path:
    return Path(ullage_home() or platformdirs.user_data_dir("ullage", appauthor=False)) / "sessions"


@contextmanager
def _needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise Unavailable(f"The config needs an extra. In ullage's folder, run: pip install '.[{extra}]'") from None


def stores_for(config: Config) -> dict[str, Store]:
    stores: dict[str, Store] = {"files": FileStore(store_folder()), "memory": MemoryStore()}
    if config.store.url:
        with _needing("postgres"):
            from ullage_server.adapters.stores.postgres_store import PostgresStore
        stores["postgres"] = PostgresStore(config.store.url)
    return stores


def rows_for(store: Store) -> RowStore | None:
    """Where `context/prepare` keeps its records. None if they stay in memory."""
    if isinstance(store, FileStore):
        return SqliteRows(store_folder().with_name("cuts.sqlite"))
    return getattr(store, "rows", None)


def backend_for(config: Config, *, is_worker: bool) -> RunBackend:
    url = config.durable.url
    if url is None:
        return LocalBackend()
    with _needing("durable"):
        from ullage_server.adapters.durable.dbos_backend import DbosBackend
    return DbosBackend(
        f"sqlite:///{store_folder().with_name('runs.sqlite')}" if url == "sqlite" else url, is_worker=is_worker
    )


def _stores_named(config: Config) -> object:
    return (
        config.store.kind == "memory",
        config.store.kind == "files" or config.store.url is None,
        config.store.url,
        config.durable.url,
    )


def _sandbox(config: SandboxConfig) -> Sandbox:
    def folder(path: str) -> Path:
        return (config_path().parent / Path(path).expanduser()).resolve()

    work = folder(config.work_folder) if config.work_folder else store_folder().with_name("work")
    if config.kind == "none":
        return NoSandbox(work, config.max_output_bytes)
    return Bubblewrap(work, config.max_output_bytes, tuple(map(folder, config.readable)))


class ConfigFile:
    """Read again whenever it changes. A bad one fails most requests, since ignoring it would switch guards off."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._kingfisher = Kingfisher()
        self._held: object = None
        self._loaded: tuple[object, Config, Preferences] | None = None
        self._standing_in: tuple[object, Preferences] | None = None

    def hold_stores(self, config: Config) -> None:
        """The process has opened these. Writing to them after the config names others would misplace sessions."""
        self._held = _stores_named(config)

    def config(self) -> Config:
        return self._load()[1]

    def preferences(self) -> Preferences:
        return self._load()[2]

    def last_good_preferences(self) -> Preferences:
        """With no good ones yet, the defaults stand in, unless the file may have set a guard."""
        try:
            return self.preferences()
        except Unreadable as error:
            if self._loaded is None and self._may_set_a_guard():
                raise
            if (
                self._standing_in is None
                or self._standing_in[0] is not self._loaded
                or self._standing_in[1].problem != error.message
            ):
                good = self._loaded[2] if self._loaded else self._wire(Config())
                self._standing_in = self._loaded, replace(good, problem=error.message)
            return self._standing_in[1]

    def _may_set_a_guard(self) -> bool:
        try:
            return b"guard" in self.path.read_bytes().replace(b"\0", b"").lower()
        except OSError:
            return True

    def _load(self) -> tuple[object, Config, Preferences]:
        try:
            try:
                status = os.stat(self.path)
                stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
            except (FileNotFoundError, NotADirectoryError):
                stamp = None
            if self._loaded is None or self._loaded[0] != stamp:
                config = Config.model_validate(tomllib.loads(textfiles.decode(self.path.read_bytes()) if stamp else ""))
                if self._held not in (None, _stores_named(config)):
                    raise ValueError(
                        "[store] or [durable] has changed. Restart the server, or run `ullage daemon stop`"
                    )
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
                name,
                window=each.context_window or model_window(each.model, window_of).tokens,
                **each.model_dump(exclude={"context_window"}),
            )
            for name, each in config.models.items()
        }
        return Preferences(
            window_of=window_of,
            rates_of=catalogue_rates,
            models=models,
            sandbox=_sandbox(config.sandbox),
            tools={
                name: CommandTool(
                    ToolParams(name=name, description=each.description, input_schema=each.input_schema), each.command
                )
                for name, each in config.tools.items()
            },
            presets={name: Preset(each.sections, each.reminders) for name, each in config.presets.items()},
            settings=config.chosen(),
            guards=build_guards(config.guards, self._kingfisher),
            guard_appends=config.guard_appends,
            redaction_key=partial(redaction_key, store_folder().with_name("redaction.key")),
            tool_roles=config.tool_roles,
            keep_days=config.prepare.keep_days,
            max_hot_sessions=config.store.max_hot_sessions,
            max_hot_bytes=config.store.max_hot_megabytes * 1024 * 1024,
        )
