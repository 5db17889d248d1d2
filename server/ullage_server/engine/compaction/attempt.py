"""What fitting and the strategies share: their inputs, and the draft on which they work."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ullage_protocol.fitting import LintProblem, NoteCode
from ullage_server.engine.compaction import asking_again
from ullage_server.engine.compaction.arranging import arrange, part_own_texts
from ullage_server.engine.compaction.clipping import Clipper
from ullage_server.engine.compaction.plan import Plan
from ullage_server.engine.compaction.survey import Survey
from ullage_server.engine.editing import lint, thinking
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.editing.order import keep_cache_marks, settle_order
from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.formats import format_of
from ullage_server.engine.messages.calls import ToolRoles, roles_with
from ullage_server.engine.messages.conversation import Conversation, Entry

SUMMARY_TOKENS = 1024
_CHARACTERS_OF_A_RESULT_TO_SUMMARISE = 8000


class Note(NamedTuple):
    code: NoteCode
    text: str


@dataclass(frozen=True)
class Summary:
    text: str | None  # None if it failed, or was not asked for
    covers: frozenset[int | None] = frozenset()  # indexes in the request as it was


@dataclass(frozen=True)
class SummaryWanted:
    """An attempt has stopped for this. Make a new one, with the answer added to `FitInput.summaries`."""

    summarizer: str
    record: dict[int, str]  # a text for each message, by its position
    covers: frozenset[int | None]
    tokens: int


@dataclass
class FitInput:
    """All that a fit or a strategy starts from."""

    conversation: Conversation
    sizer: Sizer
    pinned: frozenset[Entry] = frozenset()
    sections: str | None = None  # a session's, as they stand now
    voided: Set[Entry] = frozenset()
    offers_recall: bool = True
    tool_roles: ToolRoles = field(default_factory=dict)
    summaries: Sequence[Summary] = ()  # in the order in which they were asked for
    originals: Callable[[], Iterable[Entry]] | None = None  # a session's, including those that have left the context

    @property
    def roles(self) -> ToolRoles:
        return roles_with(format_of(self.conversation).tool_specs(self.conversation.frame.fields), self.tool_roles)


@dataclass
class Attempt:
    """One try at a fit, on a draft of its own. It starts by repairing the request."""

    fit_input: FitInput
    repairs: bool = True
    parts_own_texts: bool = True  # false where a plan's positions must be those of the caller's messages
    problems: list[LintProblem] = field(init=False)
    draft: Draft = field(init=False)
    notes: list[Note] = field(default_factory=list)
    wanted: SummaryWanted | None = None
    plan: Plan | None = None
    _summaries_used: int = 0

    def __post_init__(self) -> None:
        self.draft = Draft(self.fit_input.conversation, self.fit_input.sizer, self.fit_input.pinned)
        self.draft.offers_recall = self.fit_input.offers_recall
        self.problems = lint.repair(self.draft) if self.repairs else []
        if self.repairs:
            thinking.strip(self.draft, (each for each in self.draft.messages if each.before in self.fit_input.voided))
            thinking.strip_voided(self.draft)

    @property
    def is_compaction(self) -> bool:
        return self.plan is not None

    def answer_stubs(self, *, is_compacting: bool) -> None:
        """Before a compaction every stub gets its original, which may be about to go. Otherwise only a new one does."""
        live, originals = self.draft.live(), self.fit_input.originals
        start = (
            0 if is_compacting else max((n for n, m in enumerate(live) if m.entry.view.role == "assistant"), default=0)
        )
        for n, drafted in enumerate(live[start:], start):
            if not drafted.is_pinned and asking_again.has_a_stub(drafted.entry):
                shown = [each.entry for each in live[:n]]
                earlier = [*(originals() if originals and not is_compacting else ()), *shown]
                if message := asking_again.restored(
                    self.draft.format, earlier, drafted.entry, () if is_compacting else shown
                ):
                    self.draft.replace(drafted, message, "restore")

    def survey(self) -> Survey:
        """Of the draft as a compaction finds it."""
        if self.parts_own_texts:
            part_own_texts(self.draft)
        return Survey(self.draft, self.fit_input.roles)

    def fold_sections(self) -> None:
        """A compaction may remove the notes that told of changed sections, and loses the cache in any case."""
        if self.fit_input.sections not in (None, self.draft.frame.sections):
            self.draft.reframe(replace(self.draft.frame, sections=self.fit_input.sections or ""), "sections")

    def carry_out(self, survey: Survey, plan: Plan, summary: str | None = None) -> None:
        self.plan = plan
        arrange(self.draft, survey, plan, summary)

    def settle(self) -> None:
        """After the last edit: mends what the edits did to the order of the roles, the thinking and the cache marks."""
        draft = self.draft
        thinking.strip(draft, draft.messages if self.plan and self.plan.strips_thinking else ())
        if draft.edits:
            settle_order(draft, "carry")
            thinking.strip_voided(draft)
            keep_cache_marks(draft)

    def next_summary(self) -> Summary | None:
        self._summaries_used += 1
        summaries = self.fit_input.summaries
        return summaries[self._summaries_used - 1] if self._summaries_used <= len(summaries) else None


def summary_wanted(summarizer: str, survey: Survey, messages: Sequence[int], tokens: int) -> SummaryWanted:
    record = {n: text for n in messages if (text := _as_record(survey.entries[n].original))}
    return SummaryWanted(summarizer, record, frozenset(survey.messages[n].index for n in messages), tokens)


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
