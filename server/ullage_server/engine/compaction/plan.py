"""What a compaction decided, as positions and numbers. With the history, it gives the compacted request."""

from dataclasses import dataclass, field
from typing import NamedTuple

Place = tuple[int, int]  # a message, and a part of it


class Keep(NamedTuple):
    """How much of one part stays."""

    characters: int
    media: int = 0  # how many of its images and documents
    notes: int = 0  # a bit for each of the host's notes in it that stays

    def together_with(self, other: "Keep") -> "Keep":
        if WHOLE in (self, other):
            return WHOLE
        return Keep(max(self.characters, other.characters), max(self.media, other.media), self.notes | other.notes)


WHOLE, GONE = Keep(-1), Keep(-2)
CLEARED = Keep(0)  # a result says only how its call ended, and a call loses its long arguments
BLANK = Keep(-3)  # the `toolResultClearing` strategy's placeholder


@dataclass
class Plan:
    end: int  # the messages from here on stay as they are
    # An earlier message goes unless it is here. Each has a `Keep` for every part, or none if it stays as it is.
    kept: dict[int, list[Keep]] = field(default_factory=dict)
    digest: dict[str, int] | None = None  # how many items each of its lists shows. None if there is no digest
    strips_thinking: bool = False  # all that an edit could void, since the plan has counted on that
    lost: list[str] = field(default_factory=list)  # instructions that had no room, each by its `Piece.key`
    bare: list[int] = field(default_factory=list)  # replies that lose their reasoning and the provider's own tools

    def keep_of(self, place: Place) -> Keep:
        if place[0] >= self.end:
            return WHOLE
        parts = self.kept.get(place[0])
        return GONE if parts is None else parts[place[1]] if parts else WHOLE
