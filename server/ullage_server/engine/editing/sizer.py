"""What a request will count once it has been edited, with a margin for what is only estimated."""

import math
from typing import NamedTuple

from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.messages.conversation import Conversation, Entry, Frame

# A provider's measurement of several messages is shared among them, so each one's figure is slightly off.
SETTLED_MARGIN = 0.02
# The error on a few short messages is mostly in what frames them, so a share of their tokens does not cover it.
LEAST_MARGIN_AFTER_A_REPORT = 50


class Size(NamedTuple):
    tokens: int
    padded_tokens: float  # with the margin


class FrameSize(NamedTuple):
    parts: dict[str, int]  # tokens, by the names that `cannotFit` gives them
    padded_tokens: float


class NoteRoom(NamedTuple):
    """The most padded tokens that a session's next note can take."""

    without_compaction: int
    after_compaction: int


class Sizer:
    """Adds the margin to a running count's figures, so that a request that seems to fit really does."""

    def __init__(self, running_count: RunningCount, conversation: Conversation, model: str | None = None) -> None:
        self._conversation, self.model = conversation, model or conversation.model
        self.running_count, self.token_rules = running_count, running_count.token_rules

    @property
    def tokens(self) -> int:
        """Of the conversation as it is, before any edit."""
        return self.running_count.used if self.token_rules.adapts else self.running_count.shown

    @property
    def margin(self) -> int:
        if not self.token_rules.adapts:
            return 0
        count = self.running_count
        estimated = count.estimated_since_report
        settled = 0 if count.anchored or not count.calls else count.used - estimated
        least = LEAST_MARGIN_AFTER_A_REPORT if count.anchored and estimated else 0
        return max(least, math.ceil(estimated * self.token_rules.margin + settled * SETTLED_MARGIN))

    @property
    def padded_tokens(self) -> int:
        return self.tokens + self.margin

    def entry(self, entry: Entry, *, is_past_turn: bool = False) -> Size:
        if is_past_turn and entry.view.expires:
            return Size(0, 0)
        counts, rules = self.running_count.part_counts, self.token_rules
        tokens = sum(counts.part_tokens(entry, without_thinking=is_past_turn and not rules.keeps_old_thinking))
        tokens += counts.unlogged(entry)
        if not rules.adapts:
            return Size(tokens, tokens)
        return Size(tokens, tokens * (1 + (SETTLED_MARGIN if counts.is_settled(entry) else rules.margin)))

    def frame(self, frame: Frame, first: Entry | None) -> FrameSize:
        """Of all that is no message. `first` is the first message."""
        count, adapts = self.running_count, self.token_rules.adapts
        entries = count.frame_entries(frame)
        lasting = count.lasting_offset(self._conversation) if adapts else 0
        priming = count.priming(entries, first) if first else 0
        parts = {"systemPrompt": priming, "tools": 0, "unattributed": lasting}
        padded = (lasting + priming) * (1 + SETTLED_MARGIN if adapts else 1)
        for entry in entries:
            size = self.entry(entry)
            parts["tools" if entry.view.parts[0].kind == "tools" else "systemPrompt"] += size.tokens
            padded += size.padded_tokens
        return FrameSize(parts, padded)
