"""What tokens cost."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ullage_server.engine.messages.usage import Usage


class Rates(NamedTuple):
    """Dollars for one token."""

    plain: float
    read: float  # from the cache
    write: float  # to the cache
    write_1h: float
    output: float

    def of_input(self, usage: Usage) -> float:
        read = min(usage.cache_read or 0, usage.prompt)
        return read * self.read + (usage.prompt - read) * self.of_uncached(usage)

    def of_uncached(self, usage: Usage) -> float:
        """The mean price of a token that this call did not read from the cache."""
        uncached = usage.prompt - (usage.cache_read or 0)
        if uncached <= 0:
            return self.write
        written = min(usage.cache_write or 0, uncached)
        for_an_hour = min(usage.cache_write_1h or 0, written)
        dollars = (uncached - written) * self.plain + (written - for_an_hour) * self.write + for_an_hour * self.write_1h
        return dollars / uncached

    def of_call(self, usage: Usage) -> float:
        return self.of_input(usage) + usage.output * self.output


# Takes a model, the size of the prompt, which picks the tier, and the time of the call. None if the price is unknown.
PriceList = Callable[[str, int, float | None], Rates | None]

# In plain input tokens, not dollars. They rank and compare where the price is unknown.
USUAL_RATIOS = Rates(plain=1, read=0.1, write=1.25, write_1h=2, output=5)


class CacheTerms(NamedTuple):
    """What one request pays for a token that the cache has, and for one that it lacks."""

    read: float
    write: float
    seconds: int | None  # how long the provider keeps the prompt, if it says so


def cache_terms(rates: Rates | None, seconds: int | None) -> CacheTerms:
    """0 seconds stands for a request that asks for no cache, where the provider has none unasked."""
    rates = rates if rates and rates.read else USUAL_RATIOS
    if seconds == 0:
        return CacheTerms(rates.plain, rates.plain, None)
    return CacheTerms(rates.read, rates.write_1h if seconds == 3600 else rates.write, seconds)


def rounded(dollars: float) -> float:
    return round(dollars, 6)


def total(amounts: Iterable[float | None]) -> float | None:
    """None if any amount is unknown, or if there is none."""
    listed = list(amounts)
    return None if not listed or None in listed else rounded(sum(filter(None, listed)))
