"""The requests that an agent sent, rebuilt from its log. Filler stands for what the log leaves out."""

from dataclasses import replace
from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_server.engine.billing.calls import PastCall, never_cached, past_calls
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.cache_marks import with_automatic_mark

# A log that starts midway does not show how much of its first prompt is the system prompt and tools.
_USUAL_FRAME_TOKENS = 20_000
_FILLER = " and so on"
_FILLER_REPLY_TOKENS = 2000
_MOST_FILLER_TOKENS = 2_100_000  # the largest window


class Sent(NamedTuple):
    """What would have gone to the provider in place of one request."""

    messages: list[JsonObject]
    tokens: int
    compacted: bool = False
    problem: str | None = None  # why it could not be fitted
    summary_prompt: int = 0  # the tokens of a call for a summary, which came first


class Script:
    """Holds nothing that changes with its source, so a replay can go on while the log grows."""

    def __init__(self, reading: Reading) -> None:
        conversation, count = reading.conversation, reading.running_count
        self.calls = [call for call in past_calls(reading) if call.length]
        self.format, self.window = format_of(conversation), conversation.window
        self.problems = [problem.message for problem in conversation.problems]
        self.starts_midway, self.is_session = conversation.starts_midway, conversation.kind == "session"
        self.has_cache, self.token_rules = not never_cached(self.calls), count.token_rules
        # A log leaves out the cache marks, without which `context/prepare` would reckon with no cache.
        latest = self.calls[-1].entries if self.calls else []
        self._lacks_marks = self.has_cache and not any(self.format.cache_mark(entry.message) for entry in latest)
        self._tokens_in_filler = max(1, count.token_rules.estimate(_FILLER * 1000)) / 1000

        def unlogged(call: PastCall) -> int:
            if not call.usage or not (conversation.hides_frame or conversation.starts_midway):
                return 0
            entries = (*count.frame_entries(call.frame), *call.entries)
            shown = sum(sum(count.part_counts.part_tokens(entry)) for entry in entries)
            return min(max(0, call.tokens - shown), _MOST_FILLER_TOKENS)

        at_first = unlogged(self.calls[0]) if self.calls else 0
        self.hidden_tokens = min(
            at_first, conversation.hidden or (_USUAL_FRAME_TOKENS if self.starts_midway else at_first)
        )
        self.frame_tokens = self.hidden_tokens + sum(map(count.tokens, count.frame))
        self._hidden_text = self._filler(self.hidden_tokens)
        # The rest is messages: those from before the log starts, or the files that an agent attaches after compacting.
        self._unlogged_messages: list[list[JsonObject]] = []
        for call in self.calls:
            is_new_history = call.follows_compaction or not self._unlogged_messages
            self._unlogged_messages.append(
                self._exchanges(unlogged(call) - self.hidden_tokens) if is_new_history else self._unlogged_messages[-1]
            )

    def request(self, number: int) -> JsonObject:
        call, filler = self.calls[number], self._unlogged_messages[number]
        messages = [entry.message for entry in call.entries]
        if call.context[0].view.role in ("user", "other"):
            # The task, or the agent's summary, keeps its place at the start.
            messages[1:1] = reversed(filler)
        else:
            messages[:0] = filler
        frame = replace(call.frame, sections=call.frame.sections + self._hidden_text)
        if self._lacks_marks:
            frame = with_automatic_mark(frame, call.model, for_an_hour=call.caches_for_an_hour)
        return self.format.compose(frame, messages)

    def messages_in(self, request: JsonObject) -> list[JsonObject]:
        return self.format.with_preamble(*self.format.split(request))[1]

    def _exchanges(self, tokens: int) -> list[JsonObject]:
        reply = self.format.reply_message(self._filler(_FILLER_REPLY_TOKENS))
        return [self.format.user_message("Go on."), reply] * (tokens // _FILLER_REPLY_TOKENS)

    def _filler(self, tokens: int) -> str:
        return _FILLER * round(tokens / self._tokens_in_filler)
