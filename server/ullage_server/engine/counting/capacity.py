"""The snapshot: how much of the window is used, and how far to trust that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ullage_protocol.context import Snapshot
from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.counting.shares import percent
from ullage_server.engine.counting.windows import kept_for_output, model_window
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.vendors import is_a_vendors
from ullage_server.engine.messages.conversation import Conversation

DEFAULT_RESERVE = 16384
NO_USAGE_NOTE = "Approximate (no usage data available)"
PENDING_NOTE = "Token count pending — send a message to refresh"
AT_PROVIDER_NOTE = "The earlier history is at the provider, where ullage can neither count nor shrink it"


@dataclass(frozen=True)
class Reading:
    """A conversation, counted under one set of settings."""

    conversation: Conversation
    running_count: RunningCount
    settings: Mapping[str, Any]  # by wire name
    model: str | None
    catalogue: Callable[[str], int | None]
    upcoming: int = 0  # tokens of a note that the next request will carry
    observed_reply: int = 0  # tokens of a reply that the provider has reported, but that is not yet in the conversation
    learnt_window: int | None = None  # from the provider's refusal
    cap: int | None = None  # on the budget, after a refusal
    output_cap: int | None = None  # the request's, where the conversation is not at hand

    @property
    def used(self) -> int:
        return self.running_count.used + self.upcoming + self.observed_reply

    @property
    def asked_output(self) -> int:
        own = format_of(self.conversation).output_cap(self.conversation.frame.fields)
        return own if self.output_cap is None else self.output_cap

    def window(self) -> tuple[int | None, str | None]:
        """The window, and a note if it is inferred, or if the provider has measured a larger prompt."""
        stated = self.settings.get("contextWindow", self.conversation.window)
        stated = min(stated or self.learnt_window, self.learnt_window) if self.learnt_window else stated
        window, family = model_window(self.model, self.catalogue) if stated is None and self.model else (stated, None)
        count = self.running_count
        latest = count.calls[-1].prompt if count.anchored else 0
        largest = max(count.largest_prompts.get(None, 0), count.largest_prompts.get(self.model, 0), latest)
        if not window or largest <= window:
            inferred = f"The window is inferred from the model's family ({family}). Set contextWindow if it is wrong"
            return window or None, inferred if family else None
        measured = f"the provider measured a prompt of {largest:,} tokens"
        if stated is not None:
            return window, f"The model's window is larger than {window:,}: {measured}"
        remedy = "Set contextWindow (--context-window)"
        return None, f"The catalogue's window of {window:,} is wrong for this model: {measured}. {remedy}"

    def reserve(self, window: int | None) -> int:
        if not self.settings.get("compactionEnabled", True):
            return 0
        default = min(DEFAULT_RESERVE, window // 4) if window else DEFAULT_RESERVE
        if window and (host_limit := self.conversation.host_limit):
            default = max(default, window - host_limit)
        return max(0, int(self.settings.get("reserveTokens", max(default, self.room_for_reply(window)))))

    def room_for_reply(self, window: int | None) -> int:
        """What the provider keeps from the input: the request's own output cap, or the model's."""
        if window is None:
            return 0
        asked = self.asked_output
        if asked > window / 2 and not is_a_vendors(self.model or ""):
            return window // 4  # a local server lets the reply have whatever the prompt leaves
        return max(asked if asked < window else 0, kept_for_output(self.model or "", window))

    def limit(self) -> int | None:
        window, _ = self.window()
        return window - self.reserve(window) if window else None

    def budget(self, given: int | None) -> int | None:
        """`given`, or the limit, within what the provider takes. One above the window is taken to know better."""
        window, _ = self.window()
        if window is None and given is None and self.model and "contextWindow" not in self.settings:
            # The provider has shown the catalogue's window to be too small, so a request within it is still safe.
            window = model_window(self.model, self.catalogue).tokens
        wanted = window - self.reserve(window) if given is None and window else given
        if self.learnt_window and window and wanted:
            wanted = min(wanted, window - self.reserve(window))
        if wanted is not None and window and (wanted <= window or kept_for_output(self.model or "", window)):
            wanted = min(wanted, window - self.room_for_reply(window))
        return wanted if self.cap is None else min(self.cap, self.cap if wanted is None else wanted)

    @property
    def lacks_history(self) -> bool:
        return format_of(self.conversation).has_history_at_provider(self.conversation.frame)

    def snapshot(self) -> Snapshot:
        window, window_note = self.window()
        reserve, used = self.reserve(window), self.used
        limit = window - reserve if window else None
        notes = [self._estimate_note(), window_note]
        if self.lacks_history and not self.running_count.anchored:
            notes.append(AT_PROVIDER_NOTE)
        if ignored := self.running_count.ignored_usage:
            notes.append(
                f"The last usage report, of {ignored:,} tokens, is not the size of one prompt, and was passed over"
            )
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
