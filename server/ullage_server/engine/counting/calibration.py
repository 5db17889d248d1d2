"""Learns a model's tokenizer, and what its agent adds to tool results, from one conversation's usage reports."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from ullage_server.engine.counting.saved_count import Learnt
from ullage_server.engine.counting.token_rules import Cost, TokenRules

# Below this much text, a measurement says more about framing than about the tokenizer.
_LONG_TEXT = 400
_REMEMBERED = 32
_PLAUSIBLE_RATIOS = (0.7, 2.2)
_PLAUSIBLE_OVERHEADS = (-20, 250)


class _Typical:
    """The typical one of the latest values, by source. A source with few of its own leans on those of all sources."""

    def __init__(self, prior: float) -> None:
        self._prior = prior
        self._values: dict[str | None, deque[float]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        self._typical: dict[str | None, float] = {None: prior}

    def of(self, source: str | None) -> float:
        return self._typical.get(source, self._typical[None])

    def add(self, source: str | None, value: float) -> None:
        for each in dict.fromkeys((None, source)):
            self._values[each].append(value)
            prior = self._prior if each is None else self._typical[None]
            self._typical[each] = _middle_of_densest_half(sorted([*self._values[each], prior]))

    def saved(self) -> Learnt:
        return [(source, list(values), self._typical[source]) for source, values in self._values.items()]

    def restore(self, saved: Learnt) -> None:
        for source, values, typical in saved:
            self._values[source].extend(values)
            self._typical[source] = typical


def _middle_of_densest_half(ranked: list[float]) -> float:
    """Agents add unlogged text to some results and not to others. A mean or a median would match neither kind."""
    span = len(ranked) // 2
    start = min(range(len(ranked) - span), key=lambda index: ranked[index + span] - ranked[index])
    return (ranked[start + span // 2] + ranked[start + (span + 1) // 2]) / 2


class Calibration:
    """Each tool has figures of its own, because listings, logs and code tokenise differently."""

    def __init__(self, token_rules: TokenRules) -> None:
        self._token_rules = token_rules
        self._ratios = _Typical(token_rules.ratio)
        self._overheads = _Typical(0)

    def estimate(self, cost: Cost, source: str | None, *, is_result: bool = False) -> int:
        """`source` is a result's tool, or a message's role."""
        overhead = self._overheads.of(source) if is_result else 0
        return max(0, round(cost.text * self._ratios.of(source) + cost.fixed + overhead))

    def observe(self, cost: Cost, source: str | None, results: Sequence[str], measured: int) -> None:
        """`results` names the tool of each result in what was measured. `source` is None for a mixture."""
        measured -= cost.fixed
        if cost.text >= _LONG_TEXT and self._token_rules.learns_ratio:
            ratio = (measured - sum(map(self._overheads.of, results))) / cost.text
            if _PLAUSIBLE_RATIOS[0] < ratio < _PLAUSIBLE_RATIOS[1]:
                self._ratios.add(source, ratio)
        elif results:
            overhead = (measured - self._ratios.of(source) * cost.text) / len(results)
            if _PLAUSIBLE_OVERHEADS[0] < overhead < _PLAUSIBLE_OVERHEADS[1]:
                self._overheads.add(source, overhead)

    def saved(self) -> tuple[Learnt, Learnt]:
        return self._ratios.saved(), self._overheads.saved()

    def restore(self, ratios: Learnt, overheads: Learnt) -> None:
        self._ratios.restore(ratios)
        self._overheads.restore(overheads)


def total(costs: Iterable[Cost]) -> Cost:
    listed = list(costs)
    return Cost(sum(cost.text for cost in listed), sum(cost.fixed for cost in listed))
