"""The running count of one conversation, anchored on its provider's usage reports.

Each message is estimated when it arrives. The next report measures what arrived since the one before, and the
estimates are settled to it. So after a compaction the messages that stay carry measured figures, not guesses.
"""

from collections.abc import Callable, Sequence

from ullage_protocol.report import Compaction
from ullage_server.engine.counting.choice import choose_token_rules
from ullage_server.engine.counting.part_counts import PartCounts, Place
from ullage_server.engine.counting.saved_count import MeasuredCall, SavedCount
from ullage_server.engine.counting.token_rules import TokenRules
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages.conversation import Answered, Change, Conversation, Entry, Frame, Reframed, Rewritten
from ullage_server.engine.messages.handles import span_of
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.messages.view import PROVIDER_TOOLS

# A report this far from the estimate is put down to text that the log does not show, not to the estimate.
_SETTLE_SHARE, _SETTLE_SHARE_OF_A_PRIVATE_TOKENIZER = 0.1, 0.5
_SETTLE_SLACK = 40
_LARGEST_WINDOW = 2_100_000
# A session runs for ever, so its timeline has only the latest.
_CALLS_OF_A_SESSION, _COMPACTIONS_OF_A_SESSION = 1000, 100
_SAVED_FIGURES = (
    "anchored",
    "shown",
    "offset",
    "hidden",
    "ignored_usage",
    "_clean",
    "_compacted_since_call",
    "_hides_messages",
    "_has_settled",
)
_SAVED_GROUPS = ("_unmeasured", "_last_reply", "_open_turn", "_expiring", "_spent", "_superseded")


class RunningCount:
    """The tokens of one conversation under one set of token rules. It replays only the history that is new."""

    def __init__(
        self, token_rules: TokenRules, message_format: Format, hidden: int = 0, window: int | None = None
    ) -> None:
        self.window = window  # the model's largest, against which a usage report is checked
        self.ignored_usage: int | None = None  # the latest report's prompt, if it was not the size of one
        self.token_rules, self._format = token_rules, message_format
        self.part_counts = PartCounts(token_rules)
        self.calls: list[MeasuredCall] = []
        self.compactions: list[Compaction] = []
        self.anchored = False
        self.shown = 0  # what the frame and the messages take
        self.offset = hidden  # measured less shown
        self.hidden = hidden  # the part of the offset that no edit removes: a prompt and tools absent from the log
        self.largest_prompts: dict[str | None, int] = {}  # by model
        self.frame: tuple[Entry, ...] = ()
        self._entries: list[Entry] = []
        self._unmeasured: list[Entry] = []
        self._estimated = self._unmeasured, 0, 0, 0
        self._last_reply: list[Entry] = []
        self._open_turn: list[Entry] = []  # holds thinking that the user's next turn will drop
        self._spent: set[Entry] = set()  # its thinking was dropped
        self._superseded: set[Entry] = set()  # no longer read: they expired, or the provider summarised them
        self._expiring: list[Entry] = []
        self._clean = False  # since the last report, nothing but plain additions
        self._compacted_since_call = self._has_settled = False
        self._hides_messages = True  # until a compaction, if the conversation starts midway
        self._seen: list[Change] = []
        self._history: list[Change] | None = None

    @property
    def used(self) -> int:
        return max(0, self.shown + self.offset)

    @property
    def unattributed(self) -> int:
        offset = max(0, self.offset) if self.token_rules.adapts else 0
        is_plausible = self.hidden < self.used or self.hidden <= self.offset
        return min(self.used, max(offset, self.hidden if is_plausible else 0))

    @property
    def estimated_since_report(self) -> int:
        # A running sum, since a conversation without usage reports has nothing but estimates.
        entries, spent, count, tokens = self._estimated
        if entries is not self._unmeasured or spent != len(self._spent):
            count = tokens = 0
        tokens += sum(map(self.tokens, self._unmeasured[count:]))
        self._estimated = self._unmeasured, len(self._spent), len(self._unmeasured), tokens
        return tokens

    def part_tokens(self, entry: Entry) -> list[int]:
        """As the entry counts in the context now. At least one figure."""
        tokens = self.part_counts.part_tokens(entry, without_thinking=entry in self._spent)
        return [0] * len(tokens) if entry in self._superseded else tokens

    def tokens(self, entry: Entry) -> int:
        return sum(self.part_tokens(entry))

    def lasting_offset(self, conversation: Conversation) -> int:
        """What a compaction would leave of the offset, apart from the unlogged text of the messages that stay."""
        return 0 if conversation.starts_midway and self._hides_messages else self.hidden

    def frame_entries(self, frame: Frame) -> tuple[Entry, ...]:
        """What has not changed is the entry from before, with its settled count."""
        costs = self.token_rules.costs
        old = {(entry.view.parts[0].kind, costs(entry)): entry for entry in self.frame}
        return tuple(
            old.get((new.view.parts[0].kind, costs(new)), new)
            for new in self._format.frame_entries(frame)
            if any(costs(new)[0])
        )

    def priming(self, frame: Sequence[Entry], first: Entry) -> int:
        kinds = {part.kind for entry in (*frame, first) if entry.view.role == "system" for part in entry.view.parts}
        return self.token_rules.priming(has_system="text" in kinds, has_tools="tools" in kinds)

    def continues(self, conversation: Conversation) -> bool:
        """Whether the conversation has only grown since this running count saw it."""
        history = conversation.history
        return history is self._history or history[: len(self._seen)] == self._seen

    def catch_up(self, conversation: Conversation, tick: Callable[[int, int], None] | None = None) -> None:
        self._history = history = conversation.history
        for position in range(len(self._seen), len(history)):
            if tick:
                tick(position, len(history))
            change = history[position]
            if isinstance(change, Entry):
                self._add(change, is_new=True)
            elif isinstance(change, Answered):
                self._answer(change, conversation)
            elif isinstance(change, Reframed):
                self._reframe(change)
            else:
                self._rewrite(change, conversation)
            self._seen.append(change)
            if conversation.kind == "session":
                del self.calls[:-_CALLS_OF_A_SESSION], self.compactions[:-_COMPACTIONS_OF_A_SESSION]

    def saved(self, key: str) -> SavedCount:
        entries = [*self.frame, *self._entries]
        positions = {entry: position for position, entry in enumerate(entries)}
        return SavedCount(
            key,
            self.calls,
            self.compactions,
            list(self.largest_prompts.items()),
            {name: getattr(self, name) for name in _SAVED_FIGURES},
            {name: [positions[each] for each in getattr(self, name) if each in positions] for name in _SAVED_GROUPS},
            *self.part_counts.saved(entries),
        )

    def restore(self, saved: SavedCount, history: list[Change]) -> None:
        """`history` is the one that the checkpoint starts a conversation with: its frame, then its messages."""
        self._seen, self._entries = list(history), [change for change in history if isinstance(change, Entry)]
        frame = next(change.frame for change in history if isinstance(change, Reframed))
        self.frame = self.frame_entries(frame)
        entries = [*self.frame, *self._entries]
        self.calls, self.compactions = list(saved.calls), list(saved.compactions)
        self.largest_prompts = dict(saved.largest_prompts)
        for name in _SAVED_FIGURES:
            setattr(self, name, saved.figures[name])
        for name in _SAVED_GROUPS:
            setattr(self, name, type(getattr(self, name))(entries[position] for position in saved.groups[name]))
        self.part_counts.deferred = {tool.name: tool for tool in self._format.deferred_tools(frame.fields)}
        self.part_counts.restore(saved, entries)

    def _add(self, entry: Entry, *, is_new: bool = False) -> None:
        view = entry.view
        if view.role == "user" and self._open_turn:
            self.shown -= sum(map(self.tokens, self._open_turn))
            self._spent.update(self._open_turn)
            self.shown += sum(map(self.tokens, self._open_turn))
            self._open_turn, self._clean = [], False
        if view.is_users_side and self._expiring:
            self.shown -= sum(map(self.tokens, self._expiring))
            self._superseded.update(self._expiring)
            self._expiring, self._clean = [], False
        self._expiring += [entry] if view.expires else []
        self._enter(entry)
        self._entries.append(entry)
        self.shown += self.tokens(entry)
        if not self.token_rules.keeps_old_thinking and view.of_kind("thinking"):
            self._open_turn.append(entry)
        if len(self._entries) == 1:
            self.shown += self.priming(self.frame, entry)
        if view.supersedes_history:
            before, earlier = self.used, self._entries[:-1]
            self.shown -= sum(map(self.tokens, earlier))
            self._superseded.update(earlier)
            self._unmeasured, self.offset, self.anchored, self._clean = [entry], self.hidden, False, False
            if is_new:
                self._note_compaction(before, earlier, [])

    def _enter(self, entry: Entry) -> None:
        self.part_counts.enter(entry)
        if not self.part_counts.is_settled(entry):
            self._unmeasured.append(entry)

    def _reframe(self, change: Reframed) -> None:
        self.part_counts.deferred = {tool.name: tool for tool in self._format.deferred_tools(change.frame.fields)}
        frame = self.frame_entries(change.frame)
        if frame != self.frame:
            # A prompt or tools that appear for the first time are most likely what was measured but not shown.
            kinds = {entry.view.parts[0].kind for entry in self.frame}
            revealed = sum(self.tokens(entry) for entry in frame if entry.view.parts[0].kind not in kinds)
            self.hidden, self.frame = max(0, self.hidden - revealed), frame
            self._recount(self._entries)

    def _rewrite(self, change: Rewritten, conversation: Conversation) -> None:
        before, earlier = self.used, self._entries
        if change.compaction:
            self.hidden, self._hides_messages = self.lasting_offset(conversation), False
        self._recount(change.entries)
        if change.compaction:
            self._note_compaction(before, earlier, change.entries)
        elif change.undo:
            del self.compactions[-1:]
            self._compacted_since_call = False

    def _recount(self, entries: Sequence[Entry]) -> None:
        self._entries, self._unmeasured, self._open_turn, self._expiring = [], [], [], []
        self._spent, self._superseded = set(), set()
        for entry in self.frame:
            self._enter(entry)
        self.shown = sum(map(self.tokens, self.frame))
        for entry in entries:
            self._add(entry)
        self.offset = self.hidden + self._unlogged()
        self.anchored = self._clean = False

    def _unlogged(self) -> int:
        return sum(
            self.part_counts.unlogged(entry) for entry in (*self.frame, *self._entries) if entry not in self._superseded
        )

    def _note_compaction(self, tokens_before: int, before: Sequence[Entry], after: Sequence[Entry]) -> None:
        whole, kept = set(after), {entry.original for entry in after}
        changed = [entry for entry in before if entry not in whole]
        shortened = len([entry for entry in changed if entry.original in kept])
        self._compacted_since_call = True
        self.compactions.append(
            Compaction(
                tokens_before=tokens_before,
                tokens_after=self.used,
                removed=len(changed) - shortened,
                shortened=shortened,
                handles=span_of(changed),
            )
        )

    def _answer(self, answered: Answered, conversation: Conversation) -> None:
        usage, unmeasured = answered.usage, self._unmeasured
        start = len(unmeasured)
        while start and self._is_reply(unmeasured[start - 1]):
            start -= 1
        reply = unmeasured[start:]
        # A provider's summary comes in its reply, but is counted in the prompt.
        places = [place for place in self.part_counts.places(reply) if not place.part.is_provider_summary]
        if answered.is_of_reply:
            if self.anchored and not self.ignored_usage and not start:
                self._finish_reply(reply, places, usage)
            return
        predicted = self.used - self.part_counts.total(places)
        was_compacted_here = conversation.kind == "session" and self.compactions and not conversation.hides_frame
        if answered.in_message and was_compacted_here and abs(usage.prompt - predicted) > 0.1 * predicted + 500:
            return  # its agent sent some other request than this session's
        self.ignored_usage = None if self._is_one_prompt(usage, predicted, reply, conversation) else usage.prompt
        if self.ignored_usage:
            self._last_reply, self._clean = reply, False
            return
        self.largest_prompts[answered.model] = max(usage.prompt, self.largest_prompts.get(answered.model, 0))
        growth = usage.prompt - self.calls[-1].prompt if self.anchored else None
        self.calls.append(MeasuredCall(usage.prompt, predicted, growth, self._compacted_since_call))
        self._compacted_since_call = False
        if self._is_foreign(answered, conversation):
            self.anchored, self._last_reply = False, reply
            if len(self.calls) == 1:
                self.offset = self.hidden = max(0, usage.prompt - predicted)
            return
        self._settle_prompt(unmeasured[:start], usage.prompt - predicted, conversation)
        self.part_counts.mark_settled(unmeasured[:start])
        self._has_settled |= start > 0
        self._finish_reply(reply, places, usage)
        self.anchored = True

    def _finish_reply(self, reply: list[Entry], places: Sequence[Place], usage: Usage) -> None:
        self._clean = self._settle_reply(reply, places, usage)
        self.part_counts.mark_settled(reply if self._clean else ())
        self._has_settled |= self._clean and bool(reply)
        self._unmeasured, self._last_reply = [] if self._clean else list(reply), reply

    def _is_one_prompt(self, usage: Usage, predicted: int, reply: Sequence[Entry], conversation: Conversation) -> bool:
        """False for a sum over the provider's inner calls, and for a figure that nothing could explain."""
        ran_tools = any(part.nature in PROVIDER_TOOLS for entry in reply for part in entry.view.parts)
        if usage.is_sum or (usage.is_sum is None and ran_tools and usage.prompt > 1.5 * predicted + _SETTLE_SLACK):
            return False
        if self.window is None or usage.prompt <= self.window:
            return True
        is_partial = conversation.hides_frame or conversation.starts_midway
        return usage.prompt <= max(2 * predicted, _LARGEST_WINDOW if is_partial else 0)

    def _is_reply(self, entry: Entry) -> bool:
        return entry.view.role == "assistant" and entry.view.sent and entry not in self._last_reply

    def _is_foreign(self, answered: Answered, conversation: Conversation) -> bool:
        """Measured by a model with another tokenizer than the one now in use."""
        if not answered.model or not self.token_rules.adapts:
            return False
        theirs = choose_token_rules({}, answered.model, conversation.format_name)
        return (theirs.encoding, theirs.ratio) != (self.token_rules.encoding, self.token_rules.ratio)

    def _settle_prompt(self, arrived: Sequence[Entry], surprise: int, conversation: Conversation) -> None:
        arrived = [entry for entry in arrived if entry.view.sent and entry not in self._superseded]
        estimate = sum(map(self.tokens, arrived))
        has_system = any(entry.view.role == "system" and entry.view.text for entry in (*self.frame, *self._entries[:1]))
        is_partial = conversation.hides_frame or conversation.starts_midway
        is_whole, is_first = has_system and not is_partial, not self._has_settled
        # A first report that comes late measures a whole history, so its surprise is not just a system prompt.
        is_late = is_first and not is_partial and any(entry.view.role == "assistant" for entry in arrived)
        may_be_hidden = is_first and not is_whole and surprise > _SETTLE_SLACK
        share = _SETTLE_SHARE_OF_A_PRIVATE_TOKENIZER if self.token_rules.learns_ratio else _SETTLE_SHARE
        allowed = share * estimate + _SETTLE_SLACK
        if self.token_rules.adapts and (self._clean or (is_first and is_whole)):
            self.part_counts.learn(arrived, estimate + surprise)
        if (
            self.token_rules.adapts
            and estimate
            and max(-estimate, -allowed) <= surprise <= allowed
            and not may_be_hidden
        ):
            live = [
                p for p in self.part_counts.places(arrived) if p.part.kind != "thinking" or p.entry not in self._spent
            ]
            self.shown += self.part_counts.set_total(live, estimate + surprise)
            return
        self.offset += surprise
        if not self.token_rules.adapts:
            self.hidden = surprise if may_be_hidden and not is_late else self.hidden
        elif surprise > 0 and arrived and (self.anchored or is_late):
            self.part_counts.add_unlogged(arrived if is_late else arrived[-1:], surprise)
        elif not self.anchored:
            self.hidden = max(0, self.offset - self._unlogged())

    def _settle_reply(self, reply: Sequence[Entry], places: Sequence[Place], usage: Usage) -> bool:
        """False if the reported output is impossible, or a placeholder from early in a stream. The estimate stands."""
        part_counts = self.part_counts
        thought = [place for place in places if place.part.kind == "thinking"]
        spoken = [place for place in places if place.part.kind != "thinking"]
        spoken_estimate = part_counts.total(spoken)
        is_impossible = self.window is not None and usage.output > self.window
        if is_impossible or usage.output < 0.7 * spoken_estimate - 20 or not usage.output:
            return False
        reasoning = min(usage.output, usage.reasoning or 0)
        # Reasoning that the reply does not carry is not sent again.
        carried = usage.output if thought else usage.output - reasoning
        if not self.token_rules.adapts or not places:
            self.offset += carried - part_counts.total(places)
        elif thought and spoken:
            thinking = reasoning or max(0, carried - spoken_estimate)
            self.shown += part_counts.set_total(thought, thinking) + part_counts.set_total(spoken, carried - thinking)
        else:
            self.shown += part_counts.set_total(places, carried)
            part_counts.learn(reply, carried)
        return True
