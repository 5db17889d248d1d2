"""The size at which Claude Code compacts, where its user has set one below the model's window."""

import json
import os
from typing import Any

# It leaves room for a reply and for writing the summary.
_MOST_FOR_A_REPLY, _FOR_A_SUMMARY = 20_000, 13_000
_SMALLEST_WINDOW = 100_000
_ROUND_STEPS = (100_000, 50_000, 10_000, 1000)


def limit_in(window: int) -> int:
    reply = _count(os.environ.get("CLAUDE_CODE_MAX_OUTPUT_TOKENS")) or _MOST_FOR_A_REPLY
    return window - min(reply, _MOST_FOR_A_REPLY) - _FOR_A_SUMMARY


def window_in_settings(project: str) -> int | None:
    home = os.path.expanduser(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")
    own = os.path.join(project, ".claude")
    files = [os.path.join(own, "settings.local.json"), os.path.join(own, "settings.json")] if project else []
    given = [os.environ.get("CLAUDE_CODE_AUTO_COMPACT_WINDOW"), *map(_setting, [*files, f"{home}/settings.json"])]
    return next((max(window, _SMALLEST_WINDOW) for window in map(_count, given) if window), None)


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


def _setting(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            return json.load(file)["autoCompactWindow"]
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _count(value: Any) -> int | None:
    text = str(value).strip()
    return int(text) if text.isdecimal() and len(text) < 10 else None
