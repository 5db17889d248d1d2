"""What it cost to keep each part of a conversation in the prompt, call after call."""

from collections.abc import Sequence
from itertools import accumulate

from ullage_server.engine.billing.calls import PastCall, Pricing
from ullage_server.engine.messages.conversation import Entry


class Carrying:
    """Calls are numbered from 0. Prices are in the unit of `pricing`."""

    def __init__(self, calls: Sequence[PastCall], pricing: Pricing) -> None:
        self.old_token_prices: list[float] = []  # in each call, of a token that had been sent before
        self.input_bill = 0.0
        previous = 0
        for call in calls:
            rates, sent_before = pricing.rates(call, call.tokens), min(previous, call.tokens)
            # Without a usage report, assume that the cache worked, so that no finding is overstated.
            read = min(call.usage.cache_read or 0, sent_before) if call.usage else sent_before
            uncached = rates.of_uncached(call.usage) if call.usage else rates.write
            hit_share = read / sent_before if sent_before else 0
            self.old_token_prices.append(hit_share * rates.read + (1 - hit_share) * uncached)
            self.input_bill += read * rates.read + (call.tokens - read) * uncached
            previous = call.tokens
        self._sums = [0.0, *accumulate(self.old_token_prices)]
        self.spans = _spans(calls)

    def cost(self, tokens: int, span: range) -> float:
        return tokens * (self._sums[span.stop] - self._sums[span.start]) if span else 0


def _spans(calls: Sequence[PastCall]) -> dict[Entry, range]:
    """The calls that sent each entry, in the order in which the entries came."""
    first: dict[Entry, int] = {}
    end: dict[Entry, int] = {}
    seen = 0
    for number, call in enumerate(calls):
        for entry in call.context[seen : call.length]:
            first.setdefault(entry, number)
        seen = call.length
        if number + 1 == len(calls) or calls[number + 1].context is not call.context:
            end.update(dict.fromkeys(call.entries, number + 1))
            seen = 0
    return {entry: range(start, end.get(entry, start)) for entry, start in first.items()}
