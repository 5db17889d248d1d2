"""What the provider would have measured for a request that ullage fitted."""

from ullage_protocol.base import JsonObject
from ullage_server.engine.billing.calls import PastCall
from ullage_server.engine.billing.script import Script


class FittedSizes:
    """A compaction leaves its share of the logged prompt. From there, the prompt grows as the logged one did."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._before: PastCall | None = None
        self._tokens = self._least = 0

    def of(self, call: PastCall, request: JsonObject, sent: JsonObject, *, is_compacted: bool) -> int:
        before, self._before, frame = self._before, call, self._script.frame_tokens
        if sent == request:
            self._tokens, self._least = call.tokens, 0
        elif before and before.context is call.context and not is_compacted:
            # The agent can drop something without logging it. If ullage had removed that already, it saves no more.
            self._tokens = max(self._least, self._tokens + call.tokens - before.tokens)
        else:
            share = self._estimate(sent) / max(1, self._estimate(request))
            self._tokens = self._least = min(call.tokens, frame) + round(share * max(0, call.tokens - frame))
        return self._tokens

    def _estimate(self, request: JsonObject) -> int:
        message_format, rules = self._script.format, self._script.token_rules
        entries = map(message_format.entry, message_format.split(request)[1])
        return sum(sum(cost) for entry in entries for cost in rules.costs(entry))
