"""A request as units that stay or go whole. A step is a reply with its reasoning, its calls and their results."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from ullage_server.engine.editing.draft import Draft, Slot
from ullage_server.engine.messages import marks

UnitKind = Literal["fixed", "user", "step", "note", "summary", "digest"]
# Few, because a compaction leaves old user messages side by side too.
_MOST_SENT_TOGETHER = 2
_SUMMARY_OPENINGS = (marks.SUMMARY_OPENING, "This session is being continued from a previous conversation")


@dataclass(eq=False)
class Unit:
    kind: UnitKind
    slots: list[Slot] = field(default_factory=list)

    @property
    def weight(self) -> float:
        return sum(slot.weight for slot in self.slots)

    @property
    def has_results(self) -> bool:
        return any(slot.entry.view.of_kind("result") for slot in self.slots)

    @property
    def is_waiting(self) -> bool:
        """For the result of a call that may still be running."""
        kinds = [part.kind for slot in self.slots for part in slot.entry.view.parts]
        return kinds.count("call") > kinds.count("result")

    @property
    def is_held(self) -> bool:
        """Nothing may remove it: it is pinned, or is the provider's own record of what came before."""
        parts = [part for slot in self.slots for part in slot.entry.view.parts]
        is_compaction = any(part.is_provider_summary for part in parts)
        answers_stored_call = self.kind == "step" and self.slots[0].entry.view.role != "assistant"
        return self.kind == "fixed" or is_compaction or answers_stored_call or any(s.is_pinned for s in self.slots)


def units(draft: Draft) -> list[Unit]:
    found: list[Unit] = []
    step: Unit | None = None
    open_calls: set[str] = set()
    for slot in draft.live():
        view = slot.entry.view
        results = view.of_kind("result")
        if not view.sent or not (results or view.role == "assistant"):
            found.append(Unit(_kind(slot), [slot]))
            if view.sent and not open_calls:
                step = None
            continue
        is_new_reply = not results and not open_calls and step and step.slots[-1].entry.view.role != "assistant"
        if step is None or is_new_reply:
            found.append(step := Unit("step"))
        step.slots.append(slot)
        open_calls |= {part.call_id for part in view.of_kind("call")}
        open_calls -= {part.call_id for part in results}
    return found


def _kind(slot: Slot) -> UnitKind:
    view = slot.entry.view
    if view.role in ("system", "user"):
        return "fixed" if view.role == "system" else "user"
    if marks.is_enclosed(marks.DIGEST, view.text):
        return "digest"
    is_summary = view.text.startswith(_SUMMARY_OPENINGS) or slot.entry.message.get("role") == "compactionSummary"
    return "summary" if is_summary else "note"


def unseen(all_units: list[Unit]) -> Unit | None:
    """The step whose results the model has not yet seen."""
    last = next((unit for unit in reversed(all_units) if unit.kind == "step"), None)
    return last if last and (last.has_results or last.is_waiting) else None


def user_requests(draft: Draft) -> list[Slot]:
    return [slot for slot in draft.sent() if slot.entry.view.role == "user"]


def sent_together(all_units: list[Unit], requests: list[Slot]) -> list[Unit]:
    """User messages that adjoin the first or the latest one, and so may be part of the same request."""
    found: list[Unit] = []
    for request, direction in [*((slot, 1) for slot in requests[:1]), *((slot, -1) for slot in requests[-1:])]:
        position = next(n for n, unit in enumerate(all_units) if request in unit.slots)
        near = all_units[position::direction][1 : 1 + _MOST_SENT_TOGETHER]
        found += takewhile(lambda unit: unit.kind == "user", near)
    return found


def drop_unit(draft: Draft, unit: Unit) -> None:
    """What the user wrote in a message of results stays."""
    for slot in unit.slots:
        if slot.is_gone:
            continue
        if unit.kind == "step" and slot.entry.view.role == "user":
            draft.replace(slot, without_parts(slot, "result"), "drop")
        else:
            draft.drop(slot)


def without_parts(slot: Slot, kind: str) -> dict[str, object]:
    """For formats whose parts are their blocks."""
    blocks = zip(slot.entry.message["content"], slot.entry.view.parts, strict=True)
    return {**slot.entry.message, "content": [block for block, part in blocks if part.kind != kind]}
