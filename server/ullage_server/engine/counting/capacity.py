"""The snapshot: how much of the window is used, and how far to trust that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ullage_protocol.context import Snapshot
from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.counting.shares import percent
from ullage_server.engine.messages.conversation import Conversation

DEFAULT_RESERVE = 16384
NO_USAGE_NOTE = "Approximate (no usage data available)"
PENDING_NOTE = "Token count pending — send a message to refresh"


@dataclass(frozen=True)
class Reading:
    """A conversation, counted under one set of settings."""

    conversation: Conversation
    running_count: RunningCount
    settings: Mapping[str, Any]  # by wire name
    model: str | None
    catalogue: Callable[[str], int | None]
    upcoming: int = 0  # tokens of a note that the next request will carry

    @property
    def used(self) -> int:
        return self.running_count.used + self.upcoming

    def window(self) -> tuple[int | None, str | None]:
        """The window, and a warning if the provider has measured a prompt that would not fit in it."""
        stated = self.settings.get("contextWindow", self.conversation.window)
        window = self.catalogue(self.model) if stated is None and self.model else stated
        count = self.running_count
        latest = count.calls[-1].prompt if count.anchored else 0
        largest = max(count.largest_prompts.get(None, 0), count.largest_prompts.get(self.model, 0), latest)
        if not window or largest <= window:
            return window or None, None
        measured = f"the provider measured a prompt of {largest:,} tokens"
        if stated is not None:
            return window, f"The model's window is larger than {window:,}: {measured}"
        remedy = "Set contextWindow (--context-window)"
        return None, f"The catalogue's window of {window:,} is wrong for this model: {measured}. {remedy}"

    def reserve(self, window: int | None) -> int:
        if not self.settings.get("compactionEnabled", True):
            return 0
        default = min(DEFAULT_RESERVE, window // 4) if window else DEFAULT_RESERVE
        return max(0, int(self.settings.get("reserveTokens", default)))

    def limit(self) -> int | None:
        window, _ = self.window()
        return window - self.reserve(window) if window else None

    def snapshot(self) -> Snapshot:
        window, window_note = self.window()
        reserve, used = self.reserve(window), self.used
        limit = window - reserve if window else None
        notes = [self._estimate_note(), window_note]
        if limit is not None and limit <= 0:
            notes.append(f"The reserve of {reserve:,} leaves no room in the window")
        if damaged := len(self.conversation.problems):
            notes.append(f"{damaged} problem(s) in the source; see the report")
        return Snapshot(
            model_name=self.model or "No model selected",
            context_window=window,
            used_tokens=used,
            usage_percent=percent(used, window) if window else None,
            compaction_enabled=self.settings.get("compactionEnabled", True),
            reserve_tokens=reserve,
            headroom_tokens=None if limit is None else max(0, limit - used),
            pressure_percent=percent(used, limit) if limit and limit > 0 else None,
            compacted=self.conversation.compactions > 0,
            approximation_note=". ".join(filter(None, notes)) or None,
        )

    def _estimate_note(self) -> str | None:
        if not self.running_count.anchored:
            return PENDING_NOTE if self.running_count.calls else NO_USAGE_NOTE
        estimated = self.running_count.estimated_since_report + self.upcoming
        return f"Includes an estimate of {estimated:,} tokens since the last usage report" if estimated else None
