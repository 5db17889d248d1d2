"""Edits that keep a message but make it smaller. None of them ever makes one larger."""

from collections.abc import Mapping, Sequence
from typing import Any

from ullage_protocol.base import JsonObject
from ullage_protocol.fitting import EditKind
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.formats.content import join_parts
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.view import Part

_BULKY_CHARACTERS = 300
_KEPT_OF_AN_ARGUMENT = 80
_KEPT_OF_A_LIST = 20
_LEAST_TOKENS = 20
_LEAST_CLIP = 120  # characters, half from each end


def part_tokens(draft: Draft, part: Part) -> int:
    cost = draft.sizer.token_rules.part(part)
    return round(cost.text * draft.sizer.token_rules.ratio) + cost.fixed


def _apply(
    draft: Draft, drafted: DraftMessage, message: JsonObject, kind: EditKind, parts: Sequence[Part] = ()
) -> None:
    """Once for all of a message's parts, because the copy is counted whole."""
    if message is not drafted.entry.message:
        entry = draft.copy_of(drafted, message)
        if draft.sizer.entry(entry, is_past_turn=drafted.is_past_turn).padded_tokens < drafted.padded_tokens:
            draft.replace(drafted, entry, kind, call_id=parts[0].call_id if len(parts) == 1 else None)


def head_and_tail(text: str, characters: int, handle: str | None) -> str:
    if len(text) <= characters:
        return text
    head, tail = text[: characters - characters // 2], text[len(text) - characters // 2 :]
    # At a line end if one is near, so that no half line misleads.
    if (end := head.rfind("\n")) > 0.8 * len(head):
        head = head[:end]
    if 0 <= (start := tail.find("\n")) < 0.2 * len(tail):
        tail = tail[start + 1 :]
    return f"{head}\n{marks.cut(f'{len(text) - len(head) - len(tail):,} characters', handle)}\n{tail}"


def _clipped(draft: Draft, part: Part, tokens: float, handle: str | None) -> tuple[str, int]:
    """The text for about `tokens`, and how many of its images and documents stay."""
    kept = 0
    while (
        kept < len(part.media) and (cost := draft.sizer.token_rules.media(part.media[kept])) + _LEAST_TOKENS <= tokens
    ):
        kept, tokens = kept + 1, tokens - cost
    lost = len(part.media) - kept
    notice = f"\n{marks.cut(f'{lost} image(s) or document(s)', handle)}" if lost else ""
    characters, text = len(part.text), part.text
    while (size := part_tokens(draft, Part("text", text + notice))) > tokens and characters > _LEAST_CLIP:
        characters = max(_LEAST_CLIP, int(min(characters, len(text)) * max(0, tokens) / size * 0.97))
        text = head_and_tail(part.text, characters, handle)
    return text + notice if text else notice.lstrip(), kept


def clip_results(draft: Draft, drafted: DraftMessage, caps: Mapping[int, float]) -> None:
    """Cuts the middle out of each result that `caps` names, to leave about that many tokens."""
    message, parts = drafted.entry.message, drafted.entry.view.parts
    for index, tokens in caps.items():
        part = parts[index]
        text, media = _clipped(draft, part, tokens, draft.handle(drafted.entry, part.call_id))
        if len(text) < len(part.text) or media < len(part.media):
            message = draft.format.with_result(message, index, text, media) or message
    _apply(draft, drafted, message, "clip", [parts[index] for index in caps])


def clip_message(draft: Draft, drafted: DraftMessage, tokens: float) -> None:
    """For a message without calls or results."""
    if any(part.is_unclear for part in drafted.entry.view.parts):
        return
    whole = join_parts(drafted.entry.view.parts)
    text, _ = _clipped(
        draft, Part("text", whole.text), tokens, marks.handles_of_a_step(whole.text) or draft.handle(drafted.entry)
    )
    if whole.media:
        text = (
            f"{marks.cut(f'{len(whole.media)} image(s) or document(s)', draft.handle(drafted.entry))}\n{text}".rstrip()
        )
    _apply(draft, drafted, draft.format.with_text(drafted.entry.message, text) or drafted.entry.message, "clip")


def clip_reply_text(draft: Draft, drafted: DraftMessage, tokens: float) -> None:
    message = drafted.entry.message
    for index, part in enumerate(drafted.entry.view.parts):
        if part.kind == "text":
            text, _ = _clipped(draft, part, tokens, draft.handle(drafted.entry))
            if len(text) < len(part.text):
                message = draft.format.with_text_part(message, index, text) or message
    _apply(draft, drafted, message, "clip")


def clear_results(draft: Draft, drafted: DraftMessage, most: int | None = None, placeholder: str | None = None) -> None:
    """The first `most` results of the message, or all."""
    message, cleared = drafted.entry.message, []
    results = [(index, part) for index, part in enumerate(drafted.entry.view.parts) if part.kind == "result"]
    for index, part in results[:most]:
        text = placeholder or marks.cut("this result", draft.handle(drafted.entry, part.call_id))
        if not part.loaded_tools and (part.media or len(part.text) > len(text)):
            message = draft.format.with_result(message, index, text) or message
            cleared.append(part)
    _apply(draft, drafted, message, "clear", cleared)


def clear_arguments(draft: Draft, drafted: DraftMessage) -> None:
    """Long values go, and the shape stays, so that each call still reads as a valid one."""
    message, handle = drafted.entry.message, draft.handle(drafted.entry)

    def thinned(value: Any) -> Any:
        if isinstance(value, str) and len(value) > _BULKY_CHARACTERS:
            return value[:_KEPT_OF_AN_ARGUMENT] + marks.cut(f"{len(value) - _KEPT_OF_AN_ARGUMENT:,} characters", handle)
        if isinstance(value, list):
            rest = (
                [marks.cut(f"{len(value) - _KEPT_OF_A_LIST:,} items", handle)]
                if len(value) > 2 * _KEPT_OF_A_LIST
                else []
            )
            return [*map(thinned, value[:_KEPT_OF_A_LIST] if rest else value), *rest]
        return {key: thinned(item) for key, item in value.items()} if isinstance(value, dict) else value

    for index, part in enumerate(drafted.entry.view.parts):
        given = part.text if part.arguments is None else part.arguments
        if part.kind == "call" and len(part.text) > _BULKY_CHARACTERS and (arguments := thinned(given)) != given:
            message = draft.format.with_arguments(message, index, arguments) or message
    _apply(draft, drafted, message, "clearArguments")


def fair_share(sizes: list[int], room: float) -> float:
    """The cap under which `sizes` sum to `room`: small ones stay whole, and large ones get the same."""
    ordered = sorted(sizes)
    for done, size in enumerate(ordered):
        share = room / (len(ordered) - done)
        if size > share:
            return max(0, share)
        room -= size
    return float("inf")
