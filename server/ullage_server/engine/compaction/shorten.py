"""Edits that keep a message but make it smaller. None of them ever makes one larger."""

from typing import Any

from ullage_protocol.base import JsonObject
from ullage_protocol.fitting import EditKind
from ullage_server.engine import marks
from ullage_server.engine.editing.draft import Draft, Slot
from ullage_server.engine.handles import handle_of
from ullage_server.engine.view import Part

_BULKY_CHARACTERS = 300
_KEPT_OF_AN_ARGUMENT = 80
_KEPT_OF_A_LIST = 20
LEAST_CLIP = 120  # characters, half from each end


def part_tokens(draft: Draft, part: Part) -> int:
    cost = draft.scale.tariff.part(part)
    return round(cost.text * draft.scale.tariff.ratio) + cost.fixed


def _apply(draft: Draft, slot: Slot, message: JsonObject | None, kind: EditKind, call_id: str | None = None) -> None:
    if message is not None:
        entry = draft.copy_of(slot, message)
        if draft.scale.entry(entry, is_past_turn=slot.is_past_turn)[1] < slot.weight:
            draft.replace(slot, entry, kind, call_id=call_id)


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


def clip(draft: Draft, slot: Slot, index: int, tokens: float) -> None:
    """Cuts the middle out of a result, or out of a message that nobody typed, to leave about `tokens`."""
    part, message = slot.entry.view.parts[index], slot.entry.message
    is_result = part.kind == "result"
    whole = part.text if is_result else slot.entry.view.text
    handle = handle_of(slot.entry, part.call_id if is_result else None)
    lost_media = f"\n{marks.cut(f'{len(part.media)} image(s) or document(s)', handle)}" if part.media else ""
    characters, text = len(whole), whole
    while (size := part_tokens(draft, Part("text", text + lost_media))) > tokens and characters > LEAST_CLIP:
        characters = max(LEAST_CLIP, int(min(characters, len(text)) * tokens / size * 0.97))
        text = head_and_tail(whole, characters, handle)
    text = (text + lost_media).lstrip("\n") if lost_media else text
    if is_result:
        _apply(draft, slot, draft.format.with_result(message, index, text), "clip", part.call_id)
    else:
        _apply(draft, slot, draft.format.with_text(message, text), "clip")


def clear(draft: Draft, slot: Slot, index: int, placeholder: str | None = None) -> None:
    part = slot.entry.view.parts[index]
    if not part.text.startswith((marks.CUT_OPENING, marks.CLEARED)) or "\n" in part.text:
        text = placeholder or marks.cut("this result", handle_of(slot.entry, part.call_id))
        _apply(draft, slot, draft.format.with_result(slot.entry.message, index, text), "clear", part.call_id)


def clear_arguments(draft: Draft, slot: Slot, index: int) -> None:
    """Long values go, and the shape stays, so that the call still reads as a valid one."""
    part, handle = slot.entry.view.parts[index], handle_of(slot.entry)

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

    given = part.text if part.arguments is None else part.arguments
    if len(part.text) > _BULKY_CHARACTERS and (arguments := thinned(given)) != given:
        _apply(draft, slot, draft.format.with_arguments(slot.entry.message, index, arguments), "clearArguments")


def fair_share(sizes: list[int], room: float) -> float:
    """The cap under which `sizes` sum to `room`: small ones stay whole, and large ones get the same."""
    ordered = sorted(sizes)
    for done, size in enumerate(ordered):
        share = room / (len(ordered) - done)
        if size > share:
            return max(0, share)
        room -= size
    return float("inf")
