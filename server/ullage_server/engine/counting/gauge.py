"""The running count of one conversation, anchored on its provider's usage reports.

Each message is estimated when it arrives. The next report measures what arrived since the one before, and the
estimates are settled to it. So after a compaction the messages that stay carry measured figures, not guesses.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ullage_server.engine.conversation import Answered, Change, Conversation, Entry, Reframed, Rewritten
from ullage_server.engine.counting.calibration import Calibration, total
from ullage_server.engine.counting.choice import choose_tariff
from ullage_server.engine.counting.tariff import Tariff
from ullage_server.engine.shares import allocate
from ullage_server.engine.usage import Usage
from ullage_server.engine.view import Part

# A report this far from the estimate is put down to text that the log does not show, not to the estimate.
_SETTLE_SHARE = {True: 0.5, False: 0.1}  # by whether the tokenizer is a stand-in
_SETTLE_SLACK = 40


class MeasuredCall(NamedTuple):
    prompt: int
    predicted: int  # before the report was known
    growth: int | None
    compacted: bool


class Gauge:
    def __init__(self, tariff: Tariff) -> None:
        self.tariff = tariff
        self.calibration = Calibration(tariff)
        self.calls: list[MeasuredCall] = []
        self.anchored = False
        self.shown = 0  # what the frame and the messages take
        self.offset = 0  # measured less shown
        self.hidden = 0  # the part of the offset that no edit removes: a system prompt and tools absent from the log
        self.largest_prompts: dict[str | None, int] = {}  # by model
        self.frame: tuple[Entry, ...] = ()
        self._entries: list[Entry] = []
        self._tokens: dict[Entry, list[int]] = {}  # for each part
        self._unseen: dict[Entry, int] = {}  # measured with this entry, but absent from the log
        self._tool_names: dict[str, str] = {}  # by call id
        self._unmeasured: list[Entry] = []
        self._last_reply: list[Entry] = []
        self._open_turn: list[Entry] = []  # holds thinking that the user's next turn will drop
        self._spent: set[Entry] = set()  # its thinking was dropped
        self._clean = False  # since the last report, nothing but plain additions
        self._compacted_since_call = False
        self._seen: list[Change] = []
        self._history: list[Change] | None = None

    @property
    def used(self) -> int:
        return max(0, self.shown + self.offset)

    @property
    def unattributed(self) -> int:
        return min(self.used, max(0, self.offset if self.tariff.adapts else min(self.hidden, self.offset)))

    @property
    def estimated_since_report(self) -> int:
        return sum(map(self.tokens, self._unmeasured))

    def part_tokens(self, entry: Entry) -> list[int]:
        """Settled if the entry has been in this conversation, else estimated. At least one figure."""
        tokens = self._tokens.get(entry)
        if tokens is None:
            parts = entry.view.parts or [Part("text")]
            tokens = [
                self.calibration.estimate(cost, self._source(entry, part), is_result=part.kind == "result")
                for cost, part in zip(self.tariff.costs(entry), parts, strict=True)
            ]
        if entry in self._spent:
            return [0 if part.kind == "thinking" else n for part, n in zip(entry.view.parts, tokens, strict=True)]
        return tokens

    def tokens(self, entry: Entry) -> int:
        return sum(self.part_tokens(entry))

    def _source(self, entry: Entry, part: Part) -> str:
        return f"tool {self._tool_names.get(part.call_id)}" if part.kind == "result" else entry.view.role

    def continues(self, conversation: Conversation) -> bool:
        """Whether the conversation has only grown since this gauge saw it."""
        history = conversation.history
        return history is self._history or history[: len(self._seen)] == self._seen

    def catch_up(self, conversation: Conversation, tick: Callable[[int, int], None] | None = None) -> None:
        self._history = history = conversation.history
        for position in range(len(self._seen), len(history)):
            if tick:
                tick(position, len(history))
            change = history[position]
            if isinstance(change, Entry):
                self._add(change)
            elif isinstance(change, Answered):
                self._answer(change, conversation)
            else:
                self._edit(change, conversation)
            self._seen.append(change)

    def _add(self, entry: Entry) -> None:
        view = entry.view
        if view.role == "user" and self._open_turn:
            self.shown -= sum(map(self.tokens, self._open_turn))
            self._spent.update(self._open_turn)
            self.shown += sum(map(self.tokens, self._open_turn))
            self._open_turn, self._clean = [], False
        if entry not in self._tokens:
            self._tokens[entry] = self.part_tokens(entry)
            self._unmeasured.append(entry)
            self._tool_names.update((part.call_id, part.name) for part in view.parts if part.kind == "call")
        self._entries.append(entry)
        self.shown += self.tokens(entry)
        if not self.tariff.keeps_old_thinking and view.of_kind("thinking"):
            self._open_turn.append(entry)
        if len(self._entries) == 1:
            parts = [part for each in (*self.frame, entry) if each.view.role == "system" for part in each.view.parts]
            kinds = {part.kind for part in parts}
            self.shown += self.tariff.priming(has_system="text" in kinds, has_tools="tools" in kinds)

    def _edit(self, change: Rewritten | Reframed, conversation: Conversation) -> None:
        entries = list(change.entries if isinstance(change, Rewritten) else self._entries)
        if isinstance(change, Reframed):
            # What has not changed keeps its settled count.
            costly = [entry for entry in change.entries if any(self.tariff.costs(entry)[0])]
            frame = tuple(next((old for old in self.frame if self._alike(old, new)), new) for new in costly)
            if frame == self.frame:
                return
            self.frame = frame
        elif change.compaction:
            self._compacted_since_call = True
            if conversation.starts_midway and not any(call.compacted for call in self.calls):
                self.hidden = 0  # most of it was the earlier messages, which are now gone
        kept = {*self.frame, *entries}
        self._unmeasured = [entry for entry in self._unmeasured if entry in kept]
        for entry in self.frame:
            if entry not in self._tokens:
                self._tokens[entry] = self.part_tokens(entry)
                self._unmeasured.append(entry)
        self.shown = sum(map(self.tokens, self.frame))
        self._entries, self._open_turn, self._spent = [], [], set()
        for entry in entries:
            self._add(entry)
        self.offset = self.hidden + self._unseen_in(entries)
        self.anchored = self._clean = False

    def _alike(self, old: Entry, new: Entry) -> bool:
        return old.view.parts[0].kind == new.view.parts[0].kind and self.tariff.costs(old) == self.tariff.costs(new)

    def _unseen_in(self, entries: Iterable[Entry]) -> int:
        return sum(self._unseen.get(entry, 0) for entry in entries)

    def _answer(self, answered: Answered, conversation: Conversation) -> None:
        usage = answered.usage
        self.largest_prompts[answered.model] = max(usage.prompt, self.largest_prompts.get(answered.model, 0))
        reply: list[Entry] = []
        while self._unmeasured and self._is_reply(self._unmeasured[-1]):
            reply.insert(0, self._unmeasured.pop())
        predicted = self.used - sum(map(self.tokens, reply))
        growth = usage.prompt - self.calls[-1].prompt if self.anchored else None
        self.calls.append(MeasuredCall(usage.prompt, predicted, growth, self._compacted_since_call))
        self._compacted_since_call = False
        if self._is_foreign(answered, conversation):
            self.anchored = False
            if len(self.calls) == 1:
                self.offset = self.hidden = max(0, usage.prompt - predicted)
            self._unmeasured = []
            return
        self._settle_prompt(usage.prompt - predicted, conversation)
        self._clean = self._settle_reply(reply, usage)
        self._unmeasured, self._last_reply = [] if self._clean else list(reply), reply
        self.anchored = True

    def _is_reply(self, entry: Entry) -> bool:
        return entry.view.role == "assistant" and entry.view.sent and entry not in self._last_reply

    def _is_foreign(self, answered: Answered, conversation: Conversation) -> bool:
        """Measured by a model with another tokenizer than the one now in use."""
        if not answered.model or not self.tariff.adapts:
            return False
        theirs = choose_tariff(None, None, answered.model, conversation.format.name)
        return (theirs.encoding, theirs.ratio) != (self.tariff.encoding, self.tariff.ratio)

    def _settle_prompt(self, surprise: int, conversation: Conversation) -> None:
        unmeasured = [entry for entry in self._unmeasured if entry.view.sent]
        estimate = sum(map(self.tokens, unmeasured))
        has_system = any(entry.view.role == "system" and entry.view.text for entry in (*self.frame, *self._entries[:1]))
        is_whole = has_system and not (conversation.hides_frame or conversation.starts_midway)
        is_first = len(self.calls) == 1
        allowed = _SETTLE_SHARE[self.tariff.learns_ratio] * estimate + _SETTLE_SLACK
        may_be_hidden = is_first and not is_whole and surprise > _SETTLE_SLACK
        is_plausible = abs(surprise) <= allowed and estimate + surprise >= 0 and not may_be_hidden
        if self.tariff.adapts and (self._clean or (is_first and is_whole)):
            self._learn(unmeasured, estimate + surprise)
        if self.tariff.adapts and is_plausible and estimate:
            self._set_total(
                [(entry, index) for entry in unmeasured for index in self._live_parts(entry)], estimate + surprise
            )
            return
        self.offset += surprise
        if not self.tariff.adapts:
            if is_first and not is_whole:
                self.hidden = max(0, surprise)
        elif not self.anchored:
            self.hidden = max(0, self.offset - self._unseen_in(self._entries))
        elif unmeasured and surprise > 0:
            self._unseen[unmeasured[-1]] = surprise

    def _settle_reply(self, reply: Sequence[Entry], usage: Usage) -> bool:
        """False if the reported output is a placeholder from early in a stream; the estimate then stands."""
        places = [(entry, index) for entry in reply for index in range(len(self._tokens[entry]))]
        thought = [(e, i) for e, i in places if e.view.parts and e.view.parts[i].kind == "thinking"]
        spoken = [place for place in places if place not in thought]
        spoken_estimate = self._total(spoken)
        if usage.output < 0.7 * spoken_estimate - 20 or not usage.output:
            return False
        reasoning = min(usage.output, usage.reasoning or 0)
        # Reasoning that the reply does not carry is not sent again.
        carried = usage.output if thought else usage.output - reasoning
        if not self.tariff.adapts or not reply:
            self.offset += carried - self._total(places)
        elif thought and spoken:
            thinking = reasoning or max(0, carried - spoken_estimate)
            self._set_total(thought, thinking)
            self._set_total(spoken, carried - thinking)
        else:
            self._set_total(places, carried)
            self._learn(reply, carried)
        return True

    def _learn(self, entries: Sequence[Entry], measured: int) -> None:
        parts = [(part, self._source(entry, part)) for entry in entries for part in entry.view.parts]
        if any(part.media or part.kind in ("thinking", "opaque") for part, _ in parts):
            return
        sources = {source for _, source in parts}
        results = [source for part, source in parts if part.kind == "result"]
        cost = total(cost for entry in entries for cost in self.tariff.costs(entry))
        self.calibration.observe(cost, sources.pop() if len(sources) == 1 else None, results, measured)

    def _live_parts(self, entry: Entry) -> list[int]:
        if entry not in self._spent:
            return list(range(len(self._tokens[entry])))
        return [index for index, part in enumerate(entry.view.parts) if part.kind != "thinking"]

    def _total(self, places: Sequence[tuple[Entry, int]]) -> int:
        return sum(self._tokens[entry][index] for entry, index in places)

    def _set_total(self, places: Sequence[tuple[Entry, int]], tokens: int) -> None:
        before = [self._tokens[entry][index] for entry, index in places]
        for (entry, index), share in zip(places, allocate(tokens, before), strict=True):
            self._tokens[entry][index] = share
        self.shown += tokens - sum(before)
