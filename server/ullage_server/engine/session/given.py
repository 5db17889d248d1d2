"""For `context/prepare`: the history as its caller keeps it, beside the session's edited one."""

from bisect import bisect_left
from dataclasses import dataclass, field

from ullage_protocol.base import JsonObject
from ullage_server.engine.messages.conversation import Frame


@dataclass
class GivenHistory:
    """Each hash covers its message and all before it, so one equal hash shows an equal prefix."""

    hashes: list[str] = field(default_factory=list)
    positions: dict[int, int] = field(default_factory=dict)  # of each message in the caller's list, by serial
    altered: set[int] = field(default_factory=set)  # serials of messages that were stored redacted, or answered
    frame: Frame = field(default_factory=Frame)  # before any repair
    settings: JsonObject = field(default_factory=dict)
    # Messages from here on can be taken back, because no reply or edit has come after them.
    settled: int = 0
    calls: int = 0  # that added messages, since the session was made or forked
    tokens_removed: int = 0  # by all edits

    def shared_with(self, hashes: list[str]) -> int:
        """How many opening messages the two histories have in common."""
        shorter = min(len(hashes), len(self.hashes))
        return bisect_left(range(shorter), True, key=lambda index: hashes[index] != self.hashes[index])
