"""What fitting and the strategies share: their inputs, what must stay, and what stands in for what goes."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace

from ullage_protocol.fitting import LintProblem
from ullage_server.engine import lint
from ullage_server.engine.compaction.digest import LATEST, SUMMARY, TASK, write_digest
from ullage_server.engine.compaction.shorten import head_and_tail
from ullage_server.engine.editing import thinking
from ullage_server.engine.editing.draft import Draft, Slot
from ullage_server.engine.editing.groups import Unit, units, user_requests
from ullage_server.engine.editing.sizer import Scale
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Conversation, Entry

_REMOVALS = ("clip", "clear", "clearArguments", "drop")
_CHARACTERS_OF_A_RESULT_TO_SUMMARISE = 8000


@dataclass(frozen=True)
class Summary:
    text: str | None  # None if it failed, or was not asked for
    covers: frozenset[int | None] = frozenset()  # indexes in the request as it was


@dataclass(eq=False)
class NeedsSummary(Exception):
    """Plan again with the answer added to `Job.summaries`."""

    summarizer: str
    record: list[str]  # one text for each message
    covers: frozenset[int | None]
    tokens: int


@dataclass
class Job:
    conversation: Conversation
    scale: Scale
    pinned: frozenset[Entry] = frozenset()
    past: Sequence[Entry] = ()  # a session's messages as they came, removed ones included
    sections: str | None = None  # a session's, as they stand now
    voided: Set[Entry] = frozenset()
    summaries: Sequence[Summary] = ()  # in the order in which they were asked for


@dataclass
class Plan:
    """One attempt at a job."""

    job: Job
    repairs: bool = True
    problems: list[LintProblem] = field(init=False)
    draft: Draft = field(init=False)
    _signed: list[Slot] = field(init=False)
    _summaries_used: int = 0

    def __post_init__(self) -> None:
        self.draft = Draft(self.job.conversation, self.job.scale, self.job.pinned)
        self.problems = lint.repair(self.draft) if self.repairs else []
        thinking.strip(
            self.draft, (slot for slot in self.draft.slots if self.repairs and slot.before in self.job.voided)
        )
        thinking.strip_voided(self.draft)
        self._signed = thinking.signed_in_open_round(self.draft)

    @property
    def is_compaction(self) -> bool:
        kinds = {edit.kind for edit in self.draft.edits}
        return bool(kinds - {"repair", "stripThinking"}) or (bool(kinds) and "repair" not in kinds)

    def fold_sections(self) -> None:
        """A compaction may remove the notes that told of changed sections, and loses the cache in any case."""
        if self.job.sections not in (None, self.draft.frame.sections):
            self.draft.reframe(replace(self.draft.frame, sections=self.job.sections or ""), "sections")

    def settle_thinking(self) -> None:
        thinking.strip_voided(self.draft)
        if any(slot.is_gone or not slot.entry.view.of_kind("thinking") for slot in self._signed):
            self._signed = []
            thinking.carry_open_round(self.draft)
            thinking.strip_voided(self.draft)

    def next_summary(self) -> Summary | None:
        self._summaries_used += 1
        return self.job.summaries[self._summaries_used - 1] if self._summaries_used <= len(self.job.summaries) else None

    def add_summary(self, text: str) -> Slot:
        message = self.draft.format.user_message(marks.SUMMARY_OPENING + marks.defuse(text))
        return self.draft.insert(self._place_for_a_record(), message, "summary")

    def take_digests(self) -> list[Slot]:
        """Removes the earlier digests, which `add_digest` carries on."""
        earlier = [unit.slots[0] for unit in units(self.draft) if unit.kind == "digest" and not unit.is_held]
        for slot in earlier:
            self.draft.drop(slot, "digest")
        return earlier

    def add_digest(self, earlier: Sequence[Slot], room: float) -> None:
        has_lost = earlier or any(edit.kind in _REMOVALS for edit in self.draft.edits)
        if has_lost and (text := write_digest(self.draft, earlier, self.job.past, room)):
            self.draft.insert(self._place_for_a_record(), self.draft.format.user_message(text), "digest")

    def _place_for_a_record(self) -> Slot | None:
        """Where the last removed message stood, else before the first shortened one, and never inside a step."""
        slots = self.draft.slots
        gone = [
            n
            for n, slot in enumerate(slots)
            if slot.is_gone and slot.edits and slot.edits[-1].kind in ("drop", "digest")
        ]
        shortened = (n for n, slot in enumerate(slots) if any(edit.kind in _REMOVALS for edit in slot.edits))
        position = gone[-1] + 1 if gone else next(shortened, len(slots))
        positions = {slot: n for n, slot in enumerate(slots)}
        for unit in units(self.draft):
            first, last = positions[unit.slots[0]], positions[unit.slots[-1]]
            if first < position <= last:
                position = last + 1 if unit.is_held else first
        while position < len(slots) and slots[position].edits and slots[position].edits[0].kind == "summary":
            position += 1
        return slots[position - 1] if position else None


def digest_of_everything(job: Job, room: int) -> str:
    plan = Plan(job, repairs=False)
    earlier, requests = plan.take_digests(), user_requests(plan.draft)
    summaries = [unit.slots[0].entry.view.text for unit in units(plan.draft) if unit.kind == "summary"]
    # An earlier digest or summary has the task already.
    task = [] if earlier or summaries else [slot.entry.view.text for slot in requests[:1]]
    latest = [slot.entry.view.text for slot in requests[-1:] if slot.entry.view.text not in task]
    for slot in plan.draft.live():
        plan.draft.drop(slot)
    return write_digest(plan.draft, earlier, job.past, room, {TASK: task, SUMMARY: summaries, LATEST: latest}) or ""


def ask_for_summary(summarizer: str, slots: Sequence[Slot], tokens: int) -> NeedsSummary:
    record = [text for slot in slots if slot.before and (text := _as_record(slot.before.original))]
    return NeedsSummary(summarizer, record, frozenset(slot.index for slot in slots if slot.before), tokens)


def is_covered(unit: Unit, summary: Summary) -> bool:
    return unit.slots[0].index in summary.covers and not unit.is_held


def _as_record(entry: Entry) -> str:
    speaker = {"user": "User", "assistant": "Assistant"}.get(entry.view.role, "Note")
    lines = []
    for part in entry.view.parts if entry.view.sent else ():
        short = head_and_tail(part.text, _CHARACTERS_OF_A_RESULT_TO_SUMMARISE, None)
        if part.kind == "call":
            lines.append(f"Assistant called {part.name}: {short}")
        elif part.kind == "result":
            lines.append(f"Tool {'error' if part.is_error else 'result'}: {short}")
        elif part.kind != "thinking" and part.text:
            lines.append(f"{speaker}: {part.text}")
    return "\n".join(lines)
