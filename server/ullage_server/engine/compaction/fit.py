"""Fits a request into a budget. docs/fitting.md gives the contract and the order of the stages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ullage_protocol.errors import CannotFit
from ullage_protocol.strategies import Strategy
from ullage_server.engine.compaction import shorten, strategies
from ullage_server.engine.compaction.job import Job, Plan, Summary, ask_for_summary, is_covered
from ullage_server.engine.editing import thinking
from ullage_server.engine.editing.draft import Slot
from ullage_server.engine.editing.steps import Unit, drop_unit, units, unseen, user_requests

# As shares of the budget.
_DIGEST = 1 / 3
_SUMMARY = 1 / 8
_OVERSIZED_RESULT = 1 / 8
_WORKING_ROOM = 0.15
# As shares of the room that is left for old steps.
_VERBATIM_TAIL = 0.6
_ATTEMPTS = 6


@dataclass(frozen=True)
class Goal:
    budget: int
    reserved: tuple[int, int] = (0, 0)  # for the notes that will be appended: as it is, and after an edit
    low_water: float = 1.0
    summarizer: str | None = None
    policy: Strategy | None = None


def fit(job: Job, goal: Goal) -> Plan:
    slack: float = 0
    for attempt in range(_ATTEMPTS):
        plan = Plan(job)
        if goal.policy:
            limit = goal.budget if goal.policy.max_tokens is None else goal.policy.max_tokens
            if job.scale.tokens_now > limit:
                strategies.run(plan, goal.policy, limit, keep_task=True)
        if not plan.draft.edits and job.scale.tokens_now + job.scale.margin_now + goal.reserved[0] <= goal.budget:
            return plan
        limit = goal.budget - goal.reserved[1]
        if not plan.draft.edits or plan.draft.size > limit - slack:
            _Shrink(plan, goal, limit - slack).run()
        plan.settle_thinking()
        if plan.draft.size <= limit:
            return plan
        # Carrying a tool round as text can add a little, so aim lower. The last attempt gives up all that it may.
        slack = limit if attempt >= _ATTEMPTS - 2 else 2 * slack + plan.draft.size - limit
    raise _cannot_fit(plan, goal)


class _Shrink:
    def __init__(self, plan: Plan, goal: Goal, limit: float) -> None:
        self.plan, self.draft, self.goal, self.limit = plan, plan.draft, goal, limit
        requests = user_requests(self.draft)
        self.requests = {*requests[:1], *requests[-1:]}
        all_units = units(self.draft)
        last = [unit for unit in all_units if unit.kind != "digest"][-1:]
        self.newest = [unit for unit in last if unit.kind == "note" and not unit.is_held]
        self.newest += filter(None, [unseen(all_units)])

    def run(self) -> None:
        draft = self.draft
        if self._bound_newest() and draft.size <= self.limit:
            return  # nothing that was sent has changed
        self.plan.fold_sections()
        thinking.strip(draft, draft.slots)
        earlier = self.plan.take_digests()
        summary = self.plan.next_summary() if self.goal.summarizer else Summary(None)
        if summary and summary.text:
            self._use_summary(summary)
        fixed = self._fixed_weight()
        target = self.limit * self.goal.low_water
        if fixed > target - _WORKING_ROOM * self.limit:
            # The low-water mark would leave nothing else, though the budget has room.
            target = max(target, (fixed + self.limit) / 2)
        digest_room = self._digest_room(earlier, fixed, target)
        summary_room = (
            0 if summary else min(strategies.SUMMARY_TOKENS, _SUMMARY * self.limit, max(0, target - fixed) / 4)
        )
        aim = target - digest_room - summary_room
        for edit in self._edits(aim - fixed):
            if draft.weight <= aim:
                break
            edit()
        self._last_resorts()
        gone = [slot for slot in draft.slots if slot.is_gone and slot.edits and slot.edits[-1].kind == "drop"]
        if summary is None and gone and draft.weight <= self.limit:
            older = [u.slots[0] for u in units(draft) if u.kind == "summary" and not u.is_held]
            raise ask_for_summary(self.goal.summarizer or "", [*older, *gone], int(summary_room))
        self.plan.add_digest(
            earlier, min(_DIGEST * self.limit, max(digest_room, target - draft.weight), self.limit - draft.weight)
        )

    def _stays(self, unit: Unit) -> bool:
        return unit.is_held or unit in self.newest or not self.requests.isdisjoint(unit.slots)

    def _units(self) -> list[Unit]:
        """As they stand now. Those of `newest` keep their identity."""
        newest = {slot: unit for unit in self.newest for slot in unit.slots}
        return [newest.get(unit.slots[-1], unit) for unit in units(self.draft)]

    def _fixed_weight(self) -> float:
        return self.draft.weight - sum(unit.weight for unit in self._units() if not self._stays(unit))

    def _new_parts(self) -> list[tuple[Slot, int, int]]:
        """What the model has not yet seen and may be clipped, with its tokens."""
        return [
            (slot, index, tokens)
            for unit in self.newest
            for slot in unit.slots
            if not slot.is_pinned and not slot.is_gone
            for index, (part, tokens) in enumerate(
                zip(slot.entry.view.parts, self.draft.scale.gauge.ledger.part_tokens(slot.entry), strict=False)
            )
            if part.kind == "result" or (unit.kind == "note" and index == 0)
        ]

    def _clip_newest(self, saving: float) -> None:
        parts = self._new_parts()
        sizes = [tokens for _, _, tokens in parts]
        goal = self.draft.weight - saving
        cap = shorten.fair_share(sizes, sum(sizes) - saving / (1 + self.draft.scale.tariff.margin))
        originals = {slot: (slot.entry, list(slot.edits)) for slot, _, _ in parts}
        for _ in range(_ATTEMPTS):
            for slot, index, tokens in parts:
                if tokens > cap:
                    shorten.clip(self.draft, slot, index, cap)
            excess = self.draft.weight - goal
            if excess <= 0 or cap <= 0 or cap == float("inf"):
                return
            # Framing and the learnt ratio made them larger than planned. Cut the originals again, not the cuts.
            cap = max(0, cap - 1.2 * excess / sum(size > cap for size in sizes) - 1)
            for slot, (entry, edits) in originals.items():
                self.draft.restore(slot, entry, edits)
        self._clip_all(parts)

    def _clip_all(self, parts: list[tuple[Slot, int, int]]) -> None:
        for slot, index, _ in parts:
            shorten.clip(self.draft, slot, index, 0)

    def _bound_newest(self) -> bool:
        """Clips unseen results only if they alone break the budget. They then leave the rest up to half of it."""
        new = sum(tokens for _, _, tokens in self._new_parts()) * (1 + self.draft.scale.tariff.margin)
        fixed = self._fixed_weight()
        if not new or fixed - self._strippable() <= self.limit:
            return False
        room, rest = self.limit - (fixed - new), self.draft.weight - fixed
        self._clip_newest(new - max(room - rest, room / 2))
        return True

    def _strippable(self) -> float:
        """The thinking in what stays, which would go before any unseen result is cut."""
        slots = [slot for unit in self._units() if self._stays(unit) for slot in unit.slots]
        scale = self.draft.scale
        return sum(
            tokens
            for slot in slots
            if thinking.can_strip(self.draft, slot)
            for part, tokens in zip(slot.entry.view.parts, scale.gauge.ledger.part_tokens(slot.entry), strict=False)
            if part.kind == "thinking" and (scale.tariff.keeps_old_thinking or not slot.is_past_turn)
        )

    def _use_summary(self, summary: Summary) -> None:
        for unit in self._units():
            if is_covered(unit, summary) and not self._stays(unit):
                drop_unit(self.draft, unit)
        slot = self.plan.add_summary(summary.text or "")
        if slot.weight > 2 * _SUMMARY * self.limit:
            shorten.clip(self.draft, slot, 0, 2 * _SUMMARY * self.limit)

    def _digest_room(self, earlier: list[Slot], fixed: float, target: float) -> float:
        """In proportion to what has to go, and not all of the room that users' messages need."""
        carried = sum(self.draft.scale.entry(slot.entry)[1] for slot in earlier)
        gone = sum(edit.tokens_saved for edit in self.draft.edits if edit.kind == "drop")
        wanted = carried + 100 + (gone + max(0, self.draft.weight + carried - target)) / 4
        free = max(0, target - fixed)
        requests = sum(u.weight for u in self._units() if u.kind in ("user", "summary") and not self._stays(u))
        return min(wanted, _DIGEST * self.limit, max(free - requests, 0.6 * free))

    def _edits(self, room: float) -> Iterator[Callable[[], None]]:
        """Every edit that may be made, the cheapest loss first."""
        draft = self.draft
        steps = [unit for unit in self._units() if unit.kind in ("step", "note") and unit not in self.newest]
        room -= sum(u.weight for u in self._units() if u.kind in ("user", "summary") and not self._stays(u))
        cap = _OVERSIZED_RESULT * self.limit
        for unit in steps:
            for slot, index in self._parts(unit, "result" if unit.kind == "step" else "text"):
                if slot.tokens > cap and shorten.part_tokens(draft, slot.entry.view.parts[index]) > cap:
                    yield partial(shorten.clip, draft, slot, index, cap)
        cut, room = len(steps), _VERBATIM_TAIL * room
        while cut and (room := room - steps[cut - 1].weight) >= 0:
            cut -= 1
        for group in (steps[:cut], steps[cut:]):
            for unit in group:
                yield from (partial(shorten.clear, draft, *place) for place in self._parts(unit, "result"))
                yield from (partial(shorten.clear_arguments, draft, *place) for place in self._parts(unit, "call"))
            yield from (partial(drop_unit, draft, unit) for unit in group if not self._stays(unit))
        for kind in ("user", "summary"):
            yield from (partial(drop_unit, draft, u) for u in self._units() if u.kind == kind and not self._stays(u))

    def _parts(self, unit: Unit, kind: str) -> list[tuple[Slot, int]]:
        editable = (
            slot for slot in unit.slots if not slot.is_pinned and slot not in self.requests and not slot.is_gone
        )
        return [(slot, n) for slot in editable for n, part in enumerate(slot.entry.view.parts) if part.kind == kind]

    def _last_resorts(self) -> None:
        draft = self.draft
        for unit in self._units():
            if draft.weight > self.limit and unit.kind == "step" and not unit.is_held and unit not in self.newest:
                drop_unit(draft, unit)  # it stayed only because a request of the user's shares a message with it
        for place in [place for unit in self.newest for place in self._parts(unit, "call")]:
            if draft.weight > self.limit:
                shorten.clear_arguments(draft, *place)
        if draft.weight > self.limit:
            self._clip_newest(draft.weight - self.limit)


def _cannot_fit(plan: Plan, goal: Goal) -> CannotFit:
    draft = plan.draft
    parts = {**draft.frame_parts, "pinned": 0, "userRequests": 0, "latestStep": 0, "reminders": goal.reserved[1]}
    for unit in units(draft):
        name = (
            "systemPrompt"
            if unit.kind == "fixed"
            else "pinned"
            if unit.is_held
            else "userRequests"
            if unit.kind == "user"
            else "latestStep"
        )
        parts[name] += sum(slot.tokens for slot in unit.slots)
    parts = {name: tokens for name, tokens in (parts | {"margin": draft.size - draft.tokens}).items() if tokens}
    needed = sum(parts.values())
    listed = ", ".join(f"{name} {tokens:,}" for name, tokens in sorted(parts.items(), key=lambda part: -part[1]))
    return CannotFit(
        f"What cannot shrink takes {needed:,} tokens, and the budget is {goal.budget:,}: {listed}. "
        "Raise the budget, or make one of these smaller.",
        budget=goal.budget,
        needed=needed,
        parts=parts,
    )
