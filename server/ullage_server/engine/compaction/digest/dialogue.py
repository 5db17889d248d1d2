"""The dialogue: each of the user's messages with the reply that it answers, in order, older ones shorter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ullage_server.engine.compaction.clipping import without_decoration
from ullage_server.engine.compaction.digest.gist import STATES_A_RULE, shortened, size
from ullage_server.engine.compaction.digest.model import Memory, Said

_MOST_KEPT, _MOST_OLD_RULES = 400, 60
_LONGEST, _LONGEST_OLD, _RECENT = 24_000, 1500, 40
# In bytes, which follow tokens more closely than characters do. Less than this tells the model nothing.
_LEAST_OF_A_USERS, _LEAST_OF_A_REPLY, _NEEDS_ITS_QUESTION = 420, 120, 30
_LABEL_BYTES = 10
_USERS_SHARE = 0.75


def add_to_dialogue(memory: Memory, said: Said) -> None:
    dialogue = memory.dialogue
    said.text = shortened(without_decoration(said.text), _LONGEST, said.speaker)
    if said.speaker in ("user", "answer"):
        dialogue += [Said(last.at, "reply", shortened(last.text, _LONGEST, "reply")) for last in memory.remarks[-1:]]
        memory.remarks = memory.remarks[:-1] if said.speaker == "answer" else []
        if memory.task is None and said.speaker == "user" and not dialogue:
            memory.task = said
            return
    elif said.speaker == "summary":  # it covers the one before
        dialogue[:] = [each for each in dialogue if each.speaker != "summary"]
    dialogue.append(said)
    for old in dialogue[-_RECENT - 2 : -_RECENT]:
        old.text = old.text if old.speaker == "summary" else shortened(old.text, _LONGEST_OLD, old.speaker)
    if len(dialogue) > _MOST_KEPT + _MOST_OLD_RULES:
        old_rules = list(filter(_states_a_rule, dialogue[:-_MOST_KEPT]))
        half = _MOST_OLD_RULES // 4
        dialogue[:-_MOST_KEPT] = old_rules if len(old_rules) <= 2 * half else [*old_rules[:half], *old_rules[-half:]]


def _states_a_rule(said: Said) -> bool:
    return said.speaker in ("user", "answer") and _has_a_rule(said.text)


@lru_cache(maxsize=512)
def _has_a_rule(text: str) -> bool:
    return bool(STATES_A_RULE.search(text[:_LONGEST_OLD]))


def within(dialogue: Sequence[Said], room: float) -> list[Said]:
    """As much as `room` bytes hold. The newest get room first, and each one's share falls with its age."""
    least = {
        n: min(size(said.text), _least_of(said), max(_NEEDS_ITS_QUESTION, int(room / 4)))
        for n, said in enumerate(dialogue)
    }
    users = [n for n in reversed(least) if dialogue[n].speaker != "reply"]
    # The user's words are cheap and cannot be found again, so they come before the replies. Rules outlast the rest.
    rules = [n for n in users[4:] if dialogue[n].speaker == "summary" or _states_a_rule(dialogue[n])]
    chosen: set[int] = set()
    left = room

    def take(indexes: Sequence[int], most: float) -> None:
        nonlocal left
        for n in (each for each in indexes if each not in chosen):
            has_reply = n > 0 and dialogue[n - 1].speaker == "reply" and n - 1 not in chosen
            pair = [n - 1, n] if has_reply and least[n] < _NEEDS_ITS_QUESTION else [n]
            cost = sum(least[each] + _LABEL_BYTES for each in pair)
            if cost > min(left, most):
                return
            chosen.update(pair)
            left, most = left - cost, most - cost

    replies = [n for n in reversed(least) if dialogue[n].speaker == "reply"]
    take(users[:4], 0.5 * room)
    take([*rules[-1:], *rules], 0.15 * room)
    take(users, _USERS_SHARE * room - (room - left))
    take([n for n in replies if n + 1 in chosen or n + 1 == len(dialogue)], 0.6 * left)
    order = sorted(chosen, reverse=True)
    weights = {n: _weight(dialogue[n], age) for age, n in enumerate(order)}
    longer = [(more, weights[n]) for n in order if (more := size(dialogue[n].text) - least[n])]
    low, high = 0.0, 4.0 * _LONGEST * (len(order) + 2)
    for _ in range(18):
        level = (low + high) / 2
        extra = sum(min(more, level * weight) for more, weight in longer)
        low, high = (level, high) if extra <= left else (low, level)
    return [
        replace(dialogue[n], text=shortened(dialogue[n].text, least[n] + low * weights[n], dialogue[n].speaker))
        for n in reversed(order)
    ]


def _least_of(said: Said) -> int:
    return _LEAST_OF_A_REPLY if said.speaker == "reply" else _LEAST_OF_A_USERS


def _weight(said: Said, age: int) -> float:
    if said.speaker == "summary":  # it stands for everything before it
        return 0.15
    # What a user writes beyond a few lines is mostly a paste.
    return (1 if said.speaker == "reply" else 0.3) / (age + 3)
