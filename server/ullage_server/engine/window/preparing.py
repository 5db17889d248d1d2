"""One call of `context/prepare`: from the last call's records to this call's request and records."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap, takewhile

from ullage_protocol.fitting import Edit
from ullage_server.engine.billing.prices import CacheTerms
from ullage_server.engine.compaction import fit
from ullage_server.engine.compaction.attempt import Attempt, Note, Summary, SummaryWanted
from ullage_server.engine.compaction.stages import Room
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.editing.sizer import SETTLED_MARGIN
from ullage_server.engine.formats.requests import first_index
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Entry, Frame
from ullage_server.engine.session import auto_recall, sections
from ullage_server.engine.session.reminders import Moment, Schedule
from ullage_server.engine.window.gauge import Gauge, estimate_of
from ullage_server.engine.window.history import digest_of
from ullage_server.engine.window.local_servers import optional_tokens
from ullage_server.engine.window.records import Call, Cut, Guidance, Told
from ullage_server.engine.window.schedule import KEPT_TOKENS, Rent, is_a_gain
from ullage_server.engine.window.sending import Sender

_ATTEMPTS = 5
# A budget gives way if it leaves less than the first share free. The limit then leaves the larger of the other two.
_LEAST_FREE, _FREE_ABOVE_THE_BUDGET, _LEAST_FREE_TOKENS = 0.1, 0.25, 4000
_OLD_RESULTS_FOR_A_SUMMARY = 0.25  # of the budget


@dataclass(frozen=True)
class Aim:
    budget: int
    ceiling: float  # what the model can take at all
    low_water: float
    summarizer: str | None = None
    summaries: Sequence[Summary] = ()
    wants_all_that_was_said: bool = False  # the agent is asking for its own summary
    terms: CacheTerms | None = None  # given these, it also compacts within the budget, when that pays
    now: float = 0


@dataclass
class Outcome:
    """A request, and the records that give it again."""

    frame: Frame
    entries: list[Entry]
    call: Call
    cut: Cut | None
    told: Told
    margin: int
    edits: list[Edit] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return self.call.gauge.tokens

    @property
    def padded_tokens(self) -> int:
        return self.tokens + self.margin

    def cached_tokens_lost(self, after: "Outcome", sender: Sender, unseen: int) -> int:
        """Of this request, were `after` sent in its place. The messages from `unseen` on have never been sent."""
        pairs = zip(self.entries, after.entries if after.frame == self.frame else (), strict=False)
        same = len(list(takewhile(lambda pair: pair[0] is pair[1] or pair[0].message == pair[1].message, pairs)))
        lost = [entry for entry in self.entries[same:] if (entry.original.serial or 0) < unseen]
        return round(estimate_of(sender.sizer, lost) * self.call.gauge.ratio)


class Preparing:
    def __init__(
        self, sender: Sender, last: Call, replies_then: int | None, cut: Cut | None, told: Told, guidance: Guidance
    ) -> None:
        """`last` is the call that this history follows. It came after `replies_then` replies, if there is one."""
        self._sender, self._history, self._last, self._told, self._guidance = (
            sender,
            sender.history,
            last,
            told,
            guidance,
        )
        self._replies_then, self._cut = replies_then, cut
        self._repairs = True
        self.frame_changes: Sequence[object] = ()
        self.recall_room = 0
        self.limit: int | None = None  # against which a reminder measures the pressure

    def as_it_stands(self, *, repairs: bool) -> Outcome:
        """With no new compaction: under the last call's cut, if that suits this history."""
        self._repairs, entries = repairs, self._sender.under(self._cut, self._last.cut)
        if entries is None:
            self._cut, self._last = None, replace(self._last, cut="", gauge=self._last.gauge.after_a_cut())
            entries, self._told = list(self._history.entries), replace(self._told, recalled=[])
        # Just after a compaction, another would make no more room.
        limit = self._cut.limit if self._cut and self._cut.length == len(self._history.entries) else math.inf
        return self._outcome(entries, self._cut, self._last, is_new_cut=False, limit=limit)

    def _outcome(
        self, entries: list[Entry], cut: Cut | None, call: Call, *, is_new_cut: bool, limit: float = math.inf
    ) -> Outcome:
        # The system prompt stays as it was sent until the cache is lost in any case.
        is_afresh = is_new_cut or self._replies_then is None or not self._history.replies
        told, current = self._told, self._guidance.sections
        told = Told(self._guidance, current, told.marks) if is_afresh else told
        # The agent may have replaced its last message, so what that recalls is worked out on each try.
        told = replace(told, recalled=[each for each in told.recalled if each[0] < self._history.replies])
        outcome = self._derive(entries, cut, call, told, is_new_cut)
        if self._history.entries[-1].view.role == "assistant":
            return outcome  # nothing may follow a reply that the model is to go on with
        schedule = Schedule(self._guidance.reminders.in_requests.marks | told.marks)
        schedule.rearm_above(outcome.tokens)
        rules = self._guidance.reminders.rules
        due = schedule.due(rules, Moment(self._history.replies, call.compactions, outcome.tokens, self.limit))
        schedule.record(due)
        texts = [*sections.describe_changes(told.guidance.sections, current), *(rules[each].content for each in due)]
        told = replace(told, guidance=self._guidance, marks=schedule.marks)
        notes = [(self._history.replies, marks.enclose(marks.NOTE, marks.defuse("\n\n".join(texts))))] if texts else []
        numbers = self._to_recall(outcome, min(self.recall_room, limit - outcome.padded_tokens)) if cut else []
        if not notes and not numbers:
            return replace(outcome, told=told)
        recalled = [(self._history.replies, numbers)] if numbers else []
        told = replace(told, notes=[*told.notes, *notes], recalled=[*told.recalled, *recalled])
        noted = self._derive(entries, cut, call, told, is_new_cut)
        if notes or is_new_cut or recalled != self._told.recalled[-1:]:
            saved = outcome.tokens - noted.tokens
            noted.edits.append(Edit(kind="note", index=None, tokens_saved=saved, handle=None, rule=None))
        return noted

    def _to_recall(self, outcome: Outcome, room: float) -> list[int]:
        if room <= 0 or not (query := auto_recall.new_words(self._history.entries)):
            return []
        rules = self._sender.sizer.token_rules
        with self._sender.passages() as passages:
            return auto_recall.choose(passages, query, outcome.entries, room / (1 + rules.margin), rules.estimate)

    def _derive(self, entries: list[Entry], cut: Cut | None, call: Call, told: Told, is_new_cut: bool) -> Outcome:
        sender, history, last = self._sender, self._history, self._last
        frame = replace(sender.frame, sections=sections.render(told.in_prompt))
        entries = sender.with_notes(list(entries), [*told.notes, *starmap(sender.recalled_note, told.recalled)])
        frame, entries, repairs = sender.repaired(frame, entries) if self._repairs else (frame, entries, [])
        of_frame = [*self.frame_changes, *filter(None, [frame.sections])]
        earlier_changes, changes = sender.changes(entries, of_frame)
        # Each reply was signed over the request that it answered.
        signed_over = last.earlier_changes if self._replies_then == history.replies else last.changes
        is_stripped = is_new_cut and cut is not None and cut.plan.strips_thinking
        is_void = bool(history.replies) and (earlier_changes != signed_over or is_stripped)
        stripped = len(history.entries) if is_void else min(last.stripped, len(history.entries))
        is_bound = sender.format.binds_thinking(frame, sender.model)
        entries = sender.without_thinking(entries, max(last.refused, stripped if is_bound else 0))
        gauge, margin = self._gauged(frame, entries, is_new_cut or is_void)
        call = replace(call, changes=changes, earlier_changes=earlier_changes, stripped=stripped, gauge=gauge)
        is_new = is_void or changes != last.changes
        return Outcome(
            frame,
            entries,
            replace(call, replies=history.replies, is_answered=False),
            cut,
            told,
            margin,
            repairs if is_new else [],
        )

    def _gauged(self, frame: Frame, entries: list[Entry], is_cut: bool) -> tuple[Gauge, int]:
        sender, history, gauge = self._sender, self._history, self._last.gauge
        rules, sizer = sender.sizer.token_rules, sender.sizer
        name = digest_of(repr(rules))
        gauge = gauge if gauge.rules == name and rules.adapts else Gauge(rules=name)
        estimate = sender.frame_tokens(frame) + estimate_of(sizer, entries)
        gauge = replace(gauge, estimate=estimate, is_lasting=gauge.is_lasting and self._last.is_lasting)
        start = history.end_of(gauge.replies_then) if gauge.prompt else len(history.entries)
        if is_cut:
            gauge = gauge.after_a_cut()
        elif gauge.replies_then < history.replies and not self._last.served:  # a template rewrites the reply
            reply = [
                e for e in history.entries[start : history.end_of(gauge.replies_then + 1)] if e.view.role == "assistant"
            ]
            gauge = gauge.with_reply(
                estimate_of(sizer, reply), has_thinking=any(e.view.of_kind("thinking") for e in reply)
            )
        tail = next(
            (n + 1 for n in range(len(entries) - 1, -1, -1) if (entries[n].original.serial or start) < start), 0
        )
        unmeasured = estimate_of(sizer, entries[tail:]) if gauge.is_cut_since else gauge.estimate - gauge.estimate_then
        optional = optional_tokens(sizer, entries, tail if gauge.prompt and not gauge.is_cut_since else 0)
        added = estimate - self._last.gauge.estimate
        return replace(gauge, added=added or gauge.added, optional=optional), gauge.margin(rules, unmeasured)

    def within(self, aim: Aim, before: Outcome, name_of: Callable[[Cut], str]) -> Outcome | SummaryWanted:
        """`before`, or a new compaction if the budget needs one or if it pays."""
        frame = round(self._sender.frame_tokens(before.frame) * before.call.gauge.ratio)
        rent = replace(self._last.rent, kept=max(self._last.rent.kept, frame + KEPT_TOKENS))
        if self._replies_then is not None and self._replies_then < self._history.replies:
            rent = rent.after(before.tokens)
        is_needed, history = self._must_compact(before, aim), self._history
        is_between_turns = history.last_words() >= history.points[-1].start
        is_due = (
            aim.terms is not None
            and not aim.wants_all_that_was_said
            and not (before.cut and before.cut.length == len(history.entries))
            and rent.is_due(aim.terms, aim.now, tokens=before.tokens, frame=frame, is_between_turns=is_between_turns)
        )
        outcome = before
        if is_due and not is_needed and not is_a_gain(before.tokens, least := self._least_kept(before), frame):
            rent = Rent(0, least)  # most of it is what cannot be had again
        elif is_needed or is_due:
            if isinstance(compacted := self._compacted(aim, name_of), SummaryWanted):
                return compacted
            outcome, rent = compacted, Rent(0, compacted.tokens)
        outcome.call = replace(outcome.call, rent=replace(rent, at=aim.now) if aim.terms else Rent())
        return outcome

    def _least_kept(self, before: Outcome) -> int:
        attempt = self._sender.attempt(before.frame, len(self._history.entries), self._guidance.pins)
        survey = attempt.survey()
        padded = fit.floor_of(attempt, survey) + KEPT_TOKENS + fit.words_of(attempt, survey)
        return before.call.gauge.after_a_cut().tokens_for(padded / (1 + self._sender.sizer.token_rules.margin))

    def _must_compact(self, outcome: Outcome, aim: Aim) -> bool:
        cut = outcome.cut
        if aim.wants_all_that_was_said and not (
            cut and cut.length == len(self._history.entries) and cut.limit > cut.budget
        ):
            return cut is not None or outcome.padded_tokens > aim.ceiling
        # Where the budget had to give way, it would otherwise compact on every call.
        limit = max(aim.budget, min(cut.limit, aim.ceiling)) if cut and cut.budget == aim.budget else aim.budget
        is_tried = (
            cut is not None
            and (cut.length, cut.budget) == (len(self._history.entries), aim.budget)
            and cut.limit <= limit  # or else a refusal has lowered the ceiling
        )
        return outcome.padded_tokens > limit and not (is_tried and outcome.call.gauge == self._last.gauge)

    def _compacted(self, aim: Aim, name_of: Callable[[Cut], str]) -> Outcome | SummaryWanted:
        """The smallest request that has room to work in, if the budget cannot be met."""
        sender, history, guidance = self._sender, self._history, self._guidance
        frame = replace(sender.frame, sections=sections.render(guidance.sections))
        rules, gauge = sender.sizer.token_rules, self._gauged(frame, [], is_cut=True)[0]
        # A draft adds the whole margin to everything, though most of it may have been measured.
        padding = (1 + rules.margin) / (1 + SETTLED_MARGIN) if gauge.prompt else 1
        reminders = sum(rules.estimate(rule.content) + 20 for rule in guidance.reminders.rules.values())
        limit, slack = 0, 0.0
        for number in range(_ATTEMPTS):
            attempt = sender.attempt(frame, len(history.entries), guidance.pins)
            attempt.fit_input.summaries = aim.summaries
            survey = attempt.survey()
            limit = limit or _limit(aim, gauge.tokens_for(fit.floor_of(attempt, survey) / padding) + reminders)
            room = Room(max(0, padding * gauge.estimate_for(limit - reminders - slack)), may_clip_requests=True)
            low_water = gauge.estimate_for(aim.low_water * limit) * padding / max(1, room.limit)
            room = replace(room, low_water=max(0, min(1, low_water)))
            if aim.terms and not aim.wants_all_that_was_said:
                keep = KEPT_TOKENS / gauge.ratio * (1 + rules.margin) + fit.words_of(attempt, survey)
                room = replace(room, keep=keep)
            if aim.wants_all_that_was_said:
                room = replace(room, low_water=1, most_fetchable=_OLD_RESULTS_FOR_A_SUMMARY * aim.budget)
            summary = fit.compact(attempt, survey, room, aim.summarizer)
            if attempt.wanted:
                return self._only_what_is_new(attempt.wanted)
            assert attempt.plan
            plan, summarised = attempt.plan, history.mark_for_a_summary(attempt.plan.end) if summary else ""
            cut = Cut(
                plan, len(history.entries), sender.shape_of(plan), aim.budget, limit, summary, summarised, guidance.pins
            )
            sender.keep_head(attempt, cut, name := name_of(cut))
            call = replace(self._last, cut=name, compactions=self._last.compactions + 1)
            outcome = self._outcome(sender.under(cut, name) or [], cut, call, is_new_cut=True, limit=limit)
            if (excess := outcome.padded_tokens - limit) <= 0 or slack >= limit:
                break
            slack = fit.aim_lower(slack, excess, limit, is_last=number == _ATTEMPTS - 2)
        outcome.edits, outcome.notes = [*self._new_edits(attempt), *outcome.edits], attempt.notes
        if excess > 0 or (limit > aim.budget and not aim.wants_all_that_was_said):
            outcome.notes.append(_over_budget(aim, outcome, sender.frame_tokens(frame) * gauge.ratio, excess > 0))
        return outcome

    def _was_gone(self, n: int | None) -> bool:
        return bool(self._cut and n is not None and n < self._cut.plan.end and n not in self._cut.plan.kept)

    def _new_edits(self, attempt: Attempt) -> list[Edit]:
        first = first_index(attempt.draft.conversation)
        return [edit for edit in attempt.draft.edits if edit.index is None or not self._was_gone(edit.index - first)]

    def _only_what_is_new(self, wanted: SummaryWanted) -> SummaryWanted:
        """The last summary stands for what had gone before."""
        if not (self._cut and self._cut.summary):
            return wanted
        new = {n: text for n, text in wanted.record.items() if not self._was_gone(n)}
        return replace(wanted, record={-1: f"Note: {marks.SUMMARY_OPENING}{self._cut.summary}", **new})


def _limit(aim: Aim, floor: int) -> int:
    if aim.wants_all_that_was_said:
        return int(min(aim.ceiling, 10**9))
    if floor <= (1 - _LEAST_FREE) * aim.budget:
        return aim.budget
    free = max(_FREE_ABOVE_THE_BUDGET * aim.budget, _LEAST_FREE_TOKENS)
    return max(aim.budget, math.floor(min(aim.ceiling, floor + free)))


def _over_budget(aim: Aim, outcome: Outcome, frame: float, is_over_the_window: bool) -> Note:
    cause = "the system prompt and the tools take" if frame > aim.budget / 2 else "the latest message takes"
    size = frame if frame > aim.budget / 2 else outcome.tokens - frame
    remedy = (
        "use a model with a larger window"
        if is_over_the_window or aim.ceiling < 1.5 * aim.budget
        else "raise the budget"
    )
    return Note(
        "overBudget",
        f"The budget of {aim.budget:,} tokens cannot be met: {cause} about {size:,.0f}. "
        f"ullage sends the smallest request that it can work with. Make that smaller, or {remedy}.",
    )


def ceiling_of(reading: Reading) -> float:
    """The most that the model takes, without the reserve."""
    window = reading.window()[0]
    ceiling = window - reading.room_for_reply(window) if window else math.inf
    return min(ceiling, math.inf if reading.cap is None else reading.cap)
