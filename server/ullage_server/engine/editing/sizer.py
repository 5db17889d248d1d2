"""What a request will count once it has been edited, with a margin for what is only estimated."""

import math

from ullage_server.engine.counting.running_count import Gauge
from ullage_server.engine.formats.base import Frame
from ullage_server.engine.messages.conversation import Conversation, Entry, Reframed

# A provider's measurement of several messages is shared among them, so each one's figure is slightly off.
_SETTLED_MARGIN = 0.02


class Scale:
    def __init__(self, gauge: Gauge, conversation: Conversation) -> None:
        self._conversation = conversation
        self.gauge = gauge
        self.tariff = gauge.tariff

    @property
    def tokens_now(self) -> int:
        return self.gauge.used if self.tariff.adapts else self.gauge.shown

    @property
    def margin_now(self) -> int:
        if not self.tariff.adapts:
            return 0
        estimated = self.gauge.estimated_since_report
        settled = 0 if self.gauge.anchored or not self.gauge.calls else self.gauge.used - estimated
        return math.ceil(estimated * self.tariff.margin + settled * _SETTLED_MARGIN)

    def entry(self, entry: Entry, *, is_past_turn: bool = False) -> tuple[int, float]:
        """Its tokens, and its weight: the tokens with their margin."""
        ledger = self.gauge.ledger
        tokens = sum(ledger.part_tokens(entry, without_thinking=is_past_turn and not self.tariff.keeps_old_thinking))
        tokens += ledger.unlogged(entry)
        if not self.tariff.adapts:
            return tokens, tokens
        return tokens, tokens * (1 + (_SETTLED_MARGIN if ledger.is_settled(entry) else self.tariff.margin))

    def frame(self, frame: Frame, first: Entry | None) -> tuple[dict[str, int], float]:
        """The tokens of all that is no message, by part, and their weight."""
        entries = self.gauge.frame_entries(Reframed(frame))
        lasting = self.gauge.lasting_offset(self._conversation) if self.tariff.adapts else 0
        priming = self.gauge.priming(entries, first) if first else 0
        parts = {"systemPrompt": priming, "tools": 0, "unattributed": lasting}
        weight = (lasting + priming) * (1 + _SETTLED_MARGIN * self.tariff.adapts)
        for entry in entries:
            tokens, entry_weight = self.entry(entry)
            parts["tools" if entry.view.parts[0].kind == "tools" else "systemPrompt"] += tokens
            weight += entry_weight
        return parts, weight
