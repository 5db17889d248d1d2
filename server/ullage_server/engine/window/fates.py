"""What became of each piece of a history under a cut."""

from typing import NamedTuple

from ullage_protocol.seen import Fate, SeenPiece
from ullage_server.engine.compaction import ranks
from ullage_server.engine.compaction.plan import GONE, WHOLE, Plan
from ullage_server.engine.compaction.survey import Done, Piece, Survey
from ullage_server.engine.messages import hosts, marks
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.window.records import Cut
from ullage_server.engine.window.sending import Sender

_LABEL_CHARACTERS = 200
_SOURCES = {"words": "user", "reply": "model", "remark": "model"}


class Pieces(NamedTuple):
    instructions: list[SeenPiece]
    said: list[SeenPiece]
    results: list[SeenPiece]


def of_pieces(sender: Sender, cut: Cut | None, ratio: float) -> Pieces:
    survey = sender.attempt(sender.frame, len(sender.history.entries), []).survey()
    plan, rules = cut.plan if cut else Plan(0), sender.sizer.token_rules
    calls = {done.place: done for step in survey.steps for done in step.done}
    in_force, found = {*ranks.in_force(survey), *ranks.unknown_notes(survey)}, Pieces([], [], [])
    for piece in survey.pieces:
        if piece in in_force:
            listed = found.instructions
        elif piece.kind in ("words", "reply", "remark", "report", "summary"):
            listed = found.said
        elif piece.kind in ("result", "lookup", "output", "attachment"):
            listed = found.results
        else:
            continue  # the host's noise, or an instruction that has been replaced
        done, text = calls.get(piece.place) if piece.note is None else None, survey.text_of(piece)
        fate = _fate(survey, piece, plan)
        share = min(1, plan.keep_of(piece.place).characters / max(1, len(text))) if fate == "shortened" else 1
        listed.append(
            SeenPiece(
                index=piece.place[0],
                source=_SOURCES.get(piece.kind) or (done.call.name if done else "host"),
                label=_label(piece, text, done),
                tokens=round(rules.estimate(text) * ratio * share),
                fate=fate,
            )
        )
    return found


def _fate(survey: Survey, piece: Piece, plan: Plan) -> Fate:
    keep = plan.keep_of(piece.place)
    if keep == WHOLE or (piece.note is not None and keep != GONE and keep.notes >> piece.note & 1):
        return "whole"
    if piece.note is not None or (keep.characters <= 0 and not keep.media):
        return "removed"
    part = survey.part(piece.place)
    own = hosts.split_result(part.text)[0] if part.kind == "result" else part.text
    if keep.notes and part.kind == "text":
        own = "\n\n".join(each.text for each in survey.notes_in(piece.place) if each.kind == "words")
    return "whole" if keep.characters >= len(own) and keep.media >= len(part.media) else "shortened"


def _label(piece: Piece, text: str, done: Done | None) -> str:
    if done and piece.kind not in ("words", "report"):
        _, files, command = done.ended.activity
        text = command or ", ".join(files) or (", ".join(piece.names) if piece.kind == "rule" else done.call.text)
    elif piece.kind == "rule" and piece.names and piece.names[0] != text:
        text = ", ".join(piece.names)
    elif piece.kind == "words" and not done:
        text = " ".join(each.text for each in hosts.read(text) if each.kind == "words") or text
    words = " ".join(text.removeprefix(f"<{marks.NOTE}>")[: 5 * _LABEL_CHARACTERS].split())
    return words if len(words) <= _LABEL_CHARACTERS else words[: _LABEL_CHARACTERS - 1] + "…"


def added_to(sent: list[Entry]) -> list[str]:
    """The digest, and the summary if there is one."""
    texts = (part.text for entry in sent if entry.serial is None for part in entry.view.of_kind("text"))
    return [text for text in texts if f"<{marks.DIGEST}>" in text or text.startswith(marks.SUMMARY_OPENING)]
