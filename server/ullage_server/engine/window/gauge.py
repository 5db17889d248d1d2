"""The size of a request, from its estimate and a few stored numbers. So every daemon that shares a store agrees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.counting.saved_count import MeasuredCall
from ullage_server.engine.counting.token_rules import TokenRules
from ullage_server.engine.editing.sizer import LEAST_MARGIN_AFTER_A_REPORT, SETTLED_MARGIN, Sizer
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.usage import Usage

_PLAUSIBLE_RATIOS = (0.5, 2.5)
_LARGEST_WINDOW = 2_100_000
_FADING = 0.9  # of earlier growth, at each report
# Until a conversation has grown, the ratio leans on this share of its whole prompt, and on so many tokens of ratio 1.
_OF_THE_WHOLE, _PRIOR = 0.1, 100


@dataclass(frozen=True)
class Gauge:
    estimate: int = 0  # of this call's request, by the token rules alone
    rules: str = ""  # a hash of those
    # The latest report: what it measured, and the estimate and the number of replies of that request.
    prompt: int = 0
    estimate_then: int = 0
    replies_then: int = 0
    output: int = 0
    reasoning: int = 0
    is_cut_since: bool = False
    # How much the prompt and the estimate grew between recent reports, without the replies.
    growth: tuple[float, float] = (0, 0)
    reply: tuple[int, int] | None = None  # the tokens and the estimate of the reply that the latest report counted
    hidden: int = 0  # thinking that was measured since the last cut, beyond its text
    added: int = 0  # to the estimate since the call before
    optional: int = 0  # of the estimate, what a local server may not count
    is_lasting: bool = True  # false if only one daemon knows of the latest report, so that none may learn from it

    @property
    def ratio(self) -> float:
        """The provider's tokens for each estimated one."""
        measured = self.growth[0] + _OF_THE_WHOLE * max(0, self.prompt - self.hidden) + _PRIOR
        estimated = self.growth[1] + _OF_THE_WHOLE * self.estimate_then + _PRIOR
        return min(max(measured / estimated, _PLAUSIBLE_RATIOS[0]), _PLAUSIBLE_RATIOS[1])

    @property
    def tokens(self) -> int:
        reply, estimate = self.reply or (0, 0)
        return self.tokens_for(self.estimate - estimate) + reply

    def tokens_for(self, estimate: float) -> int:
        return round(max(self.prompt + self.ratio * (estimate - self.estimate_then), _PLAUSIBLE_RATIOS[0] * estimate))

    def estimate_for(self, tokens: float) -> float:
        return min(self.estimate_then + (tokens - self.prompt) / self.ratio, tokens / _PLAUSIBLE_RATIOS[0])

    def margin(self, rules: TokenRules, unmeasured: int) -> int:
        """`unmeasured` is the estimate of the messages that came after the latest report."""
        if not rules.adapts:
            return 0
        if not self.prompt:
            return math.ceil(self.tokens * rules.margin)
        new = max(0, unmeasured - (self.reply[1] if self.reply else 0)) * self.ratio
        margin = new * rules.margin + (self.tokens * SETTLED_MARGIN if self.is_cut_since else 0)
        return max(LEAST_MARGIN_AFTER_A_REPORT if new else 0, math.ceil(margin))

    def with_reply(self, estimate: int, *, has_thinking: bool) -> "Gauge":
        """The report has counted the reply, unless its figure was a placeholder from early in a stream."""
        carried = self.output - (0 if has_thinking else self.reasoning)
        is_usable = self.prompt and not self.is_cut_since and carried and carried >= 0.7 * estimate - 20
        return replace(self, reply=(carried, estimate)) if is_usable else self

    def after_a_cut(self) -> "Gauge":
        return replace(
            self, prompt=max(self.prompt and 1, self.prompt - self.hidden), hidden=0, reply=None, is_cut_since=True
        )

    def measured(self, usage: Usage, replies: int) -> "Gauge":
        if usage.is_sum or (usage.is_sum is None and usage.prompt > max(_LARGEST_WINDOW, 2 * self.tokens)):
            return self  # it is not the size of one prompt
        growth, hidden = self.growth, self.hidden
        reply, estimate = self.reply or (0, 0)
        grown = usage.prompt - self.prompt - reply, self.estimate - self.estimate_then - estimate
        if self.prompt and not self.is_cut_since and self.is_lasting and min(grown) > 0:
            growth = _FADING * growth[0] + grown[0], _FADING * growth[1] + grown[1]
            hidden += max(0, round(reply - self.ratio * estimate))
        reasoning = min(usage.output, usage.reasoning or 0)
        return Gauge(
            self.estimate,
            self.rules,
            usage.prompt,
            self.estimate,
            replies,
            usage.output,
            reasoning,
            False,
            growth,
            None,
            hidden,
        )


class GaugedCount(RunningCount):
    """For a snapshot, which needs only the totals."""

    def __init__(self, token_rules: TokenRules, message_format: Format, gauge: Gauge, model: str | None) -> None:
        super().__init__(token_rules, message_format)
        self._gauge, self.shown, self.anchored = gauge, gauge.tokens, bool(gauge.prompt) and not gauge.is_cut_since
        if gauge.prompt:
            self.calls, self.largest_prompts = [MeasuredCall(gauge.prompt, 0, None, False)], {model: gauge.prompt}

    @property
    def estimated_since_report(self) -> int:
        gauge = self._gauge
        return max(0, gauge.tokens - gauge.prompt - (gauge.reply[0] if gauge.reply else 0))


def estimate_of(sizer: Sizer, entries: Sequence[Entry]) -> int:
    """As a `Draft` would count them, but quickly: a long history comes again on every call."""
    rules, total, is_past_turn, is_answered = sizer.token_rules, 0, False, False
    for entry in reversed(entries):
        view, known = entry.view, entry.derived.get("tokens")
        if known is None or known[0] is not rules:
            known = (
                rules,
                sizer.entry(entry).tokens,
                sizer.entry(entry, is_past_turn=True).tokens,
                view.supersedes_history,
            )
            entry.derived["tokens"] = None if any(part.loaded_tools for part in view.parts) else known
        total += known[2] if (is_answered if view.expires else is_past_turn) else known[1]
        if known[3]:
            break
        is_past_turn, is_answered = (
            is_past_turn or view.role == "user",
            is_answered or view.role not in ("assistant", "system"),
        )
    return total
