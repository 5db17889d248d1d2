"""A running count as plain data, for a session's checkpoint."""

from dataclasses import dataclass
from typing import NamedTuple

from ullage_protocol.report import Compaction


class MeasuredCall(NamedTuple):
    prompt: int
    predicted: int  # before the report was known
    growth: int | None
    compacted: bool


# For each source: the latest values, and the typical one. None stands for all sources.
Learnt = list[tuple[str | None, list[float], float]]


@dataclass
class SavedCount:
    """An entry is named by its position among the frame's entries and then the conversation's."""

    key: str  # says which token rules it holds for
    calls: list[MeasuredCall]
    compactions: list[Compaction]
    largest_prompts: list[tuple[str | None, int]]
    figures: dict[str, bool | int | None]  # by the name of the attribute
    groups: dict[str, list[int]]  # likewise
    tokens: list[list[int]]
    unlogged: list[int]
    settled: list[int]
    ratios: Learnt
    overheads: Learnt
