"""The size at which Claude Code compacts, where its user has set one below the model's window."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

# It leaves room for a reply and for writing the summary.
_MOST_FOR_A_REPLY, _FOR_A_SUMMARY = 20_000, 13_000
_SMALLEST_WINDOW = 100_000
_ROUND_STEPS = (100_000, 50_000, 10_000, 1000)


class HostSettings:
    """Claude Code's own, for one project. A variable may be in the environment, or under `env` in a file."""

    def __init__(self, project: str) -> None:
        home = os.path.expanduser(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")
        names = ("settings.local.json", "settings.json") if project else ()
        paths = [*(os.path.join(project, ".claude", name) for name in names), os.path.join(home, "settings.json")]
        self._files = [_read(path) for path in paths]
        self._variables = [*(each["env"] for each in self._files if isinstance(each.get("env"), dict)), os.environ]

    def window(self) -> int | None:
        given = _first(self._variables, "CLAUDE_CODE_AUTO_COMPACT_WINDOW") or _first(self._files, "autoCompactWindow")
        return max(given, _SMALLEST_WINDOW) if given else None

    def limit_in(self, window: int) -> int:
        reply = _first(self._variables, "CLAUDE_CODE_MAX_OUTPUT_TOKENS") or _MOST_FOR_A_REPLY
        return window - min(reply, _MOST_FOR_A_REPLY) - _FOR_A_SUMMARY


def window_behind(percent: Any, tokens: Any, model_window: int) -> int | None:
    """The status line's whole percentage is of that smaller window. This is the roundest size that would give it."""
    percent, tokens = _count(percent), _count(tokens)
    # Below 10%, the rounding hides too much.
    if not percent or not tokens or not 10 <= percent < 100 or percent - 100 * tokens / model_window < 2:
        return None
    guesses = (round(100 * tokens / percent / step) * step for step in _ROUND_STEPS)
    return next(
        (size for size in guesses if size >= _SMALLEST_WINDOW and abs(100 * tokens / size - percent) <= 0.5), None
    )


def _read(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            settings = json.load(file)
    except (OSError, ValueError):
        return {}
    return settings if isinstance(settings, dict) else {}


def _first(holders: Iterable[Mapping[str, Any]], name: str) -> int | None:
    return next(filter(None, (_count(each.get(name)) for each in holders)), None)


def _count(value: Any) -> int | None:
    text = str(value).strip()
    return int(text) if text.isdecimal() and len(text) < 10 else None
