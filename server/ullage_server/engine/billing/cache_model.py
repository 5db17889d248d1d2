"""A model of a provider's prompt cache. Both sides of a replay are billed by it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_server.engine.billing.calls import PastCall
from ullage_server.engine.billing.misses import have_one_prompt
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
    """A call reads the longest earlier prompt that it starts with, and writes the rest.

    Each model has a cache of its own. A pause empties it, and so does a new system prompt or new tools.
    """

    def __init__(self, message_format: Format, frame_tokens: int, *, is_on: bool) -> None:
        self._format, self._frame_tokens, self._is_on = message_format, frame_tokens, is_on
        self._held: dict[str | None, _Held] = {}

    def send(self, call: PastCall, messages: list[JsonObject], tokens: int) -> Usage:
        """The usage that the provider would report if `call` were made with these messages."""
        if not self._is_on:
            return Usage(tokens, 0)
        held = self._held.get(call.model)
        if held is None or call.outwaited(held.call) or not have_one_prompt(self._format, held.call.frame, call.frame):
            held = _Held(call)
        shared, prefixes = _shared_length(held.messages, messages), held.prefixes
        while prefixes and prefixes[-1].length > shared:
            prefixes.pop()
        read = min(tokens, prefixes[-1].tokens) if prefixes else 0
        prefixes = prefixes or [_Prefix(0, self._frame_tokens)]
        prefixes.append(_Prefix(len(messages), tokens))
        self._held[call.model] = _Held(call, messages, prefixes)
        written = tokens - read
        return Usage(tokens, 0, read, written, cache_write_1h=written if call.caches_for_an_hour else None)


def _shared_length(before: list[JsonObject], after: list[JsonObject]) -> int:
    if after[: len(before)] == before:
        return len(before)
    pairs = enumerate(zip(before, after, strict=False))
    return next((index for index, (old, new) in pairs if old != new), len(after))
