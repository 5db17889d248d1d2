"""When a compaction pays. Old tokens cost a little on every call, like rent. A compaction costs more, but once."""

from dataclasses import dataclass, replace

from ullage_server.engine.billing.prices import CacheTerms

# Above the system prompt, the tools, what is in force and the user's own words. docs/figures.md has what it costs.
KEPT_TOKENS = 18_000
# The rent at which to compact, in costs of a compaction. The end of a turn is the better moment for the model.
_WITHIN_A_TURN, _BETWEEN_TURNS = 2.6, 1.8
# In reads of what is kept. Even with no cache to lose, a compaction makes the agent fetch some things again.
_LEAST_COST = 6
_LEAST_GAIN = 0.25  # of the messages


@dataclass(frozen=True)
class Rent:
    paid: int = 0  # the tokens that calls have read since the last compaction, and that another would have removed
    kept: int = 0  # the size to which a compaction would bring the request, as far as that is known
    at: float | None = None  # of the latest call

    def after(self, tokens: int) -> "Rent":
        """After one more call of that size."""
        return replace(self, paid=self.paid + max(0, tokens - self.kept))

    def is_due(self, terms: CacheTerms, now: float, *, tokens: int, frame: int, is_between_turns: bool) -> bool:
        """`frame` is the system prompt and the tools, which stay in the cache."""
        if not is_a_gain(tokens, self.kept, frame):
            return False
        if terms.seconds and self.at is not None and now - self.at > terms.seconds:
            return True  # the whole prompt has to be written again in any case
        cost = max(_LEAST_COST, (terms.write - terms.read) / terms.read) * max(KEPT_TOKENS, self.kept - frame)
        return self.paid >= (_BETWEEN_TURNS if is_between_turns else _WITHIN_A_TURN) * cost


def is_a_gain(tokens: int, kept: float, frame: int) -> bool:
    """A large system prompt makes the messages no cheaper to carry, so it does not count."""
    return kept - frame <= (1 - _LEAST_GAIN) * (tokens - frame)
