"""The built-in guards and the user's own, as the config sets them up."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, get_args

from pydantic import Field

from ullage_protocol.base import Input
from ullage_protocol.guards import Direction
from ullage_server.adapters.guards import personal_data
from ullage_server.adapters.guards.kingfisher import Kingfisher
from ullage_server.adapters.guards.patterns import Patterns
from ullage_server.adapters.guards.plugins import Plugin
from ullage_server.engine.guards import credentials, hidden_text, injection
from ullage_server.engine.guards.spans import Scan, Span, seeing_through_colour, seeing_through_escapes
from ullage_server.runtime.core.ports import Action, Guard

_DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
_BUILT_IN: dict[str, Action | dict[Direction, Action]] = {
    "secrets": "tripwire",
    "personalData": "warn",
    "hiddenText": "warn",
    "promptInjection": {"input": "off", "output": "off", "toolCall": "off", "toolResult": "warn"},
}


class GuardConfig(Input):
    patterns: list[str] | dict[str, str] = Field(default_factory=list)
    plugin: str | None = None
    verdict: Action | dict[Direction, Action] | None = None
    allow: list[str] = Field(default_factory=list)
    ignore_rules: list[str] = Field(default_factory=list)
    regions: list[Annotated[str, Field(pattern="^[A-Z]{2}$")]] = Field(default_factory=lambda: ["US"])
    timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 10


def build_guards(configs: Mapping[str, GuardConfig], kingfisher: Kingfisher) -> dict[str, Guard]:
    """Raises ValueError for a mistake in the config."""
    guards = {}
    for name in {**_BUILT_IN, **configs}:
        try:
            guards[name] = _build(name, configs.get(name, GuardConfig()), kingfisher)
        except ValueError as error:
            raise ValueError(f"guards.{name}: {error}") from None
    return guards


def _build(name: str, config: GuardConfig, kingfisher: Kingfisher) -> Guard:
    scans = _built_in(name, config, kingfisher)
    if listed := config.patterns:
        scans.append(Patterns(listed if isinstance(listed, dict) else _numbered("pattern", listed)).scan)
    if config.plugin:
        scans.append(Plugin(config.plugin, config.timeout_seconds).scan)
    if not scans:
        raise ValueError(f"it needs patterns, a plugin, or the name of a built-in guard ({', '.join(_BUILT_IN)})")

    def scan(text: str) -> Iterator[Span]:
        return (span for each in scans for span in each(text))

    return Guard(
        name,
        scan,
        actions=_by_direction(_BUILT_IN.get(name, "tripwire")) | _by_direction(config.verdict or {}),
        allows=Patterns(_numbered("allow", config.allow)).matches,
        ignored_rules=frozenset(config.ignore_rules),
        timeout_seconds=config.timeout_seconds,
        prepare=kingfisher.ready if name == "secrets" else lambda: None,
    )


def _built_in(name: str, config: GuardConfig, kingfisher: Kingfisher) -> list[Scan]:
    match name:
        case "secrets":
            return [
                _as_read(lambda text: (*kingfisher.scan(text), *credentials.scan(text))),
                # In a Windows path, `\token` holds no tab.
                lambda text: credentials.named_values(text) if "\\token" in text else (),
            ]
        case "personalData":
            return [_as_read(partial(personal_data.scan, regions=config.regions))]
        case "hiddenText":
            return [hidden_text.scan]
        case "promptInjection":
            return [_as_read(Patterns(injection.PATTERNS).scan)]
    return []


def _as_read(scan: Scan) -> Scan:
    return seeing_through_escapes(seeing_through_colour(scan))


def _numbered(prefix: str, patterns: list[str]) -> dict[str, str]:
    return {f"{prefix}-{number}": pattern for number, pattern in enumerate(patterns, 1)}


def _by_direction(verdict: Action | dict[Direction, Action]) -> dict[Direction, Action]:
    return verdict if isinstance(verdict, dict) else dict.fromkeys(_DIRECTIONS, verdict)
