"""A request being edited. It keeps its size as it goes, and a record of each edit."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ullage_protocol.base import JsonObject
from ullage_protocol.fitting import Edit, EditKind
from ullage_server.engine.editing.sizer import Scale
from ullage_server.engine.formats.base import Frame
from ullage_server.engine.formats.requests import Request
from ullage_server.engine.messages.conversation import Conversation, Entry
from ullage_server.engine.messages.handles import handle_of


@dataclass(eq=False, slots=True)
class Slot:
    """A place in the request."""

    entry: Entry
    before: Entry | None  # None for what was added
    index: int | None  # in the request as it was
    is_past_turn: bool
    is_pinned: bool = False
    is_gone: bool = False
    tokens: int = 0
    weight: float = 0
    edits: list[Edit] = field(default_factory=list)


class Draft:
    def __init__(self, conversation: Conversation, scale: Scale, pinned: Iterable[Entry] = ()) -> None:
        self.conversation, self.format, self.scale = conversation, conversation.format, scale
        self.slots: list[Slot] = []  # those that are gone keep their place
        self.weight: float = 0
        self._other_edits: list[Edit] = []
        entries, first_index, kept = conversation.entries, conversation.first_index, set(pinned)
        last_user = max((n for n, entry in enumerate(entries) if entry.view.role == "user"), default=0)
        for position, entry in enumerate(entries):
            self.slots.append(Slot(entry, entry, first_index + position, position < last_user, entry in kept))
            self._weigh(self.slots[-1])
        self.frame_parts: dict[str, int] = {}
        self._frame_weight: float = 0
        self._set_frame(conversation.frame)

    def live(self) -> list[Slot]:
        return [slot for slot in self.slots if not slot.is_gone]

    def sent(self) -> Iterator[Slot]:
        return (slot for slot in self.live() if slot.entry.view.sent)

    @property
    def tokens(self) -> int:
        return sum(self.frame_parts.values()) + sum(slot.tokens for slot in self.slots)

    @property
    def size(self) -> int:
        """Tokens and margin."""
        return math.ceil(self.weight - 1e-6)

    @property
    def edits(self) -> list[Edit]:
        return [*self._other_edits, *(edit for slot in self.slots for edit in slot.edits)]

    def request(self, *more: JsonObject) -> Request:
        request = self.format.compose(self.frame, [*(slot.entry.message for slot in self.live()), *more])
        return list(request[self.format.messages_key]) if self.conversation.is_bare_list else request

    def first_change(self) -> int | None:
        """The position in `slots` from which the model would read something else. 0 if the frame has changed."""
        if self.frame.system_text != self.conversation.frame.system_text:
            return 0
        before = iter(self.conversation.entries)
        for position, slot in enumerate(self.slots):
            if slot.before is None and slot.is_gone:
                continue
            if slot.is_gone or slot.before is None or slot.before is not next(before) or _was_altered(slot):
                return position
        return None

    def cached_tokens_lost(self) -> int:
        start = self.first_change()
        replies = [n for n, slot in enumerate(self.slots) if slot.before and slot.before.view.role == "assistant"]
        if start is None or not replies:
            return 0
        sent = [slot for slot in self.slots[start : replies[-1] + 1] if slot.before]
        lost = sum(self.scale.entry(slot.before or slot.entry, is_past_turn=slot.is_past_turn)[0] for slot in sent)
        if self.frame.system_text != self.conversation.frame.system_text:
            lost += self.scale.frame(self.conversation.frame, None)[0]["systemPrompt"]
        return lost

    def copy_of(self, slot: Slot, message: JsonObject) -> Entry:
        entry = Entry.of(self.format, message, slot.entry.line)
        entry.origin = slot.entry.original if slot.before else None
        if slot.entry.view.role == "other":
            entry.view.role = "other"
        return entry

    def replace(
        self,
        slot: Slot,
        message: JsonObject | Entry,
        kind: EditKind,
        rule: str | None = None,
        call_id: str | None = None,
    ) -> None:
        slot.entry = message if isinstance(message, Entry) else self.copy_of(slot, message)
        self._record(slot, kind, rule, call_id)

    def drop(self, slot: Slot, kind: EditKind = "drop", rule: str | None = None) -> None:
        slot.is_gone = True
        # What was done to it before no longer matters, repairs apart.
        undone = [edit for edit in slot.edits if edit.kind != "repair"]
        slot.edits = [edit for edit in slot.edits if edit.kind == "repair"]
        self._record(slot, kind, rule)
        slot.edits[-1].tokens_saved += sum(edit.tokens_saved for edit in undone)
        if slot.before is None and not slot.edits[-1].tokens_saved:
            slot.edits.pop()

    def insert(self, after: Slot | None, message: JsonObject, kind: EditKind, rule: str | None = None) -> Slot:
        slot = Slot(Entry.of(self.format, message), None, None, is_past_turn=False)
        self.slots.insert(self.slots.index(after) + 1 if after else 0, slot)
        self._record(slot, kind, rule)
        return slot

    def restore(self, slot: Slot, entry: Entry, edits: list[Edit]) -> None:
        slot.entry, slot.edits = entry, list(edits)
        self._weigh(slot)

    def move(self, slot: Slot, after: Slot, rule: str) -> None:
        self.slots.remove(slot)
        self.slots.insert(self.slots.index(after) + 1, slot)
        self._record(slot, "repair", rule)

    def reframe(self, frame: Frame, kind: EditKind, rule: str | None = None) -> None:
        before = sum(self.frame_parts.values())
        self._set_frame(frame)
        saved = before - sum(self.frame_parts.values())
        self._other_edits.append(Edit(kind=kind, index=None, tokens_saved=saved, handle=None, rule=rule))

    def _set_frame(self, frame: Frame) -> None:
        self.weight -= self._frame_weight
        self.frame = frame
        self.frame_parts, self._frame_weight = self.scale.frame(frame, self.slots[0].entry if self.slots else None)
        self.weight += self._frame_weight

    def _weigh(self, slot: Slot) -> None:
        self.weight -= slot.weight
        slot.tokens, slot.weight = (
            (0, 0) if slot.is_gone else self.scale.entry(slot.entry, is_past_turn=slot.is_past_turn)
        )
        self.weight += slot.weight

    def _record(self, slot: Slot, kind: EditKind, rule: str | None, call_id: str | None = None) -> None:
        before = slot.tokens
        self._weigh(slot)
        handle = handle_of(slot.before, call_id) if slot.before else None
        slot.edits.append(
            Edit(kind=kind, index=slot.index, tokens_saved=before - slot.tokens, handle=handle, rule=rule)
        )


def _was_altered(slot: Slot) -> bool:
    """Moving a cache breakpoint is no change to what the model reads."""
    return slot.before is not None and slot.entry is not slot.before and slot.entry.view != slot.before.view
