"""A model of what a user can have without ullage: the agent's own compaction, at a lower threshold."""

from ullage_protocol.base import JsonObject
from ullage_server.engine.billing.calls import PastCall
from ullage_server.engine.billing.script import Script, Sent

SUMMARY_TOKENS = 4000
# With the summary. Real compactions by Claude Code and pi left 15k to 37k above the system prompt and tools.
_KEPT_TOKENS = 20_000
_USUAL_THRESHOLDS = (100_000, 60_000)


def thresholds_for(script: Script, budget: int | None) -> list[int]:
    """Those that the conversation reaches, and that leave room to work in."""
    peak, least = max((call.tokens for call in script.calls), default=0), script.frame_tokens + 2 * SUMMARY_TOKENS
    return [each for each in (_USUAL_THRESHOLDS if budget is None else [budget]) if least <= each < peak]


class OwnCompaction:
    """Past its threshold, the agent asks for a summary, and goes on from that and its latest steps."""

    def __init__(self, script: Script, threshold: int) -> None:
        self._script, self._threshold = script, threshold
        self._tail_tokens = min(_KEPT_TOKENS, (threshold - script.frame_tokens) // 2) - SUMMARY_TOKENS
        self._summarised: PastCall | None = None  # the summary stands for all that this call sent

    def send(self, number: int, messages: list[JsonObject]) -> Sent:
        calls, call = self._script.calls, self._script.calls[number]
        if self._summarised and not call.goes_on_from(self._summarised):
            self._summarised = None
        sent = self._after_the_summary(call, messages)
        if sent.tokens <= self._threshold:
            return sent
        recent = (each for each in calls[:number] if call.tokens - each.tokens <= self._tail_tokens)
        self._summarised = next((each for each in recent if call.goes_on_from(each)), call)
        return self._after_the_summary(call, messages)._replace(compacted=True, summary_prompt=sent.tokens)

    def _after_the_summary(self, call: PastCall, messages: list[JsonObject]) -> Sent:
        if (then := self._summarised) is None:
            return Sent(messages, call.tokens)
        summary = self._script.format.user_message(f"A summary of {then.length} messages.")
        tail = [entry.message for entry in call.context[then.length : call.length]]
        tokens = self._script.frame_tokens + SUMMARY_TOKENS + max(0, call.tokens - then.tokens)
        return Sent([summary, *tail], tokens)
