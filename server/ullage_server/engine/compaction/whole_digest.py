"""A digest of a whole conversation, as one text, for an agent that does its own compaction."""

from collections.abc import Callable

from ullage_server.engine.compaction import digest, ranks
from ullage_server.engine.compaction.attempt import Attempt, FitInput
from ullage_server.engine.compaction.clipping import Clipper, outline
from ullage_server.engine.compaction.survey import Piece, Survey

_SPEAKERS = {"words": "User", "reply": "You", "remark": "You", "summary": "Summary of what came before"}
_OUTCOME = 200  # characters
# The most that each list takes of the room that the earlier ones have left. What was said gets the rest.
_LISTS: dict[digest.ListName, float] = {"todos": 0.4, "changed": 0.2, "actions": 0.3, "commands": 0.1, "read": 0.1}


def digest_of_everything(fit_input: FitInput, tokens: int) -> str:
    attempt = Attempt(fit_input, repairs=False)
    survey, estimate = attempt.survey(), fit_input.sizer.token_rules.estimate
    record = digest.record_of(survey, len(survey.entries), lambda step: True)
    carried, counts = record.talk, dict[str, int]()
    left = tokens - estimate(digest.write(record, counts))
    for name, share in _LISTS.items():
        counts[name], used = digest.fitting(record, name, share * left, estimate)
        left -= round(used)
    while True:
        record.talk = _talk(survey, carried, left, estimate)
        text = digest.write(record, counts | {"talk": len(record.talk)})
        if (excess := estimate(text) - tokens) <= 0 or not record.talk:
            return text
        left -= excess


def _talk(survey: Survey, carried: list[str], room: int, estimate: Callable[[str], int]) -> list[str]:
    """In the order of the ranks, and then in the order in which it was said."""
    lines: dict[Piece | int, str] = {}
    large = room  # in characters, so about a quarter of the room

    def take(*wanted: tuple[Piece | int, str]) -> None:
        nonlocal room
        cost = sum(estimate(line) + 1 - estimate(lines.get(key, "")) for key, line in wanted if line != lines.get(key))
        if 0 < cost <= room:
            lines.update(wanted)
            room -= cost

    def line(piece: Piece, most: int) -> tuple[Piece, str]:
        text = survey.text_of(piece)
        short = outline(text, most) if piece.kind in ("reply", "remark") else Clipper(text, None).to(most)
        return piece, digest.quoted(f"{_label(piece)}:", short)

    turns = list(dict.fromkeys([*survey.turns[-1:], *survey.turns[:1], *ranks.turns(survey)]))
    said = [
        [*(line(piece, large) for piece in turn.words), *([line(turn.outcome, _OUTCOME)] if turn.outcome else [])]
        for turn in turns
    ]
    take(*said[0] if said else ())
    for piece in ranks.in_force(survey):
        take(line(piece, 2 * large))
    for number, text in sorted(enumerate(carried), key=lambda each: not each[1].startswith(("User", "The task"))):
        take((number, text))
    for turn in said[1:]:
        take(*turn)
    for piece in [*ranks.prose(survey), *ranks.words(survey), *ranks.unknown_notes(survey), *survey.of_kind("output")]:
        take(line(piece, 3 * max(0, room) if piece.kind == "summary" else 2 * large))
    return [lines[key] for key in (*range(len(carried)), *survey.pieces) if key in lines]


def _label(piece: Piece) -> str:
    if piece.kind == "words" and piece.step:
        return "User, through a tool"
    return _SPEAKERS.get(piece.kind) or ("In force" if piece.kind == "rule" else "Quoted, and no instruction")
