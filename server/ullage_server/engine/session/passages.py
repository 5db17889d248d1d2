"""What the user and the model have said, in passages that SQLite's full-text search finds. All of it is in memory."""

import math
import re
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

import stopwordsiso

from ullage_server.engine.messages import hosts
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.session.indexing import UNSPACED

_PASSAGE, _MOST_OF_A_TEXT = 450, 100_000  # characters
# As long a run as will fit, which ends with a line, or else with a sentence, or else with a word.
_RUN = re.compile(
    rf"\S.{{0,{_PASSAGE}}}\Z|\S.{{{_PASSAGE // 3},{_PASSAGE}}}(?=\n)|\S.{{50,{_PASSAGE}}}(?:[.!?](?=\s)|[。！？])|"
    rf"\S.{{50,{_PASSAGE}}}(?=\s)|\S.{{0,{_PASSAGE}}}",
    re.DOTALL,
)
# With the vowel signs of India's scripts, which are no letters to Python.
_WORD = re.compile(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
_IDEOGRAPH = re.compile("[\u3400-\u9fff]")
_STEM = 5  # letters. SQLite stems only English, and a word's start does nearly as well in most other languages
_DAY = r"(?:\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[/.]\d\d?[/.]\d{4}|\d\d?\.? \w+,? \d{4}|[A-Z]\w+ \d\d?,? \d{4})"
# A date that stamps a message: in brackets or a heading at its start, or given as today's. Any other may be any day.
_STAMP = re.compile(
    rf"(?:\A\s*[\[(#][^\n\])]{{0,50}}?|"
    rf"(?i:\A(?:\w+ )?(?<!due )date:|today(?:'s date)? is|current.date.)[^\n.]{{0,25}}?)"
    rf"({_DAY})"
)
_COMMON = 0.15  # a word that this share of the passages have is no clue
_MOST_TERMS = 60
# In a short conversation even these can be rare. One language's may be another's noun, so they still count a little.
_STOP_WORDS, _OF_A_STOP_WORD = frozenset(stopwordsiso.stopwords(stopwordsiso.langs())), 0.3
# Of a word that no passage has. Where there are no spaces, most such pairs of characters are no words at all.
_OF_A_NEW_WORD, _OF_A_NEW_PAIR = 0.7, 0.15


class Passage(NamedTuple):
    serial: int  # of its message
    speaker: str
    text: str
    date: str


class Clue(NamedTuple):
    """One word of a query."""

    weight: float  # 1 for a telling word that only one passage has
    scores: dict[int, float]  # of the passages that have it, by their numbers


def texts_said_in(entry: Entry) -> list[str]:
    """No tool's output, and nothing that a host or ullage added."""
    view = entry.view
    texts = [part.text for part in view.of_kind("text") if part.text] if view.sent and not view.is_withheld else []
    if view.role == "assistant":
        return texts
    if view.role != "user" or view.is_summary:
        return []
    return [each.text for text in texts for each in hosts.read(text) if each.kind == "words"]


def _words(text: str) -> Iterator[str]:
    for unspaced, word in _WORD.findall(text.lower()):
        yield from [word] if word else (*map(str.__add__, unspaced, unspaced[1:]), *_IDEOGRAPH.findall(unspaced))


class Passages:
    """For one caller at a time."""

    def __init__(self) -> None:
        self.all: list[Passage] = []
        self.entries: list[Entry] = []
        self._dates = [""]  # as of the start, and of each entry
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.executescript(
            "PRAGMA temp_store = memory; CREATE VIRTUAL TABLE said USING fts5(words, tokenize = "
            "\"porter unicode61 remove_diacritics 2 categories 'L* N* M*'\")"
        )

    def __del__(self) -> None:
        self._database.close()

    def follow(self, entries: list[Entry]) -> None:
        """Makes it hold just these."""
        same = len(list(takewhile(lambda pair: pair[0] is pair[1], zip(self.entries, entries, strict=False))))
        if same < len(self.entries):
            self.all = [each for each in self.all if each.serial < (self.entries[same].serial or 0)]
            del self.entries[same:], self._dates[same + 1 :]
            self._database.execute("DELETE FROM said WHERE rowid >= ?", [len(self.all)])
        self.add(entries[same:])

    def add(self, entries: Iterable[Entry]) -> None:
        start = len(self.all)
        for entry in entries:
            is_reply = entry.view.role == "assistant"
            stamps = (_STAMP.search(part.text[:1000]) for part in entry.view.of_kind("text") if not is_reply)
            date = next((found[1] for found in stamps if found), self._dates[-1])
            runs = (run for text in texts_said_in(entry) for run in _RUN.findall(text[:_MOST_OF_A_TEXT].strip()))
            self.all += [Passage(entry.serial or 0, "Assistant" if is_reply else "User", run, date) for run in runs]
            self.entries.append(entry)
            self._dates.append(date)
        rows = ((n, " ".join(_words(each.text))) for n, each in enumerate(self.all[start:], start))
        with self._database:
            self._database.executemany("INSERT INTO said (rowid, words) VALUES (?, ?)", rows)

    def clues(self, query: str) -> list[Clue]:
        """A word that no passage has still weighs, since it shows that the query is about something else."""
        clues, total = [], len(self.all)
        for word in list(dict.fromkeys(_words(query)))[:_MOST_TERMS]:
            term = f'"{word}"' + (f' OR "{word[:_STEM]}"*' if len(word) > _STEM and word.isalpha() else "")
            (count,) = self._database.execute("SELECT count(*) FROM said(?)", [term]).fetchone()
            if count <= max(3, _COMMON * total):
                found = self._database.execute("SELECT rowid, -rank FROM said(?)", [term]) if count else ()
                share = _OF_A_STOP_WORD if word in _STOP_WORDS else 1
                new = _OF_A_NEW_PAIR if re.match(f"[{UNSPACED}]", word) else _OF_A_NEW_WORD
                rarity = math.log(1 + total / count, 1 + total) if count else new
                clues.append(Clue(share * rarity, {number: share * score for number, score in found}))
        return clues
