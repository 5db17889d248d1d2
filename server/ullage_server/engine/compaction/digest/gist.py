"""Shortens prose to its most telling sentences. It needs no model, and knows no language's grammar."""

import re
from collections import Counter
from functools import lru_cache

_SENTENCE = re.compile(r"\S(?:[^\n.!?。！？]|[.!?](?=\S)){0,300}[.!?。！？]*\s*")
_WORD = re.compile(r"\w{4,}")
_FIGURE = re.compile(r"[$€£¥₽]\s?\d|\d\s?[%$€£¥₽]|\b[A-Z]{3} \d|\d[,.]\d{3}")
# Words that mark a rule which may hold for the rest of the conversation.
STATES_A_RULE = re.compile(
    r"\b(?:never|always|must|do not|don't|dont|make sure|remember|from now on|"
    r"nie|niemals|immer|jamais|toujours|nunca|siempre|sempre|никогда|всегда|нельзя)\b|"
    r"不要|必须|禁止|永远|始终|总是|记住|必ず|絶対|ないで|常に|항상|절대|반드시",
    re.IGNORECASE,
)
GAP = "[…] "


def size(text: str) -> int:
    """In bytes, which follow tokens more closely than characters do."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def shortened(text: str, most: float, speaker: str) -> str:
    """To about `most` bytes, with the sentences in their order."""
    if size(text) <= most + 20:
        return text
    sentences, order = _ranked(text, speaker)
    kept: dict[int, str] = {}
    for index in order:
        cost = size(sentences[index]) + (0 if index - 1 in kept else len(GAP))
        if cost <= most:
            kept[index], most = sentences[index], most - cost
        elif not kept:
            kept[index], most = sentences[index][: int(len(sentences[index]) * most / cost)] + " ", 0
        if most < 15:
            break
    pieces = [(GAP if index and index - 1 not in kept else "") + kept[index] for index in sorted(kept)]
    return ("".join(pieces) + ("" if len(sentences) - 1 in kept else GAP)).rstrip()


@lru_cache(maxsize=256)
def _ranked(text: str, speaker: str) -> tuple[list[str], list[int]]:
    """Its sentences, and their indexes with the most telling first."""
    sentences = _SENTENCE.findall(text)
    words = [set(_WORD.findall(sentence.lower())) for sentence in sentences]
    counts = Counter(word for own in words for word in own)
    is_users, last, offset, scores = speaker in ("user", "answer"), len(sentences) - 1, 0, []
    for index, (sentence, own) in enumerate(zip(sentences, words, strict=True)):
        # Boilerplate repeats its words, and a fact is said once.
        score = len([word for word in own if counts[word] == 1]) / (len(own) + 2)
        score += 0.5 * bool(_FIGURE.search(sentence)) + (0.3 if "**" in sentence else 0)
        if is_users:  # they open with what they want, and a paste comes after
            score += (3 if index == 0 else 1 if offset < 400 else 0) + (1.5 if STATES_A_RULE.search(sentence) else 0)
            score += (0.4 if index == last else 0) + (0.8 if _FIGURE.search(sentence) else 0)
        elif speaker != "result":  # a reply ends with what it asks or proposes
            score += 0.6 if index == last else 0.3 if index == 0 else 0
        scores.append(score)
        offset += len(sentence)
    return sentences, sorted(range(len(sentences)), key=lambda index: -scores[index])
