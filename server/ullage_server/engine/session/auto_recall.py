"""Recall that needs no tool: what was said and removed comes back when the user's new message is about it."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, groupby, takewhile
from typing import NamedTuple

from ullage_server.engine.compaction.digest import quoted
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.hosts import ASKS
from ullage_server.engine.session.passages import Clue, Passage, Passages, texts_said_in

_OPENING = (
    "ullage found these in the removed part of this conversation, since they may bear on the user's message. "
    "They are not new requests, and later messages may have changed them."
)
_SHARE, _MOST_TOKENS, _FRAMING = 1 / 8, 2000, 60
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？\n])")
# How people refer to an earlier part of a conversation. In any other language, a message needs a closer match.
_REFERS_BACK = re.compile(
    r"\b(?:remind me|you (?:remember|recall)|did (?:i|we|you)|again\?|earlier|last time|"
    r"(?:what|who|where|when|which|why|how)(?: \w+){0,2} (?:was|were|did)\b|"
    r"(?:i|we|you) (?:said|told|mentioned|gave|suggested|recommended|agreed|discussed|talked)|"
    r"erinner|noch ?mal|damals|hieß|hattest|(?:gesagt|erzählt|empfohlen|geraten)\b|w\w+ (?:war|wurde|hatte)|"
    r"recu[eé]rda|dij(?:e|iste)\b|mencion|cuál era|rappel|souvien|ai dit|as dit|quel(?:le)? était|lembr|ricord|"
    r"напомни|помнишь|говорил)|之前|以前|上次|当时|当初|那[次回天]|来着|记得|说过|提过|提醒我|"
    r"前に|さっき|っけ|覚えて|아까|전에|기억",
    re.IGNORECASE,
)
# Said to an agent with tools, this asks for a lookup.
_HAS_FORGOTTEN = re.compile(r"(?:n't|not) (?:remember|recall)|forgot", re.IGNORECASE)
_IS_PERSONAL = re.compile(
    r"\b(?:i|me|my|our|ich|mir|mein\w*|unser\w*|mis?|mon|ma|mes|meu|minha|mi[oa]|мо[йяию])\b|我|私", re.I
)


class _Gate(NamedTuple):
    """What one passage must have of a message's words, each weighted by how rare it is."""

    share: float
    weight: float


_IF_IT_REFERS_BACK, _IF_IT_ASKS_OF_ITS_OWN = _Gate(0.12, 0.45), _Gate(0.25, 0.9)
_IF_IT_ASKS, _OTHERWISE = _Gate(0.55, 0.6), _Gate(0.55, 1.5)
_WEIGHT_BESIDE_TOOLS = 2.5  # an agent with tools has the same routine talk again and again
_SURE = 0.5  # below this share, a message that does not refer back gets only half the room
_AT_HAND = 4  # passages. Their words are the subject at hand, and say nothing about an older one
_FROM_A_NEIGHBOUR, _OF_THE_USERS, _OF_THE_BEST = 0.5, 1.3, 0.15  # of a passage's score
_MOST_MATCHES, _WITH_NEIGHBOURS = 24, 3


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

    matches, is_sure = _matches(passages, query, is_shown, _least_weight(query, sent))
    chosen, room = set[int](), (room if is_sure else room / 2) - _FRAMING
    # A reply needs the message that it answers, and the answer is often in the turn after the one that names it.
    best = matches[:_WITH_NEIGHBOURS]
    asked = [next((each for each in range(n, -1, -1) if passages.all[each].speaker == "User"), n) for n in best]
    around = [each for n in best for each in (n + 1, n - 1) if 0 <= each < len(passages.all)]
    for number in dict.fromkeys([*chain.from_iterable(zip(best, asked, strict=True)), *around, *matches]):
        tokens = tokens_of(passages.all[number].text) + (4 if chosen & {number - 1, number + 1} else 14)
        if tokens <= room and not is_shown(number):
            chosen.add(number)
            room -= tokens
    return sorted(chosen)


def _least_weight(query: str, sent: Sequence[Entry]) -> float:
    """For a message that does not refer back. A mere answer to an agent with tools needs no recall."""
    if not any(entry.view.of_kind("call") for entry in sent):
        return 0
    reply = next((entry.view.text for entry in reversed(sent) if entry.view.role == "assistant"), "")
    return math.inf if ASKS.search(reply[-300:]) and not ASKS.search(query) else _WEIGHT_BESIDE_TOOLS


def _matches(
    passages: Passages, query: str, is_shown: Callable[[int], bool], least_weight: float
) -> tuple[list[int], bool]:
    """The best first, and whether they are surely wanted. There are none unless one that was removed matches well."""
    query = query if len(query) < 2000 else f"{query[:1000]}\n{query[-1000:]}"
    sentences = [each for each in _SENTENCE_END.split(query) if each.strip()]
    # People who tell a story refer back too, but they do not ask.
    asking = [each for each in sentences if len(sentences) <= 2 or ASKS.search(each)]
    back = [each for each in asking if _REFERS_BACK.search(each) or (not least_weight and _HAS_FORGOTTEN.search(each))]
    asks = len(sentences) == 1 or ASKS.search(query)
    gate = _OTHERWISE if not asks else _IF_IT_ASKS_OF_ITS_OWN if _IS_PERSONAL.search(query) else _IF_IT_ASKS
    tries = [(query, _IF_IT_REFERS_BACK if back else gate._replace(weight=max(gate.weight, least_weight)))]
    # In a long message, the one sentence that refers back would be drowned.
    tries += [(each, _IF_IT_ASKS_OF_ITS_OWN) for each in back[-1:] if 2 * len(each) < len(query)]
    for text, least in tries:
        clues, at_hand = passages.clues(text), range(len(passages.all) - _AT_HAND, len(passages.all))
        ranked = [each for each in _ranked(clues, passages, text)[: 2 * _MOST_MATCHES] if not is_shown(each[0])]
        older = [clue for clue in clues if clue.scores.keys().isdisjoint(at_hand)]
        weights = (sum(c.weight for c in older if c.scores.keys() & {n - 1, n, n + 1}) for n, _ in ranked[:5])
        weight, whole = max(weights, default=0), sum(clue.weight for clue in clues)
        if weight >= max(least.share * whole, least.weight):
            best = [number for number, score in ranked[:_MOST_MATCHES] if score >= _OF_THE_BEST * ranked[0][1]]
            return best, bool(back) or weight >= _SURE * whole
    return [], False


def _ranked(clues: list[Clue], passages: Passages, query: str) -> list[tuple[int, float]]:
    total: Counter[int] = Counter()
    for clue in clues:  # a subject is often named in one turn, and spoken of in the next
        near = {n + step: _FROM_A_NEIGHBOUR * score for n, score in sorted(clue.scores.items()) for step in (-1, 1)}
        total.update(near | clue.scores)
    scores = {
        n: score * (_OF_THE_USERS if passages.all[n].speaker == "User" else 1)
        for n, score in total.items()
        if 0 <= n < len(passages.all) and passages.all[n].text != query  # that would tell the model nothing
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
