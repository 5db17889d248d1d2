"""A model of a provider's prompt cache. Each side of a replay is billed by it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_server.engine.billing.calls import PastCall
from ullage_server.engine.billing.misses import have_one_prompt
from ullage_server.engine.billing.script import Script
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
    its usage shows what they cost, and all sides lose that much. Where the usage cannot tell, the clock does.
    """

    def __init__(self, script: Script) -> None:
        self._script = script
        self._held: dict[str | None, _Held] = {}
        reports = [call.usage for call in script.calls if call.usage]
        self._bills_writes = not reports or any(usage.cache_write for usage in reports)

    def send(self, call: PastCall, messages: list[JsonObject], tokens: int) -> Usage:
        """The usage that the provider would report if `call` were made with these messages."""
        held = self._held.get(call.model) or _Held(call)
        shared = _shared_length(held.messages, messages)
        prefixes = held.prefixes or [_Prefix(0, self._script.frame_tokens)]
        # A log can start midway, with its prompt in the cache already. That helps only a side which sends it whole.
        is_unchanged = shared == len(held.messages) if held.prefixes else tokens >= call.tokens
        intact = self.tokens_held(call)
        while prefixes[-1].length > shared:
            prefixes.pop()
        read = min(tokens, intact, tokens if is_unchanged else prefixes[-1].tokens)
        self._held[call.model] = _Held(call, messages, prefixes)
        prefixes.append(_Prefix(len(messages), tokens))
        return self.usage(call, tokens, read)

    def usage(self, call: PastCall, tokens: int, read: int) -> Usage:
        if not self._script.has_cache:
            return Usage(tokens, 0)
        written = max(0, tokens - read) if self._bills_writes else 0
        return Usage(tokens, 0, read, written, cache_write_1h=written if call.caches_for_an_hour else None)

    def tokens_held(self, call: PastCall) -> int:
        """How much of the latest prompt is left in the cache, whatever this call sends."""
        logged, frame_tokens = call.usage.cache_read if call.usage else None, self._script.frame_tokens
        if (held := self._held.get(call.model)) is None:
            return logged or 0
        # Other conversations may have kept the system prompt and tools in the cache.
        before, latest, of_frame = held.call, held.prefixes[-1].tokens, min(logged or 0, frame_tokens)
        if logged is not None and call.context is before.context:
            return max(of_frame, latest - (min(before.tokens, call.tokens) - logged))
        if logged is not None and logged < frame_tokens:
            return logged
        is_lost = call.outwaited(before) or not have_one_prompt(self._script.format, before.frame, call.frame)
        return of_frame if is_lost else latest


def _shared_length(before: list[JsonObject], after: list[JsonObject]) -> int:
    if after[: len(before)] == before:
        return len(before)
    pairs = enumerate(zip(before, after, strict=False))
    return next((index for index, (old, new) in pairs if old != new), len(after))
