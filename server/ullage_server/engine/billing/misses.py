"""Calls that paid again for what the cache should have held, and the likely reason."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ullage_protocol.bill import MissCause
from ullage_server.engine.billing.calls import PastCall, never_cached
from ullage_server.engine.billing.prices import Rates
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages.conversation import Conversation, Frame
from ullage_server.engine.messages.usage import Usage

# Providers cache in blocks, so every call loses a little.
_LEAST_TOKENS, _LEAST_SHARE = 2000, 0.1


class Miss(NamedTuple):
    number: int  # from 1, among the measured calls
    call: PastCall
    usage: Usage
    cause: MissCause
    tokens: int
    idle_seconds: float | None

    def extra(self, rates: Rates) -> float:
        """What the tokens cost above a cache read."""
        return self.tokens * max(0, rates.of_uncached(self.usage) - rates.read)


def tokens_missed(previous_prompt: int, prompt: int, read: int) -> int:
    """Zero unless the miss is a costly one."""
    sent_before = min(previous_prompt, prompt)
    missed = sent_before - read
    return missed if missed >= max(_LEAST_TOKENS, _LEAST_SHARE * sent_before) else 0


def have_one_prompt(message_format: Format, one: Frame, other: Frame) -> bool:
    """Whether the system prompt and tools are the same. A request's other fields do not reach the cache."""

    def cached(frame: Frame) -> object:
        return frame.system, frame.sections, frame.preamble, message_format.tools_in(frame.fields)

    return one is other or cached(one) == cached(other)


def find_misses(calls: Sequence[PastCall], conversation: Conversation) -> Iterator[Miss]:
    measured = [] if never_cached(calls) else [call for call in calls if call.usage]
    smallest = min((call.tokens for call in measured), default=0)
    for number, (before, call) in enumerate(pairwise(measured), 2):
        usage = call.usage
        if usage is None or usage.cache_read is None:
            continue
        if tokens := tokens_missed(before.tokens, call.tokens, usage.cache_read):
            # The smallest prompt is little more than the system prompt and tools.
            cause = _cause(before, call, conversation, read_the_opening=usage.cache_read >= 0.9 * smallest)
            # An agent asks for its summary without its tools.
            if cause == "promptChange" and number < len(measured) and measured[number].follows_compaction:
                cause = "compaction"
            yield Miss(number, call, usage, cause, tokens, call.seconds_since(before))


def _cause(before: PastCall, call: PastCall, conversation: Conversation, *, read_the_opening: bool) -> MissCause:
    if call.model != before.model:
        return "modelSwitch"
    if call.follows_compaction:
        return "compaction"
    if call.outwaited(before):
        return "pause"
    if not have_one_prompt(format_of(conversation), before.frame, call.frame):
        return "promptChange"
    if call.context is not before.context or read_the_opening:
        return "historyEdit"
    has_new_system = any(entry.view.role == "system" for entry in call.context[before.length : call.length])
    rules_out_a_pause = call.seconds_since(before) is not None
    return "promptChange" if rules_out_a_pause and (conversation.hides_frame or has_new_system) else "unknown"
