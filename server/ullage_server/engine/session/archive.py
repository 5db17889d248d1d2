"""Every message that a session has held, so that recall and undo can give it back."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ullage_server.engine.messages.conversation import Entry, Frame
from ullage_server.engine.session.passages import Passages
from ullage_server.engine.session.sections import Section


class NeedsWholeHistory(Exception):
    """The session was restored from a checkpoint, and lacks something older. Replay its journal, then try again."""


class Stored(Protocol):
    """The messages from before the checkpoint."""

    def between(self, first: int, last: int, *, originals_only: bool) -> Iterator[Entry]: ...

    def matching(self, query: str) -> list[Entry]:
        """Originals that may match, oldest first."""


class UndoPoint(NamedTuple):
    """The session just before a compaction."""

    entries: list[Entry]
    frame: Frame
    known_sections: dict[str, Section] | None
    originals: int  # how many there were


@dataclass
class Archive:
    """Messages by their serials. It holds those in the context, and those since the last checkpoint."""

    by_serial: dict[int, Entry] = field(default_factory=dict)
    originals: list[Entry] = field(default_factory=list)  # those that were appended, as they came
    next_serial: int = 0
    pins: set[int | None] = field(default_factory=set)  # serials of originals
    voided: set[Entry] = field(default_factory=set)  # any thinking in these was signed over text that was redacted
    undo_points: list[UndoPoint] = field(default_factory=list)
    taken_back: set[int] = field(default_factory=set)  # by the agent, in a stored `auto-` session, so never recalled
    first_held: int = 0  # from this serial on, it holds every message
    stored: Stored | None = None
    passages: Passages | None = field(default=None, compare=False)  # made at the first need, and never stored

    @classmethod
    def of(cls, originals: list[Entry]) -> "Archive":
        """Each has its position as its serial."""
        return cls(dict(enumerate(originals)), originals, len(originals))

    def add(self, serial: int, entry: Entry) -> Entry:
        self.by_serial[serial], entry.serial, self.next_serial = entry, serial, max(self.next_serial, serial + 1)
        return entry

    def take_back(self, gone: list[Entry]) -> None:
        for entry in gone:
            position = self.originals.index(entry)
            del self.originals[position]
            self.taken_back.add(entry.serial or 0)
            for number, point in enumerate(self.undo_points):
                if point.originals > position:
                    entries = [each for each in point.entries if each is not entry]
                    self.undo_points[number] = point._replace(entries=entries, originals=point.originals - 1)

    def check_can_undo(self) -> None:
        if self.first_held and not self.undo_points:
            raise NeedsWholeHistory

    def get(self, serial: int) -> Entry | None:
        if serial in self.taken_back:
            return None
        if serial >= self.first_held or self.stored is None:
            return self.by_serial.get(serial)
        return next(self.stored.between(serial, serial, originals_only=False), None)

    def originals_between(self, first: int, last: int) -> Iterator[Entry]:
        if self.stored and first < self.first_held:
            yield from self._not_taken_back(
                self.stored.between(first, min(last, self.first_held - 1), originals_only=True)
            )
        held = self._not_taken_back(self.originals)
        yield from (entry for entry in held if max(first, self.first_held) <= (entry.serial or 0) <= last)

    def originals_to_search(self, query: str) -> list[Entry]:
        stored = self._not_taken_back(self.stored.matching(query) if self.stored else [])
        older = [entry for entry in stored if (entry.serial or 0) < self.first_held]
        return [*older, *self.originals_between(self.first_held, self.next_serial)]

    def _not_taken_back(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        return (entry for entry in entries if entry.serial not in self.taken_back)

    def pinned_among(self, entries: list[Entry]) -> frozenset[Entry]:
        return frozenset(entry for entry in entries if entry.original.serial in self.pins) if self.pins else frozenset()
