"""What a request will count once it has been edited, with a margin for what is only estimated."""

import math

from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.formats.base import Frame
from ullage_server.engine.messages.conversation import Conversation, Entry, Reframed

# A provider's measurement of several messages is shared among them, so each one's figure is slightly off.
_SETTLED_MARGIN = 0.02


class Sizer:
    def __init__(self, running_count: RunningCount, conversation: Conversation) -> None:
        self._conversation = conversation
        self.running_count = running_count
        self.token_rules = running_count.token_rules

    @property
    def tokens_now(self) -> int:
        return self.running_count.used if self.token_rules.adapts else self.running_count.shown

    @property
    def margin_now(self) -> int:
        if not self.token_rules.adapts:
            return 0
        estimated = self.running_count.estimated_since_report
        settled = (
            0 if self.running_count.anchored or not self.running_count.calls else self.running_count.used - estimated
        )
        return math.ceil(estimated * self.token_rules.margin + settled * _SETTLED_MARGIN)

    def entry(self, entry: Entry, *, is_past_turn: bool = False) -> tuple[int, float]:
        """Its tokens, and its weight: the tokens with their margin."""
        part_counts = self.running_count.part_counts
        tokens = sum(
            part_counts.part_tokens(entry, without_thinking=is_past_turn and not self.token_rules.keeps_old_thinking)
        )
        tokens += part_counts.unlogged(entry)
        if not self.token_rules.adapts:
            return tokens, tokens
        return tokens, tokens * (1 + (_SETTLED_MARGIN if part_counts.is_settled(entry) else self.token_rules.margin))

    def frame(self, frame: Frame, first: Entry | None) -> tuple[dict[str, int], float]:
        """The tokens of all that is no message, by part, and their weight."""
        entries = self.running_count.frame_entries(Reframed(frame))
        lasting = self.running_count.lasting_offset(self._conversation) if self.token_rules.adapts else 0
        priming = self.running_count.priming(entries, first) if first else 0
        parts = {"systemPrompt": priming, "tools": 0, "unattributed": lasting}
        padded_tokens = (lasting + priming) * (1 + _SETTLED_MARGIN * self.token_rules.adapts)
        for entry in entries:
            tokens, padded = self.entry(entry)
            parts["tools" if entry.view.parts[0].kind == "tools" else "systemPrompt"] += tokens
            padded_tokens += padded
        return parts, padded_tokens
