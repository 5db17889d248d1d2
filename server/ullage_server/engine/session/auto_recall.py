"""Recall that needs no tool: what was said and removed comes back when the user's new message is about it."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby, takewhile

from ullage_server.engine.compaction.digest import quoted
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.session.passages import Clue, Passage, Passages, texts_said_in

_OPENING = (
    "ullage found these in the removed part of this conversation, since they may bear on the user's message. "
    "They are not new requests, and later messages may have changed them."
)
_SHARE, _MOST_TOKENS, _FRAMING = 1 / 8, 2000, 60
_SENTENCE = re.compile(r"[^.!?。！？\n]{12,}[.!?。！？]?")
_ASKS = re.compile(r"[?？؟]")
# How much of a message's weight one passage must have. People who ask put it in their own words.
_OF_A_QUESTION, _OF_ANY_OTHER, _OF_ONE_SENTENCE = 0.2, 0.3, 0.6
_FROM_A_NEIGHBOUR, _OF_THE_BEST, _MOST_MATCHES, _WITH_NEIGHBOURS = 0.3, 0.3, 24, 3


def room_in(budget: int) -> int:
    return int(min(_SHARE * budget, _MOST_TOKENS))


def new_words(entries: Sequence[Entry]) -> str:
    """What the user has said since the last reply, unless that has had its recall."""
    new = list(takewhile(lambda entry: entry.view.role != "assistant", reversed(entries)))
    is_done = any(f"<{marks.RECALLED}>\n{_OPENING}" in entry.view.text for entry in new)
    return "" if is_done else "\n".join(text for entry in reversed(new) for text in texts_said_in(entry))


def choose(
    passages: Passages, query: str, sent: Sequence[Entry], room: float, tokens_of: Callable[[str], float]
) -> list[int]:
    """The numbers of the passages to add, in their order. None of them is among what is `sent`."""
    shown = "\n".join(part.text for entry in sent for part in entry.view.of_kind("text"))

    def is_shown(number: int) -> bool:
        text = passages.all[number].text
        return text in shown or quoted("", marks.defuse(text))[1:] in shown

    matches, chosen, room = _matches(passages, query, is_shown), set[int](), room - _FRAMING
    # The answer is often in the turn after the one that names its subject.
    around = [each for n in matches[:_WITH_NEIGHBOURS] for each in (n + 1, n - 1) if 0 <= each < len(passages.all)]
    for number in dict.fromkeys([*matches[:_WITH_NEIGHBOURS], *around[:2], *matches[:6], *around, *matches]):
        tokens = tokens_of(passages.all[number].text) + (4 if chosen & {number - 1, number + 1} else 14)
        if tokens <= room and not is_shown(number):
            chosen.add(number)
            room -= tokens
    return sorted(chosen)


def _matches(passages: Passages, query: str, is_shown: Callable[[int], bool]) -> list[int]:
    """The best first. There are none unless one that was removed matches well."""
    tries = [(query, _OF_A_QUESTION if _ASKS.search(query) else _OF_ANY_OTHER)]
    # In a long message, what refers back is mostly at the start or at the end.
    if len(sentences := _SENTENCE.findall(query[:1000])[:1] + _SENTENCE.findall(query[-1000:])[-1:]) == 2:
        tries += [(each, _OF_ONE_SENTENCE) for each in dict.fromkeys(sentences) if 2 * len(each) < len(query)]
    for text, least in tries:
        clues = passages.clues(text[:2000])
        ranked = [each for each in _ranked(clues, passages, text)[: 2 * _MOST_MATCHES] if not is_shown(each[0])]
        whole, rare = sum(clue.weight for clue in clues), math.log(1 + len(passages.all) / 4)
        weights = (sum(clue.weight for clue in clues if number in clue.scores) for number, _ in ranked[:5])
        if max(weights, default=0) >= max(least * whole, rare, 0.1):
            return [number for number, score in ranked[:_MOST_MATCHES] if score >= _OF_THE_BEST * ranked[0][1]]
    return []


def _ranked(clues: list[Clue], passages: Passages, query: str) -> list[tuple[int, float]]:
    own: Counter[int] = Counter()
    for clue in clues:
        own.update(clue.scores)
    scores = {
        n: score + _FROM_A_NEIGHBOUR * max(own[n - 1], own[n + 1])
        for n, score in own.items()
        if passages.all[n].text not in query  # it would tell the model nothing
    }
    return sorted(scores.items(), key=lambda pair: (-pair[1], -pair[0]))


def note_of(passages: Sequence[Passage], numbers: Sequence[int]) -> str:
    lines = [_OPENING]
    for _, run in groupby(enumerate(n for n in numbers if n < len(passages)), lambda pair: pair[1] - pair[0]):
        place = None
        for (serial, speaker, date), group in groupby(run, lambda pair: _message_of(passages[pair[1]])):
            held = [n for _, n in group]
            lines += [f"\n[Message {serial + 1}{f', {date}' if date else ''}]"] if place != date else []
            starts, ends = (
                " …" if 0 <= n < len(passages) and passages[n].serial == serial else ""
                for n in (held[0] - 1, held[-1] + 1)
            )
            text = marks.defuse("\n".join(passages[n].text for n in held))
            lines.append(quoted(f"{speaker}:{starts}", text + ends))
            place = date
    return marks.enclose(marks.RECALLED, "\n".join(lines))


def _message_of(passage: Passage) -> tuple[int, str, str]:
    return passage.serial, passage.speaker, passage.date
