"""The stages of a fit, from the cheapest loss to the dearest."""

from collections.abc import Callable, Iterator
from functools import partial

from ullage_server.engine.compaction import shorten
from ullage_server.engine.compaction.attempt import Plan, Summary, ask_for_summary, is_covered
from ullage_server.engine.compaction.strategies import SUMMARY_TOKENS
from ullage_server.engine.compaction.unseen_results import Newest
from ullage_server.engine.editing import thinking
from ullage_server.engine.editing.draft import Slot
from ullage_server.engine.editing.groups import Unit, drop_unit, sent_together, units, user_requests

# As shares of the budget.
_DIGEST = 1 / 3
_SUMMARY = 1 / 8
_OVERSIZED = 1 / 8
_LARGE_STEP = 1 / 4
_WORKING_ROOM = 0.15
# As a share of the room that is left for old steps.
_VERBATIM_TAIL = 0.6

Edits = Iterator[Callable[[], None]]


class Stages:
    def __init__(self, plan: Plan, limit: float, low_water: float, summarizer: str | None) -> None:
        self.plan, self.draft = plan, plan.draft
        self.limit, self.low_water, self.summarizer = limit, low_water, summarizer
        self.newest = Newest(self.draft)
        all_units, requests = units(self.draft), user_requests(self.draft)
        protected = {*requests[:1], *requests[-1:], *self.newest.slots}
        # A request may share a message with results. Their step stays whole for its sake, unless it is large.
        self.for_a_request = [
            u for u in all_units if u.kind == "step" and protected & set(u.slots) - set(self.newest.slots)
        ]
        for unit in self.for_a_request:
            if unit.weight > _LARGE_STEP * limit and unit.slots[-1] not in self.newest.slots:
                protected -= set(unit.slots)
        self.protected, self.requests = protected, {*requests[:1], *requests[-1:]}
        # These go only if nothing else can.
        self.dear = {unit.slots[0] for unit in sent_together(all_units, requests) if not self._stays(unit)}

    def run(self) -> None:
        draft = self.draft
        if self._make_the_newest_fit() and draft.size <= self.limit:
            return  # with luck, nothing that was sent has changed
        self.plan.fold_sections()
        thinking.strip(draft, draft.slots)
        earlier = self.plan.take_digests()
        summary = self.plan.next_summary() if self.summarizer else Summary(None)
        if summary and summary.text:
            self._use_summary(summary)
        fixed = self._weight_that_stays() + sum(slot.weight for slot in self.dear)
        target = self.limit * self.low_water
        if fixed > target - _WORKING_ROOM * self.limit:
            # The low-water mark would leave nothing else, though the budget has room.
            target = min(self.limit, max(target, (fixed + self.limit) / 2))
        digest_room = self._digest_room(earlier, fixed, target)
        summary_room = 0 if summary else min(SUMMARY_TOKENS, _SUMMARY * self.limit, max(0, target - fixed) / 4)
        aim = target - digest_room - summary_room
        self._until(aim, self._edits_to_steps(aim - fixed))
        for kind in ("user", "summary"):
            self._until(aim, self._edits_to_messages(self._others(kind), aim))
        self._until(self.limit, self._last_resorts())
        gone = [slot for slot in draft.slots if slot.is_gone and slot.edits and slot.edits[-1].kind == "drop"]
        if summary is None and gone and draft.weight <= self.limit:
            older = [unit.slots[0] for unit in self._others("summary")]
            raise ask_for_summary(self.summarizer or "", [*older, *gone], int(summary_room))
        room = min(_DIGEST * self.limit, max(digest_room, target - draft.weight), self.limit - draft.weight)
        self.plan.add_digest(earlier, room)

    def _until(self, weight: float, edits: Edits) -> None:
        while self.draft.weight > weight and (edit := next(edits, None)):
            edit()

    def _stays(self, unit: Unit) -> bool:
        is_request = unit.kind == "user" and unit.slots[0] in self.requests
        return unit.is_held or is_request or not self.protected.isdisjoint(unit.slots)

    def _others(self, *kinds: str) -> list[Unit]:
        return [u for u in units(self.draft) if u.kind in kinds and not self._stays(u) and u.slots[0] not in self.dear]

    def _weight_that_stays(self) -> float:
        return self.draft.weight - sum(unit.weight for unit in units(self.draft) if not self._stays(unit))

    def _make_the_newest_fit(self) -> bool:
        """Only if it alone breaks the budget. It then leaves the rest up to half of the room."""
        if self._weight_that_stays() <= self.limit:
            return False
        self.newest.shrink_reply(_LARGE_STEP * self.limit)
        fixed, new = self._weight_that_stays(), self.newest.weight
        if new and fixed > self.limit:
            room, rest = self.limit - (fixed - new), self.draft.weight - fixed
            self.newest.clip(new - max(room - rest, room / 2))
        return True

    def _use_summary(self, summary: Summary) -> None:
        for unit in self._others("step", "note", "user", "summary"):
            if is_covered(unit, summary):
                drop_unit(self.draft, unit)
        slot = self.plan.add_summary(summary.text or "")
        if slot.weight > 2 * _SUMMARY * self.limit:
            shorten.clip_message(self.draft, slot, 2 * _SUMMARY * self.limit)

    def _digest_room(self, earlier: list[Slot], fixed: float, target: float) -> float:
        """In proportion to what has to go, and not all of the room that users' messages need."""
        carried = sum(self.draft.scale.entry(slot.entry)[1] for slot in earlier)
        gone = sum(edit.tokens_saved for edit in self.draft.edits if edit.kind == "drop")
        wanted = carried + 100 + (gone + max(0, self.draft.weight + carried - target)) / 4
        free, requests = max(0, target - fixed), sum(unit.weight for unit in self._others("user", "summary"))
        return min(wanted, _DIGEST * self.limit, max(free - requests, 0.6 * free))

    def _edits_to_steps(self, room: float) -> Edits:
        draft, cap = self.draft, _OVERSIZED * self.limit
        steps = [u for u in units(draft) if u.kind in ("step", "note") and u.slots[-1] not in self.newest.slots]
        for unit in steps:
            for slot in (slot for slot in self._editable(unit) if slot.tokens > cap):
                counts = zip(slot.entry.view.parts, draft.scale.gauge.ledger.part_tokens(slot.entry), strict=False)
                if unit.kind == "note":
                    yield partial(shorten.clip_message, draft, slot, cap)
                elif caps := {n: cap for n, (part, size) in enumerate(counts) if part.kind == "result" and size > cap}:
                    yield partial(shorten.clip_results, draft, slot, caps)
        cut, room = len(steps), _VERBATIM_TAIL * (room - sum(u.weight for u in self._others("user", "summary")))
        while cut and (room := room - steps[cut - 1].weight) >= 0:
            cut -= 1
        for group in (steps[:cut], steps[cut:]):
            for slot in (slot for unit in group for slot in self._editable(unit)):
                yield partial(
                    shorten.clear_arguments if slot.entry.view.role == "assistant" else shorten.clear_results,
                    draft,
                    slot,
                )
            yield from (partial(drop_unit, draft, unit) for unit in group if not self._stays(unit))

    def _editable(self, unit: Unit) -> list[Slot]:
        return [slot for slot in unit.slots if not slot.is_pinned and not slot.is_gone and slot not in self.protected]

    def _edits_to_messages(self, messages: list[Unit], aim: float) -> Edits:
        """A long paste is cut before any short instruction goes."""
        least, growth = _OVERSIZED * self.limit, 1 + self.draft.scale.tariff.margin
        for slot in sorted((unit.slots[0] for unit in messages), key=lambda slot: -slot.weight):
            if slot.weight > least:
                tokens = max(least, slot.weight - (self.draft.weight - aim)) / growth * 0.95 - 10
                yield partial(shorten.clip_message, self.draft, slot, tokens)
        yield from (partial(drop_unit, self.draft, unit) for unit in messages)

    def _last_resorts(self) -> Edits:
        draft = self.draft
        for unit in self.for_a_request:
            if not unit.is_held and unit.slots[-1] not in self.newest.slots and not unit.slots[0].is_gone:
                yield partial(drop_unit, draft, unit)
        yield from self._edits_to_messages(
            [Unit("user", [slot]) for slot in draft.live() if slot in self.dear], self.limit
        )
        yield partial(self.newest.shrink_reply, 0)
        yield lambda: self.newest.clip(draft.weight - self.limit)
