"""The request to send, derived from the history, a cut and the notes. The same three always give the same bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_protocol.fitting import Edit
from ullage_server.engine.compaction import asking_again
from ullage_server.engine.compaction.attempt import Attempt, FitInput
from ullage_server.engine.compaction.fit import check_something_is_left
from ullage_server.engine.compaction.plan import Plan
from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.counting.token_rules import TokenRules
from ullage_server.engine.editing import lint, thinking
from ullage_server.engine.editing.order import settle_order, with_note
from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.formats.cache_lifetime import lifetime_of
from ullage_server.engine.messages.calls import ToolRoles
from ullage_server.engine.messages.conversation import Conversation, Entry, Frame
from ullage_server.engine.session import auto_recall
from ullage_server.engine.session.passages import Passages
from ullage_server.engine.window.history import History, digest_of
from ullage_server.engine.window.records import Cut

_MOST_HEADS = 12


class Head(NamedTuple):
    """What a cut makes of the start of a history. The messages from `reach` on follow as they are."""

    entries: list[Entry]
    reach: int
    exact: str  # the hash of the history as far as that


class Repaired(NamedTuple):
    frame: Frame
    entries: list[Entry]
    edits: list[Edit]


@dataclass
class Memo:
    """What the last calls of a conversation derived. Losing it costs time, and changes nothing."""

    heads: dict[object, Head] = field(default_factory=dict)
    valid: tuple[Frame, list[Entry]] | None = None
    frame_tokens: tuple[object, int] | None = None
    passages: list[Passages] = field(default_factory=list)  # one, which a call takes out while it uses it


class Sender:
    """For one call."""

    def __init__(self, history: History, memo: Memo, frame: Frame, model: str | None, rules: TokenRules) -> None:
        self.history, self.format, self._memo, self.frame, self.model = history, history.format, memo, frame, model
        self.roles: ToolRoles = {}
        self.offers_recall = False
        count = RunningCount(rules, self.format)
        count.part_counts.deferred = {tool.name: tool for tool in self.format.deferred_tools(frame.fields)}
        self.sizer = Sizer(count, self.conversation(frame, []), model)

    def conversation(self, frame: Frame, entries: list[Entry]) -> Conversation:
        return Conversation(self.format.name, "session", frame, entries, model=self.model)

    def frame_tokens(self, frame: Frame) -> int:
        key, first = (frame, self.sizer.token_rules), self.history.entries[0]
        if not (known := self._memo.frame_tokens) or known[0] != key:
            known = self._memo.frame_tokens = key, sum(self.sizer.frame(frame, first).parts.values())
        return known[1]

    def cache_seconds(self) -> int | None:
        marked = self.history.given[self.history.marked[-1]] if self.history.marked else None
        return lifetime_of(self.format, self.frame, marked, self.model or "")

    def attempt(self, frame: Frame, length: int, pins: list[int]) -> Attempt:
        """A draft of the first `length` messages. Each stub has its original, since that may be about to go."""
        entries = self._answered(self.history.entries[:length], 0, None)
        pinned = frozenset(entries[n] for n in pins if n < len(entries))
        conversation = self.conversation(frame, entries)
        fit_input = FitInput(conversation, self.sizer, pinned, offers_recall=self.offers_recall, tool_roles=self.roles)
        return Attempt(fit_input, repairs=False, parts_own_texts=False)

    def _answered(self, entries: list[Entry], start: int, cut_name: str | None) -> list[Entry]:
        """With the originals in place of the stubs from `start` on. Under a cut, only those that it removed."""
        history, offset = self.history, len(entries) - len(self.history.entries) if cut_name else 0
        for n in (n for n in range(start, len(entries) - offset) if history.reads[n].looks_back):
            entry, key = history.entries[n], ("answered", cut_name)
            if key not in entry.derived:
                shown = entries[: n + offset] if cut_name else ()
                message = asking_again.restored(self.format, history.entries[:n], entry, shown)
                entry.derived[key] = message and replace(self.format.entry(message), origin=entry)
            entries[n + offset] = entry.derived[key] or entries[n + offset]
        return entries

    def shape_of(self, plan: Plan) -> str:
        """A plan suits any history that has the same kinds of message in the same places."""
        views = (entry.view for entry in self.history.entries[: plan.end])
        kinds = (
            [part.kind for part in view.parts]
            if plan.kept.get(n)
            else [view.is_users_side, bool(view.of_kind("result"))]
            for n, view in enumerate(views)
        )
        return digest_of(*kinds)

    def under(self, cut: Cut | None, name: str) -> list[Entry] | None:
        """None if the cut does not suit this history."""
        history = self.history
        if cut is None:
            return list(history.entries)
        length = min(cut.length, len(history.entries))
        head = self._memo.heads.get(self._head_key(name))
        if head is None or head.exact != history.name_at(min(head.reach + 1, cut.length)):
            is_summary_stale = cut.summary is not None and not history.suits_a_summary(cut.plan.end, cut.summarised)
            if cut.plan.end > length or is_summary_stale or cut.shape != self.shape_of(cut.plan):
                return None
            attempt = self.attempt(Frame(self.frame.fields), length, cut.pins)
            attempt.carry_out(attempt.survey(), cut.plan, cut.summary)
            head = self.keep_head(attempt, cut, name)
        return self._answered([*head.entries, *history.entries[head.reach :]], max(head.reach, length), name)

    def _head_key(self, name: str) -> object:
        return name, self.model, self.offers_recall, tuple(self.roles.items())

    def keep_head(self, attempt: Attempt, cut: Cut, name: str) -> Head:
        """Of an attempt that has carried out the cut's plan."""
        settle_order(attempt.draft, "carry")
        entries, reach = [drafted.entry for drafted in attempt.draft.live()], len(attempt.draft.conversation.entries)
        while entries and reach and entries[-1] is self.history.entries[reach - 1]:
            entries, reach = entries[:-1], reach - 1
        head = Head(entries, reach, self.history.name_at(min(reach + 1, cut.length)))
        self._memo.heads = dict([*list(self._memo.heads.items())[1 - _MOST_HEADS :], (self._head_key(name), head)])
        return head

    @contextmanager
    def passages(self) -> Iterator[Passages]:
        """Of the history up to its last reply."""
        try:
            passages = self._memo.passages.pop()
        except IndexError:
            passages = Passages()
        passages.follow(self.history.entries[: self.history.end_of_the_last_reply()])
        yield passages
        self._memo.passages[:] = [passages]

    def recalled_note(self, replies: int, numbers: list[int]) -> tuple[int, str]:
        # Histories that differ earlier on can share this entry.
        end = self.history.end_of(replies)
        known, key = self.history.entries[end - 1].derived, ("recalled", self.history.name_at(end), *numbers)
        if key not in known:
            with self.passages() as passages:
                known[key] = auto_recall.note_of(passages.all, numbers)
        return replies, known[key]

    def with_notes(self, entries: list[Entry], notes: list[tuple[int, str]]) -> list[Entry]:
        """Each where the model first saw it: just before the reply that followed."""
        history, offset = self.history, len(entries) - len(self.history.entries)
        by_place: dict[int, list[str]] = {}
        for replies, text in notes:
            by_place.setdefault(replies, []).append(text)
        for replies, texts in sorted(by_place.items(), reverse=True):
            end = history.end_of(replies) + offset
            start = next((n + 1 for n in range(end - 1, -1, -1) if entries[n].view.role == "assistant"), 0)
            if start < end:
                key, tail = ("notes", *texts, self.model, *entries[start:end]), entries[start:end]
                if key not in entries[end - 1].derived:
                    for text in texts:
                        tail = with_note(self.format, tail, text, self.model)
                    entries[end - 1].derived[key] = tail
                entries[start:end] = entries[end - 1].derived[key]
        return entries

    def repaired(self, frame: Frame, entries: list[Entry]) -> Repaired:
        conversation, valid = self.conversation(frame, entries), self._memo.valid
        is_longer = valid and valid[0] == frame and valid[1] == entries[: len(valid[1])]
        if not (
            valid
            and is_longer
            and lint.LintProgress.after(valid[1]).are_valid(entries[len(valid[1]) :], conversation, self.sizer)
        ):
            attempt = Attempt(FitInput(conversation, self.sizer, offers_recall=self.offers_recall), repairs=False)
            lint.repair(attempt.draft)
            check_something_is_left(attempt)
            if edits := attempt.draft.edits:
                return Repaired(attempt.draft.frame, [drafted.entry for drafted in attempt.draft.live()], edits)
        self._memo.valid = frame, entries
        return Repaired(frame, entries, [])

    def changes(self, entries: list[Entry], of_frame: object) -> tuple[str, str]:
        """Hashes of all that differs from the history: before the last reply, and in the whole request."""
        history, changed, earlier, expected = self.history, [of_frame] if of_frame else [], None, 0
        reads, last_reply = history.reads, history.points[-1].start if history.replies else 0
        for entry in entries:
            n = entry.serial if entry.origin is None else entry.origin.serial
            if n is not None and n != expected:
                changed.append(n)
            if earlier is None and n is not None and n >= last_reply:
                earlier = list(changed) if history.replies else []
            if entry.serial is None or reads[entry.serial].is_altered:
                changed.append(entry.derived.get("hash") or entry.derived.setdefault("hash", digest_of(entry.message)))
            expected = expected if n is None else n + 1
        return digest_of(*earlier) if earlier else "", digest_of(*changed) if changed else ""

    def without_thinking(self, entries: list[Entry], before: int) -> list[Entry]:
        if not before:
            return entries
        kept = []
        for entry in entries:
            if entry.view.role == "assistant" and (entry.original.serial or 0) < before:
                if "unthinking" not in entry.derived:
                    entry.derived["unthinking"] = self._without_thinking(entry)
                kept += entry.derived["unthinking"]
            else:
                kept.append(entry)
        return kept

    def _without_thinking(self, entry: Entry) -> list[Entry]:
        if not thinking.is_signed(self.format, entry):
            return [entry]
        message = self.format.without_parts(entry, "thinking")
        return [replace(self.format.entry(message), origin=entry.original)] if message else []

    def request(self, frame: Frame, entries: list[Entry]) -> JsonObject:
        """Each unedited message is the caller's own, with this call's cache marks."""
        history, message_format = self.history, self.format
        own = [
            None if each.serial is None or history.reads[each.serial].is_altered else each.serial for each in entries
        ]
        messages = [entry.message if n is None else history.given[n] for entry, n in zip(entries, own, strict=True)]
        for marked in (n for n in history.marked if n not in own):
            # The mark goes on whatever now ends that part of the history.
            later = (position for position, each in enumerate(entries) if (each.original.serial or 0) > marked)
            heir, mark = next(later, len(messages)) - 1, message_format.cache_mark(history.given[marked])
            if mark and heir >= 0 and not message_format.cache_mark(messages[heir]):
                messages[heir] = message_format.with_cache_mark(messages[heir], mark)
        return message_format.compose(frame, messages)
