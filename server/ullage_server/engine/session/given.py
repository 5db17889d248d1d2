"""For `context/prepare`: the history as its caller keeps it, beside the session's edited one."""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import takewhile

from ullage_protocol.base import JsonObject
from ullage_server.engine.messages.conversation import Entry, Frame


@dataclass
class GivenHistory:
    """Each hash covers its message and all before it, so one equal hash shows an equal prefix."""

    hashes: list[str] = field(default_factory=list)
    positions: dict[int, int] = field(default_factory=dict)  # of each message in the caller's list, by serial
    altered: set[int] = field(default_factory=set)  # serials of messages that were stored redacted, or answered
    frame: Frame = field(default_factory=Frame)  # before any repair
    settings: JsonObject = field(default_factory=dict)
    # Messages from here on can be taken back, because they have been neither answered nor edited.
    settled: int = 0
    edited_at: int = 0  # how long the history was at the latest edit or note
    calls: int = 0  # that added messages, since the session was made or forked
    tokens_removed: int = 0  # by all edits

    def unsettled_among(self, entries: list[Entry]) -> list[Entry]:
        """The end of `entries`, from the first message that can be taken back. Any notes there come along."""
        start, wanted = len(entries), len(self.hashes) - self.settled
        while wanted and start:
            start -= 1
            wanted -= entries[start].serial in self.positions
        return entries[start:]

    def record_edit(self, before: list[Entry], after: tuple[Entry, ...]) -> None:
        """An edit settles all but the last messages that it left as they were."""
        same = takewhile(lambda pair: pair[0] is pair[1], zip(reversed(before), reversed(after), strict=False))
        intact = sum(entry.serial in self.positions for entry, _ in same)
        self.settled, self.edited_at = max(self.settled, len(self.hashes) - intact), len(self.hashes)

    def shared_with(self, hashes: list[str]) -> int:
        """How many opening messages the two histories have in common."""
        shorter = min(len(hashes), len(self.hashes))
        return bisect_left(range(shorter), True, key=lambda index: hashes[index] != self.hashes[index])
