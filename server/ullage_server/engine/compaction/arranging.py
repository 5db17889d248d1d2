"""Carries out a plan on a draft. The same plan on the same messages always gives the same request."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from ullage_protocol.base import JsonObject
from ullage_protocol.fitting import EditKind
from ullage_server.engine.compaction import digest, ranks
from ullage_server.engine.compaction.clipping import Clipper, outline
from ullage_server.engine.compaction.plan import BLANK, GONE, WHOLE, Keep, Place, Plan
from ullage_server.engine.compaction.survey import Done, Survey
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.messages import hosts, marks
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.view import Part

_LONG_ARGUMENT = 150  # characters
_ENDINGS = {"ok": "; the call succeeded", "failed": "; the call failed", "refused": "; the call was refused", "ran": ""}
_OWN_TEXT = re.compile(
    rf"\s*((?:{re.escape(marks.SUMMARY_OPENING)}.*?(?=\s*<{marks.DIGEST}>))|"
    rf"<{marks.DIGEST}>\n.*?</{marks.DIGEST}>|{re.escape(marks.GAP)})\s*",
    re.DOTALL,
)


def arrange(draft: Draft, survey: Survey, plan: Plan, summary: str | None = None) -> None:
    results = {done.place: done for step in survey.steps for done in step.done}
    place = _place_for_the_digest(survey, plan)
    prose: dict[DraftMessage, list[str]] = {}  # of the replies that have lost their calls
    for n, drafted in enumerate(survey.messages[: plan.end]):
        keeps, parts = plan.kept.get(n), drafted.entry.view.parts
        if keeps is None:
            draft.drop(drafted, "digest" if drafted.entry.view.text.startswith(f"<{marks.DIGEST}>") else "drop")
        elif keeps and drafted.entry.view.role == "assistant" and _is_only_prose(parts, keeps):
            prose[drafted] = [_prose(*each) for each in zip(parts, keeps, strict=True) if _says(*each)]
        elif keeps:
            _shorten(draft, survey, n, keeps, results)
    _strip_working(draft, [survey.messages[n] for n in plan.bare])
    has_gaps = plan.digest is not None and _mark_gaps(draft, survey, plan)
    if plan.digest is not None and (summary or len(plan.kept) < plan.end or prose or survey.of_kind("digest")):
        if summary:
            message = draft.format.user_message(marks.SUMMARY_OPENING + marks.defuse(summary))
            place = draft.insert(place, message, "summary")
        # With nothing to list, it only has to show that something is missing.
        if (text := _digest(draft, survey, plan)) != digest.EMPTY or not (has_gaps or summary):
            draft.insert(place, draft.format.user_message(marks.GAP if text == digest.EMPTY else text), "digest")
    _join_prose(draft, prose)


def _says(part: Part, keep: Keep) -> bool:
    return part.kind == "text" and keep != GONE and bool(part.text or part.media)


def _is_only_prose(parts: list[Part], keeps: list[Keep]) -> bool:
    """A `Keep` for each part of a reply with no others means that the rest of its step has gone."""
    return all(part.kind in ("text", "mark") or keep == GONE for part, keep in zip(parts, keeps, strict=True))


def _prose(part: Part, keep: Keep) -> str:
    text = part.text if keep == WHOLE else outline(part.text, keep.characters)
    return text or marks.cut("an image", None)


def _text(draft: Draft, survey: Survey, place: Place, keep: Keep, done: Done | None) -> str:
    """Of a part that is cut."""
    part, entry = survey.part(place), survey.entries[place[0]]
    if entry.view.role == "assistant":
        return _prose(part, keep)
    handle, notes = draft.handle(entry, part.call_id), list(enumerate(survey.notes_in(place)))
    kept_notes = [note.text for number, note in notes if keep.notes >> number & 1]
    body = hosts.split_result(part.text)[0] if part.kind == "result" else part.text
    if part.kind == "text" and kept_notes:
        body = "\n\n".join(note.text for _, note in notes if note.kind == "words")
    if part.kind == "result" and not keep.characters and not keep.media:
        cut = [marks.cut(f"this result{_ENDINGS[done.ended.outcome] if done else ''}", handle)]
    else:
        lost = len(part.media) - keep.media
        cut = [Clipper(body, handle).to(keep.characters) if keep.characters else ""]
        cut += [marks.cut(f"{lost} image(s) or document(s)", handle)] if lost else []
    return "\n\n".join(filter(None, ["\n".join(filter(None, cut)), *kept_notes]))


def _shorten(draft: Draft, survey: Survey, n: int, keeps: list[Keep], results: dict[Place, Done]) -> None:
    drafted, message_format = survey.messages[n], draft.format
    message, texts = drafted.entry.message, dict[int, str | None]()
    kind: EditKind = "drop"
    edited = [(index, survey.part((n, index)), keep) for index, keep in enumerate(keeps) if keep != WHOLE]
    for index, part, keep in edited:
        if keep == GONE:
            texts[index] = None
        elif part.kind == "call":
            arguments = _without_long_values(part.text if part.arguments is None else part.arguments)
            message, kind = message_format.with_arguments(message, index, arguments) or message, "clearArguments"
        elif part.kind == "text":
            texts[index], kind = _text(draft, survey, (n, index), keep, None), "clip"
        elif part.kind == "result":
            text = marks.CLEARED if keep == BLANK else _text(draft, survey, (n, index), keep, results.get((n, index)))
            message = message_format.with_result(message, index, text, keep.media) or message
            kind = "clip" if keep.characters > 0 else "clear"
    message = message_format.with_texts(message, texts) if texts else message
    if message is not drafted.entry.message:
        draft.replace(drafted, message, kind, call_id=edited[0][1].call_id if len(edited) == 1 else None)


def _without_long_values(arguments: Any) -> Any:
    """A placeholder would be copied into the next call, and from there into a file. A missing value is only refused."""
    if isinstance(arguments, str):
        return arguments.partition("\n")[0][:_LONG_ARGUMENT]
    return {key: value for key, value in arguments.items() if len(str(value)) <= _LONG_ARGUMENT}


def _strip_working(draft: Draft, reply: list[DraftMessage]) -> None:
    for drafted in reply:
        message = draft.format.without_working(drafted.entry.message)
        draft.drop(drafted, "clip") if message is None else draft.replace(drafted, message, "clip")


def _join_prose(draft: Draft, prose: dict[DraftMessage, list[str]]) -> None:
    """What the model said between removed calls goes into its next reply, so that it stays the model's."""
    waiting: list[DraftMessage] = []
    spoken = [drafted for drafted in draft.sent() if drafted.entry.view.role != "system"]
    was_next = dict(pairwise(draft.messages))
    for drafted, following in zip(spoken, [*spoken[1:], None], strict=False):
        view = drafted.entry.view
        is_before_a_reply = following is not None and following.entry.view.role == "assistant"
        is_plain = view.role == "assistant" and all(part.kind == "text" and not part.media for part in view.parts)
        if is_plain and is_before_a_reply and not drafted.is_pinned and was_next[drafted] is not following:
            prose.setdefault(drafted, [part.text for part in view.parts if part.text])
        if drafted in prose:
            waiting.append(drafted)
            if is_before_a_reply and following and not following.is_pinned:
                continue
        if not waiting:
            continue
        *earlier, last = waiting
        texts = list(_spaced([text for each in waiting for text in prose[each]], is_last=drafted is last))
        joined: JsonObject | None = None
        if drafted is not last and texts:
            joined = draft.format.with_earlier_prose(drafted.entry.message, texts)
        if joined:
            draft.replace(drafted, joined, "carry")
        elif texts:
            is_whole = not earlier and len(texts) == len(last.entry.view.parts)
            draft.replace(last, draft.format.prose_reply(texts, last.entry.message), "clip" if is_whole else "drop")
        for each in waiting if joined or not texts else earlier:
            draft.drop(each)
        waiting = []


def _spaced(texts: list[str], *, is_last: bool) -> Iterator[str]:
    """Providers put nothing between the blocks of a reply."""
    for left, text in zip(range(len(texts) - 1, -1, -1), texts, strict=True):
        yield text if text.endswith("\n") or (is_last and not left) else f"{text}\n\n"


def _is_users_own(survey: Survey, plan: Plan, n: int) -> bool:
    """Whether message `n` will be on the user's side, with no results."""
    view = survey.entries[n].view
    kept = [part for index, part in enumerate(view.parts) if plan.keep_of((n, index)) != GONE]
    is_answer = view.role == "tool" and not any(part.kind == "text" for part in kept)
    return view.sent and view.is_users_side and bool(kept) and not is_answer and all(p.kind != "result" for p in kept)


def _place_for_the_digest(survey: Survey, plan: Plan) -> DraftMessage | None:
    """Beside a message of the user's, near the last one that went, so that it breaks into no tool round."""
    gone = [step.messages[-1] for step in survey.steps if step.done and plan.keep_of(step.done[0].place) == GONE]
    last = max([*gone, *(n for n in range(plan.end) if n not in plan.kept)], default=0)
    in_steps = {n for step in survey.steps for n in step.messages}
    after = next((n for n in range(last + 1, len(survey.entries)) if n >= plan.end or n in plan.kept), None)
    while after is not None and after in in_steps and after < plan.end - 1 and _is_closing(survey, after):
        after = next((n for n in range(after + 1, len(survey.entries)) if n >= plan.end or n in plan.kept), None)
    if after is not None and after not in in_steps and _is_users_own(survey, plan, after):
        return survey.messages[after - 1]
    earlier = (n for n in range(last, -1, -1) if n in plan.kept and n not in in_steps)
    for n in earlier:
        if _is_users_own(survey, plan, n):
            return survey.messages[n]
    return survey.messages[last]


def _is_closing(survey: Survey, n: int) -> bool:
    view = survey.entries[n].view
    return view.role == "assistant" and all(part.kind in ("text", "thinking") for part in view.parts)


def _mark_gaps(draft: Draft, survey: Survey, plan: Plan) -> bool:
    """Before each turn that follows a missing one. Gives whether there was any."""
    old_marks = {piece.place[0] for piece in survey.of_kind("gap")}
    is_missing = has_gaps = False
    for turn in survey.turns:
        first = turn.words[0].place
        if plan.keep_of(first) == GONE:
            is_missing = True
            continue
        if (is_missing or any(turn.start <= n < min(first[0], plan.end) for n in old_marks)) and first[0]:
            own = next((n for n in range(turn.start, first[0] + 1) if _is_users_own(survey, plan, n)), None)
            if own:
                draft.insert(survey.messages[own - 1], draft.format.user_message(marks.GAP), "digest")
                has_gaps = True
        is_missing = False
    return has_gaps


def _digest(draft: Draft, survey: Survey, plan: Plan) -> str:
    record = digest.record_of(survey, plan.end, lambda step: plan.keep_of(step.done[0].place) == GONE)
    live = {name for piece in survey.of_kind("rule") if piece.place[0] < plan.end for name in piece.names}
    lost = (piece for piece in survey.pieces if piece.key in plan.lost and piece.kind in ("rule", "attachment"))
    names = map(ranks.name_of, lost)
    record.lost = list(dict.fromkeys([*(name for name in record.lost if name not in live), *names]))
    serials = [each.entry.original.serial for each in survey.messages[: plan.end]]
    if draft.offers_recall and any(serials):
        record.handles = f"m0-m{max(filter(None, serials))}"
    return digest.write(record, plan.digest or {})


def part_own_texts(draft: Draft) -> None:
    """A digest that was joined to a user's message becomes a message again, so that the next one can replace it."""
    for drafted in draft.live():
        view = drafted.entry.view
        is_mixed = view.role == "user" and (marks.GAP in view.text or f"<{marks.DIGEST}>\n" in view.text)
        if not is_mixed or drafted.is_pinned:
            continue
        texts: dict[int, str | None] = {}
        own: list[tuple[bool, str]] = []  # each with whether it came before the user's words
        for index, part in enumerate(view.parts):
            pieces = _OWN_TEXT.split(part.text) if part.kind == "text" else [part.text]
            for n, piece in enumerate(pieces[1::2]):
                earlier = [*pieces[: 2 * n + 1 : 2], *(texts.get(i, "words") for i in range(index))]
                own.append((not any(earlier), piece))
                texts[index] = "\n\n".join(filter(None, pieces[::2])) or None
        if not own:
            continue
        position = draft.messages.index(drafted)
        for is_before, run in groupby(own, lambda each: each[0]):
            place = (draft.messages[position - 1] if position else None) if is_before else drafted
            for _, text in run:
                place = draft.insert(place, draft.format.user_message(text), "digest")
        if len(texts) == len(view.parts) and not any(texts.values()):
            draft.drop(drafted, "digest")
        else:
            draft.replace(drafted, draft.format.with_texts(drafted.entry.message, texts), "digest")
