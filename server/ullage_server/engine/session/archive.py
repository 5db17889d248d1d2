"""Every message that a session has held, so that recall and undo can give it back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ullage_server.engine.messages.conversation import Entry, Frame
from ullage_server.engine.session.sections import Section


class UndoPoint(NamedTuple):
    """The session just before a compaction."""

    entries: list[Entry]
    frame: Frame
    known_sections: dict[str, Section] | None
    originals: int  # how many there were


@dataclass
class Archive:
    """Messages by their serials, whether or not they are still in the context."""

    by_serial: dict[int, Entry] = field(default_factory=dict)
    originals: list[Entry] = field(default_factory=list)  # those that were appended, as they came
    next_serial: int = 0
    pins: set[int | None] = field(default_factory=set)  # serials of originals
    voided: set[Entry] = field(default_factory=set)  # any thinking in these was signed over text that was redacted
    undo_points: list[UndoPoint] = field(default_factory=list)

    def add(self, serial: int, entry: Entry) -> Entry:
        self.by_serial[serial], entry.serial, self.next_serial = entry, serial, max(self.next_serial, serial + 1)
        return entry

    def remove_last(self, entries: list[Entry]) -> None:
        del self.originals[-len(entries) :]
        for entry in entries:
            self.by_serial.pop(entry.serial or 0, None)

    def pinned_among(self, entries: list[Entry]) -> frozenset[Entry]:
        return frozenset(entry for entry in entries if entry.original.serial in self.pins) if self.pins else frozenset()
