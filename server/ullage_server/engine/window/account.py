"""What each call cost, and what it would have cost the agent without ullage, with its own compaction."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ullage_protocol.account import Charge
from ullage_server.engine.billing.own_compaction import SUMMARY_TOKENS
from ullage_server.engine.billing.prices import USUAL_RATIOS, PriceList, Rates
from ullage_server.engine.messages.usage import Usage

_MOST_COMPACTIONS = 200
_BEYOND_THE_FRAME, _NEARLY_ALL = 1.25, 0.9  # a cache read of either size has reached into the history


class OwnCompaction(NamedTuple):
    """How an agent compacts by itself. It reads its whole prompt from the cache once more, to write the summary."""

    threshold: int
    summary: int  # output tokens
    kept: int  # the prompt from which it goes on


def own_compaction(window: int | None, frame: int) -> OwnCompaction:
    """Claude Code's figures. They shrink with a window that is too small for them."""
    window = window or 200_000
    carried = min(15_000, window // 8)
    threshold = max(window - 33_000, window // 2, frame + 2 * carried)
    return OwnCompaction(threshold, min(SUMMARY_TOKENS, window // 32), frame + carried)


class Shrink(NamedTuple):
    """One of ullage's compactions."""

    before: int
    after: int
    removed: int  # messages
    shortened: int


class Paid(NamedTuple):
    model: str | None
    usage: Usage


@dataclass(frozen=True)
class Baseline:
    """The prompt that the agent would send without ullage. Each call starts from that of the call before."""

    left_out: int = 0  # by ullage, from the agent's whole history
    left_out_estimate: int = 0  # of the same, by the token rules alone
    dropped: int = 0  # from that history, by the agent's own compactions
    # The last answered call: the two prompts' sizes, and what decides whether the cache still has them.
    sent: int = 0
    size: int = 0
    answered_at: float = 0
    model: str | None = None
    is_cached: bool = False
    # The call that awaits its answer.
    replies: int = 0
    at: float = 0
    frame: int = 0
    cache_seconds: int | None = None
    shrink: Shrink | None = None
    summaries: list[Paid] = field(default_factory=list)  # that ullage has had written for it

    def leaving_out(self, estimate: int, ratio: float) -> "Baseline":
        """Only a change is estimated. The rest was measured while it was still being sent."""
        left_out = self.left_out + round(ratio * (estimate - self.left_out_estimate)) if estimate else 0
        return replace(self, left_out=left_out, left_out_estimate=estimate)

    def shrunk(self, shrink: Shrink, estimate: int) -> "Baseline":
        left_out = self.left_out + shrink.before - shrink.after
        if self.shrink:  # that request was refused, so the provider sees the two as one
            shrink = shrink._replace(before=self.shrink.before, removed=self.shrink.removed + shrink.removed)
        return replace(self, left_out=left_out, left_out_estimate=estimate, shrink=shrink)

    def likely_usage(self, tokens: int, model: str | None) -> Usage:
        """For an answer that reports none."""
        read = (self.frame if self.shrink else self.sent) if self._is_fresh(model) else 0
        return Usage(tokens, 0, min(read, tokens))

    def _is_fresh(self, model: str | None) -> bool:
        seconds = self.cache_seconds
        return bool(self.sent) and model == self.model and (seconds is None or self.at - self.answered_at <= seconds)

    def answered(
        self, paid: Paid, sent: int, window: int | None, prices: PriceList, *, is_fitted: bool = True
    ) -> tuple["Baseline", Charge]:
        """`sent` is the size of the prompt, which a usage that sums several inner calls does not show."""
        usage, left_out = paid.usage, self.left_out if is_fitted else 0
        if self.shrink and self.sent and is_fitted:
            left_out += self.shrink.after - sent  # the size after a compaction was only an estimate
        # An agent that has cut its own history no longer has what the baseline dropped.
        dropped = self.dropped if sent + left_out - self.dropped > self.frame else 0
        size, read = sent + left_out - dropped, usage.cache_read or 0
        is_cached = self.is_cached or bool(read or usage.cache_write)
        if self.shrink or (self.left_out and not is_fitted):  # ullage lost the cache, where the agent may have kept it
            is_warm = is_cached and self._is_fresh(paid.model) if self.sent else read > 0
            new = max(0, size - self.size) if self.sent else 0
        else:
            is_warm, new = read > min(_BEYOND_THE_FRAME * self.frame, _NEARLY_ALL * self.sent), usage.prompt - read
        new = new if is_warm else size - read
        own, others = own_compaction(window, self.frame), []
        if left_out > 0 and size > own.threshold:
            others = [_resized(replace(usage, output=own.summary), size, 0 if is_warm else new)]
            dropped, size, new = dropped + size - own.kept, own.kept, own.kept - (self.frame if is_cached else 0)
        others.append(_resized(usage, size + usage.prompt - sent, new))
        charge = charge_for([paid, *self.summaries], [Paid(paid.model, each) for each in others], self.at, prices)
        after = replace(self, dropped=dropped, size=size, answered_at=self.at, model=paid.model, is_cached=is_cached)
        if not is_fitted:
            return after, charge
        return replace(after, left_out=left_out, sent=sent, shrink=None, summaries=[]), charge


def _resized(usage: Usage, prompt: int, uncached: int) -> Usage:
    """A like call with another prompt. What the cache lacks is written to it as it was in the real call."""
    uncached, was = max(0, min(uncached, prompt)), usage.prompt - (usage.cache_read or 0)
    if (prompt, uncached) == (usage.prompt, was):
        return usage
    written, for_an_hour = (uncached * (each or 0) // max(1, was) for each in (usage.cache_write, usage.cache_write_1h))
    return Usage(prompt, usage.output, prompt - uncached, written, cache_write_1h=for_an_hour)


def charge_for(paid: list[Paid], baseline: list[Paid], at: float, prices: PriceList) -> Charge:
    """For one call, which is the first of `paid`. A summarizer with no price counts at that call's."""

    def listed(each: Paid) -> Rates | None:
        return prices(each.model or "", each.usage.prompt, at)

    def costs(rates_of: Callable[[Paid], Rates]) -> list[float]:
        return [sum(rates_of(each).of_call(each.usage) for each in side) for side in (paid, baseline)]

    weight, baseline_weight = costs(lambda each: USUAL_RATIOS)
    charge = Charge(calls=1, weight=weight, baseline_weight=baseline_weight)
    if own := listed(paid[0]):
        charge.dollars, charge.baseline_dollars = costs(lambda each: listed(each) or own)
    else:
        charge.unpriced_calls = 1
    return charge


def added(charges: list[Charge]) -> Charge:
    return Charge(**{name: sum(getattr(each, name) for each in charges) for name in Charge.model_fields})


@dataclass(frozen=True)
class Account:
    """Of one session. A branch starts its own, so that no call is counted twice."""

    charge: Charge = field(default_factory=Charge)
    shrinks: list[Shrink] = field(default_factory=list)  # the latest, each with its measured size after
    has_replies: bool = False  # a side request, such as for a title, has none
    was_unfitted: bool = False  # its latest call

    def after(self, charge: Charge, shrink: Shrink | None) -> "Account":
        shrinks = [*self.shrinks[1 - _MOST_COMPACTIONS :], shrink] if shrink else self.shrinks
        return Account(added([self.charge, charge]), shrinks, self.has_replies, bool(charge.unfitted_calls))
