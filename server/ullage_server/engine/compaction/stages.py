"""The stages of a fit, from the cheapest loss to the dearest."""

from collections.abc import Callable, Iterator
from functools import partial

from ullage_server.engine.compaction import shorten
from ullage_server.engine.compaction.attempt import Attempt, Summary, ask_for_summary, is_covered
from ullage_server.engine.compaction.strategies import SUMMARY_TOKENS
from ullage_server.engine.compaction.unseen_results import UnseenResults
from ullage_server.engine.editing import thinking
from ullage_server.engine.editing.groups import MessageGroup, drop_group, groups_of, sent_together, user_requests
from ullage_server.engine.messages.drafted import DraftMessage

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
    """Edits one attempt's draft until it is within `limit`."""

    def __init__(self, attempt: Attempt, limit: float, low_water: float, summarizer: str | None) -> None:
        self.attempt, self.draft = attempt, attempt.draft
        self.limit, self.low_water, self.summarizer = limit, low_water, summarizer
        self.unseen = UnseenResults(self.draft)
        groups, requests = groups_of(self.draft), user_requests(self.draft)
        protected = {*requests[:1], *requests[-1:], *self.unseen.messages}
        # A request may share a message with results. Their step stays whole for its sake, unless it is large.
        self.for_a_request = [
            u for u in groups if u.kind == "step" and protected & set(u.messages) - set(self.unseen.messages)
        ]
        for group in self.for_a_request:
            if group.padded_tokens > _LARGE_STEP * limit and group.messages[-1] not in self.unseen.messages:
                protected -= set(group.messages)
        self.protected, self.requests = protected, {*requests[:1], *requests[-1:]}
        # These go only if nothing else can.
        self.drop_last = {group.messages[0] for group in sent_together(groups, requests) if not self._stays(group)}

    def run(self) -> None:
        draft = self.draft
        if self._make_the_unseen_fit() and draft.excess_over(self.limit) <= 0:
            return  # with luck, nothing that was sent has changed
        self.attempt.fold_sections()
        thinking.strip(draft, draft.messages)
        earlier = self.attempt.take_digests()
        summary = self.attempt.next_summary() if self.summarizer else Summary(None)
        if summary and summary.text:
            self._use_summary(summary)
        fixed = self._tokens_that_stay() + sum(drafted.padded_tokens for drafted in self.drop_last)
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
        gone = [
            drafted
            for drafted in draft.messages
            if drafted.is_gone and drafted.edits and drafted.edits[-1].kind == "drop"
        ]
        if summary is None and gone and draft.padded_tokens <= self.limit:
            older = [group.messages[0] for group in self._others("summary")]
            raise ask_for_summary(self.summarizer or "", [*older, *gone], int(summary_room))
        room = min(
            _DIGEST * self.limit, max(digest_room, target - draft.padded_tokens), self.limit - draft.padded_tokens
        )
        self.attempt.add_digest(earlier, room)

    def _until(self, padded_tokens: float, edits: Edits) -> None:
        while self.draft.padded_tokens > padded_tokens and (edit := next(edits, None)):
            edit()

    def _stays(self, group: MessageGroup) -> bool:
        is_request = group.kind == "user" and group.messages[0] in self.requests
        return group.is_held or is_request or not self.protected.isdisjoint(group.messages)

    def _others(self, *kinds: str) -> list[MessageGroup]:
        return [
            u
            for u in groups_of(self.draft)
            if u.kind in kinds and not self._stays(u) and u.messages[0] not in self.drop_last
        ]

    def _tokens_that_stay(self) -> float:
        return self.draft.padded_tokens - sum(
            group.padded_tokens for group in groups_of(self.draft) if not self._stays(group)
        )

    def _make_the_unseen_fit(self) -> bool:
        """Only if it alone breaks the budget. It then leaves the rest up to half of the room."""
        if self._tokens_that_stay() <= self.limit:
            return False
        self.unseen.shrink_reply(_LARGE_STEP * self.limit)
        fixed, new = self._tokens_that_stay(), self.unseen.padded_tokens
        if new and fixed > self.limit:
            room, rest = self.limit - (fixed - new), self.draft.padded_tokens - fixed
            self.unseen.clip(new - max(room - rest, room / 2))
        return True

    def _use_summary(self, summary: Summary) -> None:
        for group in self._others("step", "note", "user", "summary"):
            if is_covered(group, summary):
                drop_group(self.draft, group)
        drafted = self.attempt.add_summary(summary.text or "")
        if drafted.padded_tokens > 2 * _SUMMARY * self.limit:
            shorten.clip_message(self.draft, drafted, 2 * _SUMMARY * self.limit)

    def _digest_room(self, earlier: list[DraftMessage], fixed: float, target: float) -> float:
        """In proportion to what has to go, and not all of the room that users' messages need."""
        carried = sum(self.draft.sizer.entry(drafted.entry).padded_tokens for drafted in earlier)
        gone = sum(edit.tokens_saved for edit in self.draft.edits if edit.kind == "drop")
        wanted = carried + 100 + (gone + max(0, self.draft.padded_tokens + carried - target)) / 4
        free, requests = max(0, target - fixed), sum(group.padded_tokens for group in self._others("user", "summary"))
        return min(wanted, _DIGEST * self.limit, max(free - requests, 0.6 * free))

    def _edits_to_steps(self, room: float) -> Edits:
        draft, cap = self.draft, _OVERSIZED * self.limit
        steps = [
            u for u in groups_of(draft) if u.kind in ("step", "note") and u.messages[-1] not in self.unseen.messages
        ]
        for group in steps:
            for drafted in (drafted for drafted in self._editable(group) if drafted.tokens > cap):
                counts = zip(
                    drafted.entry.view.parts,
                    draft.sizer.running_count.part_counts.part_tokens(drafted.entry),
                    strict=False,
                )
                if group.kind == "note":
                    yield partial(shorten.clip_message, draft, drafted, cap)
                elif caps := {n: cap for n, (part, size) in enumerate(counts) if part.kind == "result" and size > cap}:
                    yield partial(shorten.clip_results, draft, drafted, caps)
        cut, room = len(steps), _VERBATIM_TAIL * (room - sum(u.padded_tokens for u in self._others("user", "summary")))
        while cut and (room := room - steps[cut - 1].padded_tokens) >= 0:
            cut -= 1
        for zone in (steps[:cut], steps[cut:]):
            for drafted in (drafted for group in zone for drafted in self._editable(group)):
                yield partial(
                    shorten.clear_arguments if drafted.entry.view.role == "assistant" else shorten.clear_results,
                    draft,
                    drafted,
                )
            yield from (partial(drop_group, draft, group) for group in zone if not self._stays(group))

    def _editable(self, group: MessageGroup) -> list[DraftMessage]:
        return [
            drafted
            for drafted in group.messages
            if not drafted.is_pinned and not drafted.is_gone and drafted not in self.protected
        ]

    def _edits_to_messages(self, messages: list[MessageGroup], aim: float) -> Edits:
        """A long paste is cut before any short instruction goes."""
        least, growth = _OVERSIZED * self.limit, 1 + self.draft.sizer.token_rules.margin
        for drafted in sorted((group.messages[0] for group in messages), key=lambda drafted: -drafted.padded_tokens):
            if drafted.padded_tokens > least:
                tokens = max(least, drafted.padded_tokens - (self.draft.padded_tokens - aim)) / growth * 0.95 - 10
                yield partial(shorten.clip_message, self.draft, drafted, tokens)
        yield from (partial(drop_group, self.draft, group) for group in messages)

    def _last_resorts(self) -> Edits:
        draft = self.draft
        for group in self.for_a_request:
            if not group.is_held and group.messages[-1] not in self.unseen.messages and not group.messages[0].is_gone:
                yield partial(drop_group, draft, group)
        yield from self._edits_to_messages(
            [MessageGroup("user", [drafted]) for drafted in draft.live() if drafted in self.drop_last], self.limit
        )
        yield partial(self.unseen.shrink_reply, 0)
        yield lambda: self.unseen.clip(draft.padded_tokens - self.limit)
