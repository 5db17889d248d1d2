"""Picks the lines of files and results that the agent is most likely to need next."""

import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

from ullage_server.engine.compaction.digest.model import Memory, Source
from ullage_server.engine.compaction.digest.plans import DONE
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.view import Part, View

_WORD = re.compile(r"[^\W\d]\w{3,}")
_LEAST_LINES, _MOST_LINES, _MOST_CHARACTERS = 13, 30, 1400
# Only these are cut up and ranked, so that a compaction takes the same time however much was read.
_CHARACTERS_FOR_A_TOKEN_OF_ROOM = 40
# A chunk's score is the log of the odds that a coming edit quotes it. The weights were fitted on real transcripts.
_FILE, _CHANGED, _AGE, _LENGTH, _TOUCHED, _ASKED, _NEIGHBOUR = 2.0, 0.25, -0.45, -0.3, 0.9, 0.35, 0.15
_TO_DO, _AT_FAULT = 1.0, 0.7
# For each kind of part in the last few messages: its weight, and how many of its characters are read.
_RECENT = {"text": (0.65, 6000), "call": (0.45, 6000), "result": (0.5, 1500)}


class Chunk(NamedTuple):
    name: str  # of its source
    place: tuple[int, int]  # its passage, and its number in that
    first_line: int
    text: str
    lines: tuple[str, ...]  # stripped, and without those that could be anywhere
    words: frozenset[str]


def ranked(memory: Memory, shown_lines: set[str], recent: list[View], room: float) -> list[Chunk]:
    """The best first. `recent` is the last few messages."""
    chunks: list[Chunk] = []
    scores: list[float] = []
    left = _CHARACTERS_FOR_A_TOKEN_OF_ROOM * room + 60_000
    for name, source in sorted(memory.sources.items(), key=lambda item: -_in_play(memory, *item)):
        if left > 0:
            left -= sum(len(passage.text) for passage in source.passages)
            in_play = _in_play(memory, name, source)
            own = [
                chunk
                for number, each in enumerate(source.passages)
                for chunk in _chunks(name, number, each.first_line, each.text)
            ]
            for chunk in (each for each in own if not _is_shown(each, shown_lines)):
                touched = max(map(source.touched.get, chunk.lines, repeat(-1000)), default=-1000)
                nearness = 1 / (1 + (memory.steps - touched) / 15)
                chunks.append(chunk)
                to_do = _TO_DO if "- [ ] " in chunk.text else 0  # a plan that is kept in a file
                scores.append(in_play + _TOUCHED * nearness + _LENGTH * math.log(len(own)) + to_do)
    topics = list(_topics(memory, recent))
    wanted = {word for _, words in topics for word in words}
    held = [wanted & chunk.words for chunk in chunks]
    holders = Counter(word for words in held for word in words)
    for n, words in enumerate(held):
        # A word that few chunks have says more about where the work is.
        for weight, topic in topics:
            scores[n] += weight * math.log1p(
                math.fsum(topic[word] / math.sqrt(holders[word]) for word in words & topic.keys())
            )
    odds = list(map(math.exp, scores))

    def with_neighbours(n: int) -> float:
        """An edit often runs on into the next lines."""
        near = (m for m in (n - 1, n + 1) if 0 <= m < len(chunks) and chunks[m].name == chunks[n].name)
        return odds[n] + _NEIGHBOUR * sum(odds[m] for m in near)

    return [chunks[n] for n in sorted(range(len(chunks)), key=with_neighbours, reverse=True)]


def _in_play(memory: Memory, name: str, source: Source) -> float:
    kind = (_FILE if source.is_file else 0) + (_CHANGED if name in memory.changed else 0)
    is_at_fault = source.is_file and any(name.rpartition("/")[2] in each.text for each in memory.failures.values())
    kind += _AT_FAULT if is_at_fault else 0
    return kind + _AGE * math.log1p(memory.steps - source.step)


def _topics(memory: Memory, recent: list[View]) -> Iterator[tuple[float, dict[str, float]]]:
    """Sets of words that show what the agent is working on, each with its weight. A word counts less with age."""
    for kind, (weight, characters) in _RECENT.items():
        words: dict[str, float] = {}
        for age, view in zip(range(len(recent) - 1, -1, -1), recent, strict=True):
            for text in (text for part in view.parts if part.kind == kind for text in readable(part)):
                words.update(dict.fromkeys(_WORD.findall(text[:characters]), 1 / (1 + age / 4)))
        yield weight, words
    asked = [
        said.text[:3000] for said in [*filter(None, [memory.task]), *memory.dialogue[-12:]] if said.speaker == "user"
    ]
    to_do = [item.text for item in memory.plan.values() if item.status not in DONE]
    yield _ASKED, dict.fromkeys(_WORD.findall(" ".join([" ".join(asked)[-3000:], *to_do])), 1)


def readable(part: Part) -> Iterator[str]:
    """Its texts. A call's are its arguments' values, without JSON's escapes."""
    return _strings(part.text if part.arguments is None else part.arguments)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(item)


def _is_shown(chunk: Chunk, shown_lines: set[str]) -> bool:
    return len([line for line in chunk.lines if line not in shown_lines]) <= 0.1 * len(chunk.lines)


# Most passages are the same at the next compaction. A cache that is smaller than one ranking would never hit.
@lru_cache(maxsize=256)
def _chunks(name: str, number: int, first_line: int, text: str) -> list[Chunk]:
    """A chunk ends at a blank line where it can."""
    chunks: list[Chunk] = []
    lines: list[str] = []
    start = characters = 0
    for index, line in enumerate([*text.split("\n"), None]):
        is_full = len(lines) >= _MOST_LINES or characters > _MOST_CHARACTERS
        if lines and (line is None or is_full or (len(lines) >= _LEAST_LINES and not lines[-1].strip())):
            own, telling = "\n".join(lines), tuple(each for each in map(str.strip, lines) if len(each) > 3)
            words = frozenset(map(sys.intern, _WORD.findall(own)))
            chunks.append(Chunk(name, (number, len(chunks)), first_line and first_line + start, own, telling, words))
            lines, start, characters = [], index, 0
        if line is not None:
            extra = len(line) - 2 * _MOST_CHARACTERS
            lines.append(line if extra < 50 else line[:-extra] + marks.cut(f"{extra:,} characters", None))
            characters += len(line)
    return chunks
