"""A model of a provider's prompt cache. Both sides of a replay are billed by it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_server.engine.billing.calls import PastCall
from ullage_server.engine.billing.misses import have_one_prompt, tokens_missed
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages.usage import Usage


class _Prefix(NamedTuple):
    length: int  # in messages
    tokens: int


@dataclass
class _Held:
    """One model's latest prompt, and the earlier prompts that it starts with."""

    call: PastCall
    messages: list[JsonObject] = field(default_factory=list)
    prefixes: list[_Prefix] = field(default_factory=list)


class CacheModel:
    """A call reads the longest earlier prompt that it starts with, and writes the rest. Each model has its own cache.

    Pauses, restarts and new tools cost an agent its cache with or without ullage. A log does not show all of these, but
    its usage shows what they cost, and both sides lose that much. Where the usage cannot tell, the clock does.
    """

    def __init__(self, message_format: Format, frame_tokens: int, *, is_on: bool) -> None:
        self._format, self._frame_tokens, self._is_on = message_format, frame_tokens, is_on
        self._held: dict[str | None, _Held] = {}

    def send(self, call: PastCall, messages: list[JsonObject], tokens: int) -> Usage:
        """The usage that the provider would report if `call` were made with these messages."""
        if not self._is_on:
            return Usage(tokens, 0)
        held = self._held.get(call.model) or _Held(call)
        intact = self._intact_tokens(held, call)
        shared, prefixes = _shared_length(held.messages, messages), held.prefixes or [_Prefix(0, self._frame_tokens)]
        while prefixes[-1].length > shared:
            prefixes.pop()
        read = min(tokens, prefixes[-1].tokens, intact)
        self._held[call.model] = _Held(call, messages, prefixes)
        prefixes.append(_Prefix(len(messages), tokens))
        written = tokens - read
        return Usage(tokens, 0, read, written, cache_write_1h=written if call.caches_for_an_hour else None)

    def _intact_tokens(self, held: _Held, call: PastCall) -> int:
        """How much of the latest prompt is left in the cache, whatever this call sends."""
        before, logged = held.call, call.usage.cache_read if call.usage else None
        # Other conversations may have kept the system prompt and tools in the cache.
        of_frame = min(logged or 0, self._frame_tokens)
        if not held.prefixes:
            return of_frame
        latest = held.prefixes[-1].tokens
        if logged is not None and call.context is before.context:
            missed = tokens_missed(before.tokens, call.tokens, logged)
            return max(of_frame, latest - missed) if missed else latest
        is_lost = call.outwaited(before) or not have_one_prompt(self._format, before.frame, call.frame)
        return of_frame if is_lost else latest


def _shared_length(before: list[JsonObject], after: list[JsonObject]) -> int:
    if after[: len(before)] == before:
        return len(before)
    pairs = enumerate(zip(before, after, strict=False))
    return next((index for index, (old, new) in pairs if old != new), len(after))
