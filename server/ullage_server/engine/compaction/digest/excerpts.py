"""Picks the lines of files and results that the agent is most likely to need next."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ullage_server.engine.compaction.digest.model import Memory, Passage, Source
from ullage_server.engine.messages import marks

_WORD = re.compile(r"[^\W\d]\w{3,}")
_LEAST_LINES, _MOST_LINES, _MOST_CHARACTERS = 8, 20, 900
# Only these are cut up and ranked, so that a compaction takes the same time however much was read.
_CHARACTERS_FOR_A_TOKEN_OF_ROOM = 40


class Chunk(NamedTuple):
    name: str  # of its source
    place: tuple[int, int]  # its passage, and its number in that
    first_line: int
    text: str


def ranked(memory: Memory, shown_lines: set[str], recent: list[str], room: float) -> list[Chunk]:
    """The best first. `recent` is what the last few steps said, the latest last."""
    chunks: list[Chunk] = []
    left = _CHARACTERS_FOR_A_TOKEN_OF_ROOM * room + 60_000
    for name, source in sorted(memory.sources.items(), key=lambda item: -_in_play(memory, *item)):
        if left > 0:
            left -= sum(len(passage.text) for passage in source.passages)
            cut = (chunk for number, each in enumerate(source.passages) for chunk in _chunks(name, number, each))
            chunks += (chunk for chunk in cut if not _is_shown(chunk, shown_lines))
    wanted: dict[str, float] = {}
    for age, text in reversed(list(enumerate(reversed(recent)))):
        wanted.update(dict.fromkeys(_WORD.findall(text[:6000]), 1 / (1 + age / 3)))
    words = [wanted.keys() & _WORD.findall(chunk.text) for chunk in chunks]
    holders = Counter(word for own in words for word in own)
    scores = []
    for chunk, own in zip(chunks, words, strict=True):
        source = memory.sources[chunk.name]
        # A word that few chunks have says more about where the work is.
        relevance = sum(wanted[word] / holders[word] for word in own)
        touched = max((source.touched.get(line.strip(), -1000) for line in chunk.text.split("\n")), default=-1000)
        nearness = 1 / (1 + (memory.steps - touched) / 15)
        opening = 0.3 if chunk.place == (0, 0) else 0
        scores.append(_in_play(memory, chunk.name, source) * (0.3 + opening + math.sqrt(relevance) + 2 * nearness))
    # An edit often runs on into the next lines, so a chunk gains from its neighbours.
    smooth = [
        score
        + 0.3 * sum(scores[m] for m in (n - 1, n + 1) if 0 <= m < len(chunks) and chunks[m].name == chunks[n].name)
        for n, score in enumerate(scores)
    ]
    return [chunks[n] for n in sorted(range(len(chunks)), key=lambda n: -smooth[n])]


def _in_play(memory: Memory, name: str, source: Source) -> float:
    return (1 if source.is_file else 0.3) / (1 + (memory.steps - source.step) / 10)


def _is_shown(chunk: Chunk, shown_lines: set[str]) -> bool:
    lines = [line for line in map(str.strip, chunk.text.split("\n")) if len(line) > 3]
    return len([line for line in lines if line not in shown_lines]) <= 0.1 * len(lines)


def _chunks(name: str, number: int, passage: Passage) -> Iterator[Chunk]:
    """A chunk ends at a blank line where it can."""
    lines: list[str] = []
    start = count = characters = 0
    for index, line in enumerate([*passage.text.split("\n"), None]):
        is_full = len(lines) >= _MOST_LINES or characters > _MOST_CHARACTERS
        if lines and (line is None or is_full or (len(lines) >= _LEAST_LINES and not lines[-1].strip())):
            yield Chunk(name, (number, count), passage.first_line and passage.first_line + start, "\n".join(lines))
            lines, start, count, characters = [], index, count + 1, 0
        if line is not None:
            extra = len(line) - 2 * _MOST_CHARACTERS
            lines.append(line if extra < 50 else line[:-extra] + marks.cut(f"{extra:,} characters", None))
            characters += len(line)
