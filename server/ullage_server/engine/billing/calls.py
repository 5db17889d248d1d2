"""A conversation's history as the calls that were made: what each one sent, and what the provider said of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ullage_server.engine.billing.prices import USUAL_RATIOS, PriceList, Rates
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.formats.vendors import cache_seconds
from ullage_server.engine.messages.conversation import Answered, Entry, Frame, Reframed, Rewritten
from ullage_server.engine.messages.usage import Usage

_USUAL_CACHE_SECONDS = 300  # where the provider promises nothing


@dataclass(frozen=True, slots=True)
class PastCall:
    """One call on the active branch."""

    frame: Frame
    context: list[Entry]  # shared by the calls between two rewrites, so it runs on past this call
    length: int  # how many entries of `context` were sent
    tokens: int  # measured, or else estimated
    model: str | None
    usage: Usage | None = None
    at: float | None = None
    follows_compaction: bool = False
    caches_for_an_hour: bool = False

    @property
    def entries(self) -> list[Entry]:
        return self.context[: self.length]

    @property
    def cache_seconds(self) -> int:
        """How long the provider keeps this prompt."""
        return cache_seconds(self.model or "", "1h" if self.caches_for_an_hour else None) or _USUAL_CACHE_SECONDS

    def goes_on_from(self, earlier: "PastCall") -> bool:
        """Whether this call's history has the last message that `earlier` sent, in the same place."""
        return 0 < earlier.length <= self.length and self.context[(n := earlier.length - 1)] is earlier.context[n]

    def seconds_since(self, earlier: "PastCall") -> float | None:
        return None if self.at is None or earlier.at is None else max(0, self.at - earlier.at)

    def outwaited(self, earlier: "PastCall") -> bool:
        """Whether what `earlier` put in the cache had expired."""
        return (self.seconds_since(earlier) or 0) > earlier.cache_seconds


def past_calls(reading: Reading) -> list[PastCall]:
    """An agent's log reports each call's usage. Other sources may not, so there each reply shows a call."""
    conversation = reading.conversation
    walk = _Walk(reading, infers=conversation.kind in ("request", "session") or not reading.running_count.calls)
    for change in conversation.history:
        if isinstance(change, Entry):
            walk.add(change)
        elif isinstance(change, Answered):
            walk.answer(change)
        elif isinstance(change, Reframed):
            walk.reframe(change)
        else:
            walk.rewrite(change)
    walk.end_reply()
    return walk.calls


def never_cached(calls: Sequence[PastCall]) -> bool:
    """Whether the usage reports show that no prompt cache was in use."""
    reports = [call.usage for call in calls if call.usage]
    return len(reports) > 1 and not any(usage.cache_read or usage.cache_write for usage in reports)


class Pricing:
    """Rates in one unit for all calls: dollars if every call has a price, and plain input tokens if not."""

    def __init__(self, calls: Sequence[PastCall], prices: PriceList) -> None:
        self._prices = prices
        self.is_in_dollars = bool(calls) and all(prices(call.model or "", call.tokens, call.at) for call in calls)

    def rates(self, call: PastCall, tokens: int) -> Rates:
        return (self._prices(call.model or "", tokens, call.at) if self.is_in_dollars else None) or USUAL_RATIOS


class _Walk:
    """Follows the changes of a history, and notes each call."""

    def __init__(self, reading: Reading, *, infers: bool) -> None:
        self.calls: list[PastCall] = []
        self._count, self._infers, self._model = reading.running_count, infers, reading.model
        self._measured = {call.prompt for call in self._count.calls}
        self._frame = Frame()
        self._context: list[Entry] = []
        self._tokens = 0  # of the frame and the context
        self._reply_to: PastCall | None = None  # the call whose reply is being read
        self._compacted = False
        self._for_an_hour = False

    def add(self, entry: Entry) -> None:
        if not entry.view.sent:
            return
        if entry.view.role != "assistant":
            self.end_reply()
        elif self._reply_to is None:
            self._reply_to = self._call_now()
        self._context.append(entry)
        self._tokens += self._tokens_of([entry])
        self._compacted |= entry.view.supersedes_history

    def answer(self, answered: Answered) -> None:
        # A session can be told the usage before it is given the reply.
        call, self._reply_to, usage = self._reply_to or self._call_now(), None, answered.usage
        if answered.is_of_reply:
            return
        if usage.cache_write:
            self._for_an_hour = bool(usage.cache_write_1h)
        call = replace(call, model=answered.model or call.model, at=answered.at, caches_for_an_hour=self._for_an_hour)
        # The running count passes over a report that is not the size of one prompt.
        if usage.prompt in self._measured:
            self._tokens += usage.prompt - call.tokens
            call = replace(call, tokens=usage.prompt, usage=usage)
        self._note(call)

    def end_reply(self) -> None:
        if self._reply_to and self._infers and self._reply_to.length:
            self._note(self._reply_to)
        self._reply_to = None

    def reframe(self, change: Reframed) -> None:
        before, after = map(self._count.frame_entries, (self._frame, change.frame))
        self._tokens += self._tokens_of(after) - self._tokens_of(before)
        self._frame, self._model = change.frame, change.model or self._model

    def rewrite(self, change: Rewritten) -> None:
        self.end_reply()
        kept = [entry for entry in change.entries if entry.view.sent]
        self._tokens += self._tokens_of(kept) - self._tokens_of(self._context)
        self._context = kept
        self._compacted |= change.compaction

    def _call_now(self) -> PastCall:
        tokens = max(0, self._tokens)
        return PastCall(
            self._frame, self._context, len(self._context), tokens, self._model, follows_compaction=self._compacted
        )

    def _note(self, call: PastCall) -> None:
        self.calls.append(call)
        self._compacted &= not call.follows_compaction

    def _tokens_of(self, entries: Sequence[Entry]) -> int:
        return sum(sum(self._count.part_counts.part_tokens(entry)) for entry in entries)
