"""What the provider would have measured for a request that ullage fitted."""

from collections import Counter

from ullage_protocol.preparing import Prepared
from ullage_server.engine.billing.calls import PastCall

_ERROR_OF_AN_ESTIMATE = 500  # tokens, in one call


class FittedSizes:
    """A fitted prompt is the logged one, less all that ullage has removed from it."""

    def __init__(self) -> None:
        self._removed_twice: Counter[str] = Counter()  # by session

    def of(self, call: PastCall, prepared: Prepared) -> int:
        removed = prepared.original_tokens - prepared.tokens_after
        if not removed:
            return call.tokens
        if call.usage is None:
            return prepared.tokens_after
        tokens = call.tokens - removed + self._removed_twice[prepared.session_id]
        if tokens >= prepared.tokens_after - _ERROR_OF_AN_ESTIMATE:
            return max(1, tokens)
        # The agent dropped something without logging it. ullage may have removed that already, so it saves no more.
        self._removed_twice[prepared.session_id] += prepared.tokens_after - tokens
        return prepared.tokens_after
