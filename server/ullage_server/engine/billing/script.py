"""The requests that an agent sent, rebuilt from its log. Filler stands for what the log leaves out."""

from dataclasses import replace

from ullage_protocol.base import JsonObject
from ullage_server.engine.billing.calls import PastCall, past_calls
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.formats import format_of

# A log that starts midway does not show how much of its first prompt is the system prompt and tools.
USUAL_FRAME_TOKENS = 20_000
_FILLER = " and so on"
_FILLER_REPLY_TOKENS = 2000
_MOST_FILLER_TOKENS = 2_100_000  # the largest window


class Script:
    """Holds nothing that changes with its source, so a replay can go on while the log grows."""

    def __init__(self, reading: Reading) -> None:
        conversation, count = reading.conversation, reading.running_count
        self.calls = [call for call in past_calls(reading) if call.length]
        self.format, self.window = format_of(conversation), conversation.window
        self.problems = [problem.message for problem in conversation.problems]
        unlogged = 0
        if count.calls and (conversation.hides_frame or conversation.starts_midway):
            surprise = count.calls[0].prompt - count.calls[0].predicted
            unlogged = min(max(0, surprise + conversation.hidden), _MOST_FILLER_TOKENS)
        self.hidden_tokens = min(unlogged, USUAL_FRAME_TOKENS) if conversation.starts_midway else unlogged
        self.earlier_tokens = unlogged - self.hidden_tokens  # of messages from before the log starts
        self.frame_tokens = self.hidden_tokens + sum(map(count.tokens, count.frame))
        self._tokens_of_filler = max(1, count.token_rules.estimate(_FILLER * 1000)) / 1000
        self._hidden_text = self._filler(self.hidden_tokens)
        self._earlier: list[JsonObject] = []
        for start in range(0, self.earlier_tokens, _FILLER_REPLY_TOKENS):
            reply = self._filler(min(_FILLER_REPLY_TOKENS, self.earlier_tokens - start))
            self._earlier += [self.format.user_message("Go on."), self.format.reply_message(reply or _FILLER)]

    def request(self, call: PastCall) -> JsonObject:
        # The agent's own first compaction removes the earlier messages.
        earlier = self._earlier if call.context is self.calls[0].context else []
        frame = replace(call.frame, sections=call.frame.sections + self._hidden_text)
        return self.format.compose(frame, [*earlier, *(entry.message for entry in call.entries)])

    def messages_in(self, request: JsonObject) -> list[JsonObject]:
        return self.format.with_preamble(*self.format.split(request))[1]

    def _filler(self, tokens: int) -> str:
        return _FILLER * round(tokens / self._tokens_of_filler)
