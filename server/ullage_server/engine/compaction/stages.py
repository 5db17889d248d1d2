"""The stages of a fit, from the cheapest loss to the dearest."""

from collections.abc import Callable, Iterator
from functools import partial

from ullage_server.engine.compaction import redundant, shorten
from ullage_server.engine.compaction.attempt import Attempt, Summary, is_covered, summary_wanted
from ullage_server.engine.compaction.digest.render import most_useful_tokens
from ullage_server.engine.compaction.protection import Protection
from ullage_server.engine.compaction.strategies import SUMMARY_TOKENS
from ullage_server.engine.editing import thinking
from ullage_server.engine.editing.groups import MessageGroup, drop_group, groups_of
from ullage_server.engine.messages.drafted import DraftMessage

# As shares of the budget.
_SUMMARY = 1 / 8
_OVERSIZED = 1 / 8
_SOLVED_PASTE = 1 / 40
_BULKY_CALL = 1 / 16
_LARGE_STEP = 1 / 4
_WORKING_ROOM = 0.15
_CLIPPED_REQUEST = 1 / 4
# Of the room that the protected messages leave: the digest's share, which is less in a large budget.
_DIGEST, _DIGEST_OF_A_LARGE_BUDGET, _DIGEST_TOKENS = 0.7, 0.25, 4000
# Of the room that is then left for steps: the share of the newest, which keep their results.
_VERBATIM_TAIL = 0.25

Edits = Iterator[Callable[[], None]]


class Stages:
    """Edits one attempt's draft until it is within `limit`."""

    def __init__(self, attempt: Attempt, limit: float, low_water: float, summarizer: str | None) -> None:
        self.attempt, self.draft = attempt, attempt.draft
        self.limit, self.low_water, self.summarizer = limit, low_water, summarizer
        self.protection = Protection(self.draft, _LARGE_STEP * limit)
        self.unseen = self.protection.unseen

    def run(self) -> None:
        draft, attempt = self.draft, self.attempt
        if self._make_the_unseen_fit() and draft.excess_over(self.limit) <= 0:
            return  # with luck, nothing that was sent has changed
        attempt.fold_sections()
        thinking.strip(draft, draft.messages)
        carried = sum(draft.sizer.entry(drafted.entry).padded_tokens for drafted in attempt.take_digests())
        summary = attempt.next_summary() if self.summarizer else Summary(None)
        if summary and summary.text:
            self._use_summary(summary)
        self._until(self.limit / 2, self._clip_a_long_last_reply())
        fixed = self._tokens_that_stay() + sum(group.padded_tokens for group in self._dropped_last())
        target = self.limit * self.low_water
        if fixed > target - _WORKING_ROOM * self.limit:
            # The low-water mark would leave nothing else, though the budget has room.
            target = min(self.limit, max(target, (fixed + self.limit) / 2))
        self._until(target - carried, self._remove_what_is_redundant())
        if draft.padded_tokens <= target and not carried and not attempt.has_dropped:
            return  # nothing is lost, so no digest is needed
        digest_room = self._digest_room(carried, max(0, target - fixed), target)
        summary_room = 0 if summary else min(SUMMARY_TOKENS, _SUMMARY * self.limit, max(0, target - fixed) / 4)
        aim = target - digest_room - summary_room
        self._until(aim, self._drop(self._too_old_to_keep(aim - fixed)))
        self._until(aim, self._clip_what_is_oversized())
        older, recent = self._older_and_recent(_VERBATIM_TAIL * (aim - fixed))
        for stage in (
            self._clear(older),
            self._drop(older),
            self._clear(recent),
            self._drop(recent),
            self._cut("summary", aim),
        ):
            self._until(aim, stage)
        self._until(self.limit, self._last_resorts())
        gone = [each for each in draft.messages if each.is_gone and each.edits and each.edits[-1].kind == "drop"]
        if summary is None and gone and draft.padded_tokens <= self.limit:
            summaries = [group.messages[0] for group in self._others("summary")]
            attempt.wanted = summary_wanted(self.summarizer or "", [*summaries, *gone], int(summary_room))
            return
        attempt.add_digest(min(max(digest_room, target - draft.padded_tokens), self.limit - draft.padded_tokens))

    def _until(self, padded_tokens: float, edits: Edits) -> None:
        while self.draft.padded_tokens > padded_tokens and (edit := next(edits, None)):
            edit()

    def _others(self, *kinds: str) -> list[MessageGroup]:
        stays, last = self.protection.stays, self.protection.drop_last
        return [
            each
            for each in groups_of(self.draft)
            if each.kind in kinds and not stays(each) and last.isdisjoint(each.messages)
        ]

    def _dropped_last(self) -> list[MessageGroup]:
        last = self.protection.drop_last
        return [
            each
            for each in groups_of(self.draft)
            if not last.isdisjoint(each.messages) and not self.protection.stays(each)
        ]

    def _editable(self, groups: list[MessageGroup]) -> list[DraftMessage]:
        spared = self.protection.protected | self.protection.drop_last
        messages = (drafted for group in groups for drafted in group.messages)
        return [each for each in messages if not each.is_pinned and not each.is_gone and each not in spared]

    def _history(self) -> list[MessageGroup]:
        return [group for group in groups_of(self.draft) if group.kind in ("step", "note", "user")]

    def _tokens_that_stay(self) -> float:
        may_go = (group for group in groups_of(self.draft) if not self.protection.stays(group))
        return self.draft.padded_tokens - sum(group.padded_tokens for group in may_go)

    def _make_the_unseen_fit(self) -> bool:
        """Only if it alone breaks the budget. It then leaves the rest up to half of the room."""
        if self._tokens_that_stay() <= self.limit:
            return False
        self.unseen.shrink_reply(_LARGE_STEP * self.limit)
        self._until_what_stays_fits(self._clip_requests_that_were_seen())
        fixed, new = self._tokens_that_stay(), self.unseen.padded_tokens
        if new and fixed > self.limit:
            room, rest = self.limit - (fixed - new), self.draft.padded_tokens - fixed
            self.unseen.clip(new - max(room - rest, room / 2))
        return True

    def _until_what_stays_fits(self, edits: Edits) -> None:
        """With the new results at their smallest."""
        while self._tokens_that_stay() - self.unseen.spare_tokens > self.limit and (edit := next(edits, None)):
            edit()

    def _clip_requests_that_were_seen(self) -> Edits:
        """A session cannot take a message back, so one that is over the budget would stop it for good."""
        messages = self.draft.sent() if self.draft.conversation.kind == "session" else []
        for drafted in sorted(messages[:-1], key=lambda each: -each.padded_tokens):
            is_large = drafted.padded_tokens > _CLIPPED_REQUEST * self.limit and not drafted.entry.view.of_kind(
                "result"
            )
            if drafted in self.protection.requests and is_large and not drafted.is_pinned:
                self.attempt.notes.append(
                    f"Message {drafted.index} did not fit, so it was clipped. Recall gives it back."
                )
                yield partial(shorten.clip_message, self.draft, drafted, _CLIPPED_REQUEST * self.limit)

    def _use_summary(self, summary: Summary) -> None:
        for group in self._others("step", "note", "user", "summary"):
            if is_covered(group, summary):
                drop_group(self.draft, group)
        drafted = self.attempt.add_summary(summary.text or "")
        if drafted.padded_tokens > 2 * _SUMMARY * self.limit:
            shorten.clip_message(self.draft, drafted, 2 * _SUMMARY * self.limit)

    def _digest_room(self, carried: float, free: float, target: float) -> float:
        """In proportion to what has to go."""
        gone = sum(edit.tokens_saved for edit in self.draft.edits if edit.kind == "drop")
        wanted = carried + 100 + (gone + max(0, self.draft.padded_tokens + carried - target)) / 2
        useful = most_useful_tokens(self.attempt.fit_input.memory)
        return min(wanted, useful, _DIGEST * free, _DIGEST_TOKENS + _DIGEST_OF_A_LARGE_BUDGET * free)

    def _clip_a_long_last_reply(self) -> Edits:
        for group in self._dropped_last():
            if group.kind == "step" and group.padded_tokens > _LARGE_STEP * self.limit:
                yield from (
                    partial(shorten.clip_reply_text, self.draft, each, _LARGE_STEP * self.limit)
                    for each in group.messages
                )

    def _remove_what_is_redundant(self) -> Edits:
        editable = self._editable(self._history())
        superseded = redundant.superseded_results(self.draft.sent(), self.attempt.fit_input.tool_roles)
        cap = max(200, _SOLVED_PASTE * self.limit)
        for drafted in editable:
            view = drafted.entry.view
            if drafted in superseded:
                yield partial(shorten.clear_superseded, self.draft, drafted, superseded[drafted])
            elif drafted.tokens > cap and redundant.is_spent_output(view):
                yield partial(shorten.clip_message, self.draft, drafted, cap)

    def _clip_what_is_oversized(self) -> Edits:
        draft, cap = self.draft, _OVERSIZED * self.limit
        for drafted in (each for each in self._editable(self._history()) if each.tokens > cap):
            view = drafted.entry.view
            counts = zip(view.parts, draft.sizer.running_count.part_counts.part_tokens(drafted.entry), strict=False)
            if caps := {n: cap for n, (part, size) in enumerate(counts) if part.kind == "result" and size > cap}:
                yield partial(shorten.clip_results, draft, drafted, caps)
            elif view.is_users_side and not view.of_kind("result"):
                yield partial(shorten.clip_message, draft, drafted, cap)

    def _too_old_to_keep(self, room: float) -> list[MessageGroup]:
        """Those that would go even if every result were cleared. Dropping them at once saves the work of clearing."""
        groups, bulky = self._history(), _BULKY_CALL * self.limit
        cut = len(groups)
        while cut and room >= 0:
            cut -= 1
            replies = (each for each in self._editable([groups[cut]]) if each.entry.view.role == "assistant")
            room -= sum(each.padded_tokens for each in replies if each.tokens <= bulky)
        return groups[:cut]

    def _older_and_recent(self, room: float) -> tuple[list[MessageGroup], list[MessageGroup]]:
        groups = self._history()
        cut = len(groups)
        while cut and (room := room - sum(each.padded_tokens for each in self._editable([groups[cut - 1]]))) >= 0:
            cut -= 1
        return groups[:cut], groups[cut:]

    def _clear(self, groups: list[MessageGroup]) -> Edits:
        """The calls stay whole unless they are bulky, since they show what was done and how."""
        for drafted in self._editable(groups):
            if drafted.entry.view.role != "assistant":
                yield partial(shorten.clear_results, self.draft, drafted)
            elif drafted.tokens > _BULKY_CALL * self.limit:
                yield partial(shorten.clear_arguments, self.draft, drafted)

    def _drop(self, groups: list[MessageGroup]) -> Edits:
        """Oldest first, so what the user wrote long ago goes into the digest before any recent step goes."""
        stays, last = self.protection.stays, self.protection.drop_last
        for group in groups:
            if not stays(group) and last.isdisjoint(group.messages):
                yield partial(drop_group, self.draft, group)
                for drafted in group.messages:  # what the user wrote beside the step's results
                    if not drafted.is_gone and drafted not in self.protection.requests:
                        yield partial(self.draft.drop, drafted)

    def _cut(self, kind: str, aim: float) -> Edits:
        yield from self._clip_then_drop(self._others(kind), aim)

    def _clip_then_drop(self, groups: list[MessageGroup], aim: float) -> Edits:
        """A long text is clipped before any short one goes."""
        least, growth = _OVERSIZED * self.limit, 1 + self.draft.sizer.token_rules.margin
        for drafted in sorted((group.messages[0] for group in groups), key=lambda drafted: -drafted.padded_tokens):
            if drafted.padded_tokens > least and drafted.entry.view.is_users_side:
                tokens = max(least, drafted.padded_tokens - (self.draft.padded_tokens - aim)) / growth * 0.95 - 10
                yield partial(shorten.clip_message, self.draft, drafted, tokens)
        yield from (partial(drop_group, self.draft, group) for group in groups)

    def _last_resorts(self) -> Edits:
        draft = self.draft
        for group in self.protection.sharing_a_request:
            if not group.is_held and group.messages[-1] not in self.unseen.messages and not group.messages[0].is_gone:
                yield partial(drop_group, draft, group)
        yield from self._clip_then_drop(self._dropped_last(), self.limit)
        yield partial(self.unseen.shrink_reply, 0)
        yield lambda: self.unseen.clip(draft.padded_tokens - self.limit)
