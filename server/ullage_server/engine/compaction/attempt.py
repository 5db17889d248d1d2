"""What fitting and the strategies share: their inputs, what must stay, and what stands in for what goes."""

from bisect import bisect_left
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace

from ullage_protocol.fitting import LintProblem
from ullage_server.engine.compaction.digest import LATEST, SUMMARY, TASK, write_digest
from ullage_server.engine.compaction.shorten import head_and_tail
from ullage_server.engine.editing import lint, thinking
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.editing.groups import MessageGroup, groups_of, user_requests
from ullage_server.engine.editing.order import keep_cache_marks, settle_order
from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Conversation, Entry
from ullage_server.engine.messages.drafted import DraftMessage

_REMOVALS = ("clip", "clear", "clearArguments", "drop")
_CHARACTERS_OF_A_RESULT_TO_SUMMARISE = 8000


@dataclass(frozen=True)
class Summary:
    text: str | None  # None if it failed, or was not asked for
    covers: frozenset[int | None] = frozenset()  # indexes in the request as it was


@dataclass(eq=False)
class NeedsSummary(Exception):
    """Plan again with the answer added to `FitInput.summaries`."""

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
    past: Sequence[Entry] = ()  # a session's messages as they came, removed ones included
    sections: str | None = None  # a session's, as they stand now
    voided: Set[Entry] = frozenset()
    offers_recall: bool = True
    summaries: Sequence[Summary] = ()  # in the order in which they were asked for


@dataclass
class Attempt:
    """One try at a fit, on a draft of its own. It starts by repairing the request."""

    fit_input: FitInput
    repairs: bool = True
    problems: list[LintProblem] = field(init=False)
    draft: Draft = field(init=False)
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
        """Removes the earlier digests, which `add_digest` carries on."""
        earlier = [group.messages[0] for group in groups_of(self.draft) if group.kind == "digest" and not group.is_held]
        for drafted in earlier:
            self.draft.drop(drafted, "digest")
        return earlier

    def add_digest(self, earlier: Sequence[DraftMessage], room: float) -> None:
        has_lost = earlier or any(edit.kind in _REMOVALS for edit in self.draft.edits)
        if has_lost and (text := write_digest(self.draft, earlier, self.fit_input.past, room)):
            self.draft.insert(self._place_for_a_record(), self.draft.format.user_message(text), "digest")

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
    earlier, requests = attempt.take_digests(), user_requests(attempt.draft)
    summaries = [group.messages[0].entry.view.text for group in groups_of(attempt.draft) if group.kind == "summary"]
    # An earlier digest or summary has the task already.
    task = [] if earlier or summaries else [drafted.entry.view.text for drafted in requests[:1]]
    latest = [drafted.entry.view.text for drafted in requests[-1:] if drafted.entry.view.text not in task]
    for drafted in attempt.draft.live():
        attempt.draft.drop(drafted)
    return (
        write_digest(attempt.draft, earlier, fit_input.past, room, {TASK: task, SUMMARY: summaries, LATEST: latest})
        or ""
    )


def ask_for_summary(summarizer: str, messages: Sequence[DraftMessage], tokens: int) -> NeedsSummary:
    record = [text for drafted in messages if drafted.before and (text := _as_record(drafted.before.original))]
    return NeedsSummary(summarizer, record, frozenset(drafted.index for drafted in messages if drafted.before), tokens)


def is_covered(group: MessageGroup, summary: Summary) -> bool:
    return group.messages[0].index in summary.covers and not group.is_held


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
