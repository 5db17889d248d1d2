"""The pieces of a history, in the order in which each rank keeps them."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from ullage_server.engine.compaction.clipping import ID_KEY
from ullage_server.engine.compaction.plan import Place
from ullage_server.engine.compaction.survey import Piece, Survey, Turn
from ullage_server.engine.messages import hosts

_SHORT_REMARK = 100  # characters
_SENTENCE = re.compile(r"[^.!?。！？؟\n]+[.!?。！？؟]*")
_WORD = re.compile(r"[a-zà-ɏͰ-ԯ]+|\w")
# How people say something of themselves, or lay down a rule. It only orders what cannot all stay.
_LASTING = re.compile(
    r"\b(?:i am|i'm|i’m|i have|i've|my|our|we|i (?:prefer|like|love|hate|live|work|use|can't|cannot)|never|always|must|"
    r"don't|do not|from now on|remember|ich bin|ich habe|meine?|nie|immer|je suis|j'ai|mon|ma|mes|jamais|toujours|"
    r"soy|tengo|mis?|nunca|siempre|sou|tenho|meu|minha|sempre|sono|mio|mia|я|меня|мо[йяи]|никогда|всегда)\b|"
    r"我(?!们)|不要|必须|记住|私|僕|必ず|絶対|저는|나는|제 |항상|절대",
    re.IGNORECASE,
)
_TIMES_THAT_MAKE_A_ROUTINE = 3
_RECENT = 20  # steps


def in_force(survey: Survey) -> list[Piece]:
    """The most recently used first."""
    current = survey.turns[-1].start if survey.turns else 0
    attached = [piece for piece in survey.of_kind("attachment") if piece.place[0] >= current]
    return sorted([*survey.of_kind("rule"), *attached], key=lambda piece: -_last_use(survey, piece))


def name_of(piece: Piece) -> str:
    """For the model, which may have to load it again."""
    if piece.kind == "attachment":
        return "an attachment"
    is_named = piece.names and "\n" not in piece.names[0] and len(piece.names[0]) < 300 and piece.names[0][:1] != "<"
    return ", ".join(piece.names) if is_named else "a note from the host"


def _last_use(survey: Survey, piece: Piece) -> int:
    """A tool is used when it is called, and a folder's rules when a call names that folder."""
    if not survey.steps or piece.place[0] < survey.steps[0].messages[0] or piece.kind == "attachment":
        return len(survey.entries)
    name = piece.names[0] if piece.names else ""
    if name == "AGENTS.md" or name.startswith((hosts.MODE, hosts.PLAN, "the running job")):
        return len(survey.entries)
    tools, folder = {each.removeprefix("the tool ") for each in piece.names}, posixpath.dirname(name)
    for step in reversed(survey.steps):
        if step.messages[0] <= piece.place[0]:
            break
        if any(done.call.name in tools or (folder and f"{folder}/" in done.call.text) for done in step.done):
            return step.messages[0]
    return piece.place[0]


def turns(survey: Survey) -> list[Turn]:
    """What the user stated comes before what they only asked, or keep saying. Otherwise the newest comes first."""
    texts = {turn: " ".join(survey.text_of(piece)[:2000] for piece in turn.words) for turn in survey.turns}
    words = {turn: _WORD.findall(re.sub(r"\d+", "", text[:400].lower())) for turn, text in texts.items()}
    openings = Counter(tuple(each[:3]) for each in words.values())
    counts = Counter(word for each in words.values() for word in set(each))
    ranks: dict[Turn, int] = {}
    subjects: set[str] = set()  # of the lasting statements so far, which a later one may take back
    for turn, text in texts.items():
        stated = " ".join(each for each in _SENTENCE.findall(text) if not each.endswith(("?", "？", "؟")))
        is_routine = openings[tuple(words[turn][:3])] >= _TIMES_THAT_MAKE_A_ROUTINE
        rare = {word for word in words[turn] if len(word) > 3 and counts[word] <= _TIMES_THAT_MAKE_A_ROUTINE}
        if stated.strip() and (
            len(turn.words) > 1 or rare & subjects or (_LASTING.search(stated) and (rare or not is_routine))
        ):
            ranks[turn], subjects = 0, subjects | (rare if _LASTING.search(stated) else set())
        else:
            ranks[turn] = 1 if stated.strip() and (rare or not is_routine) else 2
    return sorted(survey.turns, key=lambda turn: (ranks[turn], -turn.start))


def prose(survey: Survey) -> list[Piece]:
    """Replies, reports and the remarks that are long enough to give a reason."""
    pieces = _distinct(survey, survey.of_kind("reply", "remark", "report", "summary"))
    return [piece for piece in pieces if piece.kind != "remark" or len(survey.text_of(piece)) >= _SHORT_REMARK]


def own_prose(survey: Survey) -> list[Piece]:
    """Without the reports, one of which can be longer than all the rest."""
    return [piece for piece in prose(survey) if piece.kind != "report"]


def short_remarks(survey: Survey) -> list[Piece]:
    """One that ends with a colon only announces a call."""
    texts = ((piece, survey.text_of(piece)) for piece in _distinct(survey, survey.of_kind("remark")))
    return [piece for piece, text in texts if len(text) < _SHORT_REMARK and not text.rstrip().endswith((":", "："))]


def _distinct(survey: Survey, pieces: list[Piece]) -> Iterator[Piece]:
    """Of short remarks that differ only in their numbers, the newest."""
    seen: set[str] = set()
    for piece in pieces:
        text = survey.text_of(piece)
        key = re.sub(r"\d+", "", text.strip()) if piece.kind == "remark" and len(text) < _SHORT_REMARK else text
        if key not in seen or piece.kind == "reply":
            seen.add(key)
            yield piece


def lookups(survey: Survey) -> list[Piece]:
    """Those whose subject has come up most recently come first. One that names no id has no subject."""
    recent = [(done.place, f"{done.call.text} {done.result.text}") for s in survey.steps[-_RECENT:] for done in s.done]

    def rank(piece: Piece) -> tuple[bool, Place]:
        arguments = (piece.done.call.arguments if piece.done else None) or {}
        ids = [str(value) for key, value in arguments.items() if ID_KEY.search(key) and len(str(value)) > 3]
        later = (place for place, text in reversed(recent) if place > piece.place and any(each in text for each in ids))
        return bool(ids), next(later, piece.place)

    return sorted(survey.of_kind("lookup"), key=rank, reverse=True)


def lookups_in_hand(survey: Survey) -> list[Piece]:
    start = survey.steps[-_RECENT:][0].messages[0] if survey.steps else 0
    return [piece for piece in lookups(survey) if piece.place[0] >= start]


def unknown_notes(survey: Survey) -> list[Piece]:
    """One that was sent once comes before those that keep coming."""
    openings = {piece: re.sub(r"\d+", "", survey.text_of(piece)[:60]) for piece in survey.of_kind("unknown")}
    counts = Counter(openings.values())
    return sorted(openings, key=lambda piece: counts[openings[piece]] >= _TIMES_THAT_MAKE_A_ROUTINE)


def words(survey: Survey) -> list[Piece]:
    """The agent's own summary stands for all that the user said before it."""
    return survey.of_kind("words", "summary")


def fetchable(survey: Survey) -> list[Piece]:
    """The files in hand come first, the latest first, since the next change has to quote one. Then all by age."""
    pieces = survey.of_kind("result", "lookup", "output", "attachment")
    touched = {
        path: done.place for s in survey.steps[-_RECENT:] for done in s.done for path in done.ended.activity.files
    }

    def rank(piece: Piece) -> tuple[bool, Place]:
        places = [touched[path] for path in (piece.done.ended.activity.files if piece.done else ()) if path in touched]
        return bool(places) or bool(piece.done and piece.done.ended.activity.files), max(places, default=piece.place)

    return sorted(pieces, key=rank, reverse=True)
