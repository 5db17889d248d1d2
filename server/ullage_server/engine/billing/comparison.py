"""The two bills of a replay, kept call by call."""

from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_protocol.replay import InputBill, Replay, ReplayedCall
from ullage_server.engine.billing.cache_model import CacheModel
from ullage_server.engine.billing.calls import PastCall, Pricing, never_cached
from ullage_server.engine.billing.misses import tokens_missed
from ullage_server.engine.billing.prices import PriceList, rounded
from ullage_server.engine.billing.script import Script
from ullage_server.engine.messages.usage import Usage

_SAME_STEPS = "This assumes that the agent takes the same steps. With a shorter history it may take others, or more."


class Sent(NamedTuple):
    """What would have gone to the provider in place of one request."""

    request: JsonObject
    tokens: int
    compacted: bool = False
    refusal: str | None = None  # why it could not be fitted


class _Side:
    """The calls of one side, as the cache model bills them."""

    def __init__(self, script: Script, pricing: Pricing, *, has_cache: bool) -> None:
        self._script, self._pricing = script, pricing
        self._cache = CacheModel(script.format, script.frame_tokens, is_on=has_cache)
        self._sizes: list[int] = []
        self._misses = 0
        self.costs: list[float] = []

    def send(self, call: PastCall, request: JsonObject, tokens: int) -> Usage:
        usage = self._cache.send(call, self._script.messages_in(request), tokens)
        if self._sizes and usage.cache_read is not None and tokens_missed(self._sizes[-1], tokens, usage.cache_read):
            self._misses += 1
        self._sizes.append(tokens)
        self.costs.append(self._pricing.rates(call, tokens).of_input(usage))
        return usage

    def bill(self) -> InputBill:
        return InputBill(
            input_dollars=rounded(sum(self.costs)) if self._pricing.is_in_dollars else None,
            input_tokens=sum(self._sizes),
            peak_tokens=max(self._sizes, default=0),
            cache_misses=self._misses,
        )


class Comparison:
    """Takes each call of a script in turn, beside what ullage would have sent."""

    def __init__(self, script: Script, budget: int, prices: PriceList) -> None:
        self._script, self._budget, self._pricing = script, budget, Pricing(script.calls, prices)
        self._has_cache = not never_cached(script.calls)
        self._original = _Side(script, self._pricing, has_cache=self._has_cache)
        self._fitted = _Side(script, self._pricing, has_cache=self._has_cache)
        self._timeline: list[ReplayedCall] = []
        self._refusals: list[str] = []

    def add(self, call: PastCall, request: JsonObject, sent: Sent) -> None:
        original = self._original.send(call, request, call.tokens)
        fitted = self._fitted.send(call, sent.request, sent.tokens)
        self._refusals += [sent.refusal] if sent.refusal else []
        self._timeline.append(
            ReplayedCall(
                original_tokens=original.prompt,
                original_cached_tokens=original.cache_read or 0,
                fitted_tokens=fitted.prompt,
                fitted_cached_tokens=fitted.cache_read or 0,
                compacted=sent.compacted,
            )
        )

    def result(self) -> Replay:
        calls, original, fitted = self._script.calls, sum(self._original.costs), sum(self._fitted.costs)
        reported = [self._pricing.rates(call, call.tokens).of_input(call.usage) for call in calls if call.usage]
        logged = sum(reported) if len(reported) == len(calls) else 0
        return Replay(
            budget=self._budget,
            original=self._original.bill(),
            fitted=self._fitted.bill(),
            saved_percent=round(100 * (original - fitted) / original, 1) if original else None,
            logged_input_dollars=rounded(logged) if logged and self._pricing.is_in_dollars else None,
            model_error_percent=round(100 * (original - logged) / logged, 1) if logged else None,
            compactions=sum(call.compacted for call in self._timeline),
            unfitted_calls=len(self._refusals),
            hidden_tokens=self._script.hidden_tokens,
            timeline=self._timeline,
            notes=self._notes(),
        )

    def _notes(self) -> list[str]:
        script, notes = self._script, [_SAME_STEPS]
        if not script.calls:
            return ["The model has not replied yet, so there is no call to replay.", *script.problems]
        if self._refusals:
            notes.append(
                f"{len(self._refusals):,} of {len(script.calls):,} calls could not be fitted, "
                f"and are billed as they were sent. {self._refusals[0]}"
            )
        if script.starts_midway:
            notes.append(
                f"The log starts midway. Of what it leaves out, {script.hidden_tokens:,} tokens are taken to be the "
                "system prompt and tools, and the rest to be messages that can be compacted."
            )
        elif script.hidden_tokens:
            notes.append(
                f"The log leaves out {script.hidden_tokens:,} tokens of system prompt and tools. "
                "They count against the budget, and in both bills."
            )
        if script.is_session:
            notes.append("A session is replayed with the edits that it already has, and a long one only in part.")
        if not self._pricing.is_in_dollars:
            notes.append(
                "The price is unknown, so the saving counts a cache read as 0.1 of a token, and a write as 1.25."
            )
        if not self._has_cache:
            notes.append("The log shows no use of a prompt cache, so neither side has one.")
        if estimated := len([call for call in script.calls if not call.usage]):
            notes.append(
                f"{estimated:,} of {len(script.calls):,} calls have no usage report, so their sizes are estimates."
            )
        return notes + script.problems
