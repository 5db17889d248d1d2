"""What fitting and the strategies share: their inputs, what must stay, and what stands in for what goes."""

from bisect import bisect_left
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from ullage_protocol.fitting import LintProblem
from ullage_server.engine.compaction.clipping import Clipper
from ullage_server.engine.compaction.digest.collect import remember
from ullage_server.engine.compaction.digest.model import Memory
from ullage_server.engine.compaction.digest.render import write_digest
from ullage_server.engine.compaction.digest.shown import shown_by
from ullage_server.engine.editing import lint, thinking
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.editing.groups import MessageGroup, groups_of
from ullage_server.engine.editing.order import keep_cache_marks, settle_order
from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.calls import ToolRoles
from ullage_server.engine.messages.conversation import Conversation, Entry
from ullage_server.engine.messages.drafted import DraftMessage

_REMOVALS = ("clip", "clear", "clearArguments", "drop")
_CHARACTERS_OF_A_RESULT_TO_SUMMARISE = 8000


@dataclass(frozen=True)
class Summary:
    text: str | None  # None if it failed, or was not asked for
    covers: frozenset[int | None] = frozenset()  # indexes in the request as it was


@dataclass(frozen=True)
class SummaryWanted:
    """An attempt has stopped for this. Make a new one, with the answer added to `FitInput.summaries`."""

    summarizer: str
    record: list[str]  # one text for each message
    covers: frozenset[int | None]
    tokens: int


@dataclass
class FitInput:
    """All that a fit or a strategy starts from."""

    conversation: Conversation
    sizer: Sizer
    pinned: frozenset[Entry] = frozenset()
    memory_of_session: Callable[[], Memory] | None = None
    sections: str | None = None  # a session's, as they stand now
    voided: Set[Entry] = frozenset()
    offers_recall: bool = True
    tool_roles: ToolRoles = field(default_factory=dict)
    summaries: Sequence[Summary] = ()  # in the order in which they were asked for

    @cached_property
    def numbers(self) -> dict[Entry, int]:
        return {entry: number for number, entry in enumerate(self.conversation.entries)}

    def number_of(self, entry: Entry) -> int | None:
        """By which the memory knows a message."""
        return entry.serial if self.memory_of_session else self.numbers.get(entry)

    @cached_property
    def memory(self) -> Memory:
        if self.memory_of_session:
            return self.memory_of_session()
        memory = Memory()
        for entry, number in self.numbers.items():
            remember(memory, number, entry.view, self.tool_roles)
        return memory


@dataclass
class Attempt:
    """One try at a fit, on a draft of its own. It starts by repairing the request."""

    fit_input: FitInput
    repairs: bool = True
    problems: list[LintProblem] = field(init=False)
    draft: Draft = field(init=False)
    notes: list[str] = field(default_factory=list)
    wanted: SummaryWanted | None = None
    _signed: list[DraftMessage] = field(init=False)
    _summaries_used: int = 0

    def __post_init__(self) -> None:
        self.draft = Draft(self.fit_input.conversation, self.fit_input.sizer, self.fit_input.pinned)
        self.draft.offers_recall = self.fit_input.offers_recall
        self.problems = lint.repair(self.draft) if self.repairs else []
        thinking.strip(
            self.draft,
            (drafted for drafted in self.draft.messages if self.repairs and drafted.before in self.fit_input.voided),
        )
        thinking.strip_voided(self.draft)
        self._signed = thinking.signed_in_open_round(self.draft)

    @property
    def is_compaction(self) -> bool:
        kinds = {edit.kind for edit in self.draft.edits}
        return bool(kinds - {"repair", "stripThinking"}) or (bool(kinds) and "repair" not in kinds)

    @property
    def has_dropped(self) -> bool:
        return any(edit.kind in ("drop", "digest") for edit in self.draft.edits)

    def fold_sections(self) -> None:
        """A compaction may remove the notes that told of changed sections, and loses the cache in any case."""
        if self.fit_input.sections not in (None, self.draft.frame.sections):
            self.draft.reframe(replace(self.draft.frame, sections=self.fit_input.sections or ""), "sections")

    def settle(self) -> None:
        """After the last edit: mends what the edits did to the thinking, the order of the roles and the cache marks."""
        thinking.strip_voided(self.draft)
        has_lost_thinking = any(each.is_gone or not each.entry.view.of_kind("thinking") for each in self._signed)
        if has_lost_thinking or (self.draft.edits and thinking.was_stripped_in_open_round(self.draft)):
            self._signed = []
            thinking.carry_open_round(self.draft)
        if self.draft.edits:
            settle_order(self.draft, "note")
            thinking.strip_voided(self.draft)
            keep_cache_marks(self.draft)

    def next_summary(self) -> Summary | None:
        self._summaries_used += 1
        return (
            self.fit_input.summaries[self._summaries_used - 1]
            if self._summaries_used <= len(self.fit_input.summaries)
            else None
        )

    def add_summary(self, text: str) -> DraftMessage:
        message = self.draft.format.user_message(marks.SUMMARY_OPENING + marks.defuse(text))
        return self.draft.insert(self._place_for_a_record(), message, "summary")

    def take_digests(self) -> list[DraftMessage]:
        """Removes the earlier digests, whose contents the memory has."""
        earlier = [group.messages[0] for group in groups_of(self.draft) if group.kind == "digest" and not group.is_held]
        for drafted in earlier:
            self.draft.drop(drafted, "digest")
        return earlier

    def add_digest(self, room: float) -> None:
        has_lost = self.has_dropped or any(edit.kind in _REMOVALS for edit in self.draft.edits)
        if has_lost and (text := self.digest(room)):
            self.draft.insert(self._place_for_a_record(), self.draft.format.user_message(text), "digest")

    def digest(self, room: float) -> str | None:
        """Of all that the draft no longer shows."""
        draft, shown = self.draft, shown_by(self.draft, self.fit_input.number_of)
        if draft.offers_recall and self.fit_input.memory_of_session:
            edited = (each.before.original.serial for each in draft.messages if each.before and each.edits)
            shown.handles = f"m0-m{max(filter(None, edited), default=0)}"

        def tokens_of(text: str) -> float:
            return draft.sizer.entry(draft.format.entry(draft.format.user_message(text))).padded_tokens

        return write_digest(self.fit_input.memory, shown, room, tokens_of)

    def _place_for_a_record(self) -> DraftMessage | None:
        """Where the last removed message stood, else before the first shortened one, and never inside a step."""
        messages = self.draft.messages
        gone = [
            n
            for n, drafted in enumerate(messages)
            if drafted.is_gone and drafted.edits and drafted.edits[-1].kind in ("drop", "digest")
        ]
        shortened = (n for n, drafted in enumerate(messages) if any(edit.kind in _REMOVALS for edit in drafted.edits))
        position = gone[-1] + 1 if gone else next(shortened, len(messages))
        position = self._outside_a_group(position)
        while position < len(messages) and messages[position].edits and messages[position].edits[0].kind == "summary":
            position += 1
        return messages[position - 1] if position else None

    def _outside_a_group(self, position: int) -> int:
        messages = self.draft.messages
        group_of = {drafted: group for group in groups_of(self.draft) for drafted in group.messages}
        live = [n for n, drafted in enumerate(messages) if drafted in group_of and drafted.entry.view.sent]
        groups = [group_of[messages[n]] for n in live]
        cut = start = bisect_left(live, position)
        while 0 < cut < len(live) and groups[cut - 1] is groups[cut]:
            cut += 1 if groups[cut].is_held else -1
        # Before the system notes of a user's message, which must stay next to the reply that follows.
        while (
            0 < cut <= start and groups[cut - 1].kind == "user" and messages[live[cut - 1]].entry.view.role == "system"
        ):
            cut -= 1
        return position if cut == start else live[cut] if cut < len(live) else len(messages)


def digest_of_everything(fit_input: FitInput, room: int) -> str:
    attempt = Attempt(fit_input, repairs=False)
    for drafted in attempt.draft.live():
        attempt.draft.drop(drafted)
    return attempt.digest(room) or ""


def summary_wanted(summarizer: str, messages: Sequence[DraftMessage], tokens: int) -> SummaryWanted:
    record = [text for drafted in messages if drafted.before and (text := _as_record(drafted.before.original))]
    return SummaryWanted(summarizer, record, frozenset(each.index for each in messages if each.before), tokens)


def is_covered(group: MessageGroup, summary: Summary) -> bool:
    return group.messages[0].index in summary.covers and not group.is_held


def _as_record(entry: Entry) -> str:
    speaker = {"user": "User", "assistant": "Assistant"}.get(entry.view.role, "Note")
    lines = []
    for part in entry.view.parts if entry.view.sent else ():
        short = Clipper(part.text, None).to(_CHARACTERS_OF_A_RESULT_TO_SUMMARISE)
        if part.kind == "call":
            lines.append(f"Assistant called {part.name}: {short}")
        elif part.kind == "result":
            lines.append(f"Tool {'error' if part.is_error else 'result'}: {short}")
        elif part.kind != "thinking" and part.text:
            lines.append(f"{speaker}: {part.text}")
    return "\n".join(lines)
