"""The paths and identifiers of a conversation, ranked by how likely its next steps are to need them."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.view import Part

_RUN = re.compile(r"[\w~.@/\\:-]{4,200}", re.ASCII)
_WORD = re.compile(r"[A-Za-z_]\w{3,60}", re.ASCII)
_COMPOUND = re.compile(r"[a-z][A-Z]|[A-Z]{2}[a-z]{2}|[^_]_|[A-Za-z]\d")
_PATH = re.compile(r"[A-Za-z].*[/\\]|[/\\].*[A-Za-z]|\w\.(?:[a-z]{1,4}|json[cl]|swift|scala|proto|ipynb)$")
_FILE_ENDING = re.compile(
    r"\.(?:[cm]?[jt]sx?|py|rs|go|rb|java|kt|[ch](?:pp)?|cs|sh|md|txt|json|ya?ml|toml|html|css|sql|csv|xml|lock|log)$"
)
_NOISE = re.compile(r"^[\w+/-]{44,}$|^toolu_|^call_")
_MAX_CHARACTERS = 60_000  # of one part; a longer one is read at both ends

# What the model or the user wrote says more about what comes next than what a tool printed.
_WEIGHTS = {"call": 3.0, "text": 2.0, "thinking": 1.5, "result": 1.0}
_AGE_OFFSET, _AGE_POWER = 6, 1.0


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def readable(part: Part) -> str:
    """A call's values without their JSON escapes."""
    return part.text if part.arguments is None else "\n".join(_texts(part.arguments))


def _count(text: str) -> dict[str, int]:
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]}\n{text[-_MAX_CHARACTERS // 2 :]}"
    runs: dict[str, int] = {}
    for run in _RUN.findall(text):
        if not run.isalpha() or not (run.islower() or run.istitle()):
            runs[run] = runs.get(run, 0) + 1
    found: dict[str, int] = {}
    for run, times in runs.items():
        for term in _terms_in(run):
            found[term] = found.get(term, 0) + times
    return found


def _terms_in(run: str) -> list[str]:
    path = run.rstrip(".:-\\")
    if "://" not in path:
        path = path[:3] + path[3:].partition(":")[0]  # without a line number
    if _NOISE.search(path) and not path.startswith("/") and path.count("/") < 3:
        return []
    if ("/" in path or "\\" in path or _FILE_ENDING.search(path)) and _PATH.search(path):
        return [path]
    return [word for word in _WORD.findall(run) if _COMPOUND.search(word)]


def _terms_of(entry: Entry) -> tuple[tuple[str, float], ...]:
    if entry.terms is None:
        found: dict[str, float] = {}
        for part in entry.view.parts:
            for term, times in _count(readable(part)).items():
                found[term] = found.get(term, 0) + _WEIGHTS.get(part.kind, 1.0) * (1 + math.log(times) / 2)
        entry.terms = tuple(found.items())
    return entry.terms


def recency(age: int) -> float:
    """Falls slowly: a name that was used often stays in play long after its last use."""
    return float((age + _AGE_OFFSET) ** -_AGE_POWER)


def rank(history: Sequence[Entry], carried: Sequence[str]) -> dict[str, float]:
    """`carried` is an earlier digest's terms, best first. They count as older than all of `history`."""
    scores = {term: 2 * recency(len(history)) / (1 + place / 100) for place, term in reversed(list(enumerate(carried)))}
    for age, entry in enumerate(reversed(history)):
        if entry.view.role != "system" and not entry.view.text.startswith(f"<{marks.DIGEST}>"):
            weight = recency(age)
            for term, use in _terms_of(entry):
                scores[term] = scores.get(term, 0) + use * weight
    return scores
