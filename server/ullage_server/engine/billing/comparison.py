"""The bills of a replay, kept call by call: as it was, with ullage, and with the agent's own threshold lowered."""

from ullage_protocol.base import JsonObject
from ullage_protocol.replay import InputBill, LoweredThreshold, Replay, ReplayedCall
from ullage_server.engine.billing.cache_model import CacheModel
from ullage_server.engine.billing.calls import PastCall, Pricing
from ullage_server.engine.billing.misses import tokens_missed
from ullage_server.engine.billing.own_compaction import SUMMARY_TOKENS, OwnCompaction, thresholds_for
from ullage_server.engine.billing.prices import PriceList, rounded
from ullage_server.engine.billing.rereads import files_to_read_again
from ullage_server.engine.billing.script import Script, Sent
from ullage_server.engine.messages.usage import Usage

_SAME_STEPS = (
    "This assumes that the agent takes the same steps, and one more for each file that it must read again. "
    "With a shorter history it may take others."
)
_LOWERED = "“Own at” is a model of the agent's own compaction at a lower threshold, which needs no ullage."


class _Side:
    """The calls of one side, as the cache model bills them."""

    def __init__(self, script: Script, pricing: Pricing) -> None:
        self._script, self._pricing, self._cache = script, pricing, CacheModel(script)
        self._sizes: list[int] = []
        self._read_again: dict[str, int] = {}  # the tokens of each file, which stay until the next compaction
        self._misses = self._rereads = self._extra_tokens = 0
        self.cost, self.compactions = 0.0, 0

    def send(self, call: PastCall, sent: Sent) -> Usage:
        if sent.summary_prompt:
            self._one_more_call(call, sent.summary_prompt, self._cache.tokens_held(call), SUMMARY_TOKENS)
        if sent.compacted or call.follows_compaction:
            self._read_again = {}
        self.compactions += sent.compacted
        usage, tokens = self._cache.send(call, sent.messages, sent.tokens), sent.tokens
        is_miss = bool(self._sizes and self._script.has_cache) and (
            tokens_missed(self._sizes[-1], tokens, usage.cache_read or 0) > 0
        )
        self._misses += is_miss
        self._sizes.append(tokens)
        carried = sum(self._read_again.values())
        self._extra_tokens += carried
        self._charge(call, tokens + carried, (usage.cache_read or 0) + (0 if is_miss else carried))
        for file, size in files_to_read_again(self._script, call, sent.messages) if self.compactions else ():
            if file not in self._read_again:
                prompt = tokens + sum(self._read_again.values())
                self._one_more_call(call, prompt + size, prompt)
                self._read_again[file] = size
                self._rereads += 1
        return usage

    def _one_more_call(self, call: PastCall, tokens: int, read: int, output: int = 0) -> None:
        self._extra_tokens += tokens
        self._charge(call, tokens, read)
        self.cost += output * self._pricing.rates(call, tokens).output

    def _charge(self, call: PastCall, tokens: int, read: int) -> None:
        self.cost += self._pricing.rates(call, tokens).of_input(self._cache.usage(call, tokens, read))

    def saved_percent(self, original: "_Side") -> float | None:
        return round(100 * (original.cost - self.cost) / original.cost, 1) if original.cost else None

    def bill(self) -> InputBill:
        return InputBill(
            input_dollars=rounded(self.cost) if self._pricing.is_in_dollars else None,
            input_tokens=sum(self._sizes) + self._extra_tokens,
            peak_tokens=max(self._sizes, default=0),
            cache_misses=self._misses,
            rereads=self._rereads,
        )


class Comparison:
    """Takes each call of a script in turn, beside what ullage would have sent."""

    def __init__(self, script: Script, budget: int | None, prices: PriceList) -> None:
        self._script, self._pricing = script, Pricing(script.calls, prices)
        self._original, self._fitted = _Side(script, self._pricing), _Side(script, self._pricing)
        self._lowered = {
            threshold: (OwnCompaction(script, threshold), _Side(script, self._pricing))
            for threshold in thresholds_for(script, budget)
        }
        self._timeline: list[ReplayedCall] = []
        self._problems: list[str] = []

    def add(self, request: JsonObject, sent: Sent) -> None:
        number, messages = len(self._timeline), self._script.messages_in(request)
        call = self._script.calls[number]
        original, fitted = self._original.send(call, Sent(messages, call.tokens)), self._fitted.send(call, sent)
        for agent, side in self._lowered.values():
            side.send(call, agent.send(number, messages))
        self._problems += [sent.problem] if sent.problem else []
        self._timeline.append(
            ReplayedCall(
                original_tokens=original.prompt,
                original_cached_tokens=original.cache_read or 0,
                fitted_tokens=fitted.prompt,
                fitted_cached_tokens=fitted.cache_read or 0,
                compacted=sent.compacted,
            )
        )

    def result(self, budget: int | None) -> Replay:
        calls, original = self._script.calls, self._original
        reported = [self._pricing.rates(call, call.tokens).of_input(call.usage) for call in calls if call.usage]
        logged = sum(reported) if len(reported) == len(calls) else 0
        return Replay(
            budget=budget,
            original=original.bill(),
            fitted=self._fitted.bill(),
            saved_percent=self._fitted.saved_percent(original),
            lowered=[
                LoweredThreshold(
                    threshold=threshold,
                    bill=side.bill(),
                    saved_percent=side.saved_percent(original),
                    compactions=side.compactions,
                )
                for threshold, (_, side) in self._lowered.items()
            ],
            logged_input_dollars=rounded(logged) if logged and self._pricing.is_in_dollars else None,
            model_error_percent=round(100 * (original.cost - logged) / logged, 1) if logged else None,
            compactions=self._fitted.compactions,
            logged_compactions=sum(call.follows_compaction for call in calls),
            unfitted_calls=len(self._problems),
            hidden_tokens=self._script.hidden_tokens,
            timeline=self._timeline,
            notes=self._notes(),
        )

    def _notes(self) -> list[str]:
        script, notes = self._script, [_SAME_STEPS]
        if not script.calls:
            return ["The model has not replied yet, so there is no call to replay.", *script.problems]
        if self._problems:
            notes.append(
                f"{len(self._problems):,} of {len(script.calls):,} calls could not be fitted. {self._problems[0]}"
            )
        if script.starts_midway:
            notes.append(
                f"The log starts midway. Of what it leaves out, {script.hidden_tokens:,} tokens are taken to be the "
                "system prompt and tools, and the rest to be messages that can be compacted."
            )
        elif script.hidden_tokens:
            notes.append(
                f"The log leaves out {script.hidden_tokens:,} tokens of system prompt and tools. "
                "They count in every request."
            )
        if self._lowered:
            notes.append(_LOWERED)
        if script.is_session:
            notes.append("A session is replayed with the edits that it already has, and a long one only in part.")
        if not self._pricing.is_in_dollars:
            notes.append(
                "The price is unknown, so the saving counts a cache read as 0.1 of a token, and a write as 1.25."
            )
        if not script.has_cache:
            notes.append("The log shows no use of a prompt cache, so no bill has one.")
        if estimated := len([call for call in script.calls if not call.usage]):
            notes.append(
                f"{estimated:,} of {len(script.calls):,} calls have no usage report, so their sizes are estimates."
            )
        return notes + script.problems
