"""The parts that a compaction has chosen to keep so far, and the tokens that they take."""

from ullage_server.engine.compaction.plan import CLEARED, GONE, WHOLE, Keep, Place, Plan
from ullage_server.engine.compaction.survey import Piece, Step, Survey, Turn
from ullage_server.engine.editing import thinking
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.formats.vendors import NEEDS_ITS_REASONING

Wish = dict[Place, Keep]

_NOTICE = 16  # tokens of a placeholder, or of the notice in a clipped text
_LEAST_CHARACTERS = 120
_OUTCOME = 50  # tokens of a reply that only has to show how its turn ended


def merged(*wishes: Wish) -> Wish:
    both: Wish = {}
    for wish in wishes:
        both.update((place, keep.together_with(both[place]) if place in both else keep) for place, keep in wish.items())
    return both


class Selection:
    """All tokens include the margin."""

    def __init__(self, survey: Survey, draft: Draft, paste: float) -> None:
        """`paste` is the size to which a user's long message is cut while it only gives other pieces their context."""
        self.survey, self._draft, self._paste = survey, draft, paste
        self.chosen: Wish = {}
        self.final: set[Place] = set()  # these had to be cut, and stay so
        self.used = draft.padded_tokens - sum(drafted.padded_tokens for drafted in survey.messages)
        self._tokens: dict[int, list[float]] = {}
        self._strips = thinking.is_bound(draft)
        self._needs_reasoning = bool(NEEDS_ITS_REASONING.search((draft.model or "").lower()))
        # With a fixed budget for thinking, Claude needs the thinking that opened the round.
        self.keeps_rounds = draft.format.options_in(draft.frame.fields).has_thinking_budget and not self._strips
        self.needs_thinking = self.keeps_rounds or self._needs_reasoning
        self._step_at = {n: step for step in survey.steps for n in step.messages}
        self._shown_turns: set[Turn] = set()

    def tokens(self, place: Place, keep: Keep = WHOLE) -> float:
        whole = (self._tokens.get(place[0]) or self._count(place[0]))[place[1]]
        if keep == WHOLE:
            return whole
        part = self.survey.part(place)
        if part.kind not in ("text", "result"):
            return 2 * _NOTICE if part.kind == "call" else 0
        costs, per_character = self._costs(place)
        notes = enumerate(self.survey.notes_in(place) if keep.notes else ())
        characters = keep.characters + sum(len(note.text) for number, note in notes if keep.notes >> number & 1)
        framing = _NOTICE + (self._draft.sizer.token_rules.result() if part.kind == "result" else 0)
        return framing + sum(costs[: keep.media]) + characters * per_character

    def _count(self, n: int) -> list[float]:
        drafted, sizer = self.survey.messages[n], self._draft.sizer
        drops_thinking = drafted.is_past_turn and not sizer.token_rules.keeps_old_thinking
        counts = sizer.running_count.part_counts.part_tokens(drafted.entry, without_thinking=drops_thinking)
        scale = drafted.padded_tokens / (sum(counts) or 1)
        is_stripped = self._strips and thinking.is_signed(self._draft.format, drafted.entry)
        # The first part carries the message's framing, which stays.
        self._tokens[n] = [
            min(count * scale, 5) if is_stripped and part.kind == "thinking" else count * scale
            for part, count in zip(drafted.entry.view.parts, counts, strict=False)
        ]
        return self._tokens[n]

    def _costs(self, place: Place) -> tuple[list[float], float]:
        """Of each of its images and documents, and of one character."""
        part, rules = self.survey.part(place), self._draft.sizer.token_rules
        costs = [rules.media(each) * (1 + rules.margin * rules.adapts) for each in part.media]
        return costs, max(0.0, self.tokens(place) - sum(costs)) / max(1, len(part.text))

    def within(self, place: Place, most: float | None) -> Keep:
        """How much of the part takes about `most` tokens. 0 clears a result."""
        part = self.survey.part(place)
        if most is None or self.tokens(place) <= most or part.loaded_tools or part.kind not in ("text", "result"):
            return WHOLE
        (costs, per_character), left, media = self._costs(place), most - self.tokens(place, CLEARED), 0
        while media < len(costs) and costs[media] <= left:
            left, media = left - costs[media], media + 1
        characters = min(len(part.text), max(_LEAST_CHARACTERS, int(left / (per_character or 1))))
        keep = Keep(characters if most or part.kind == "text" else 0, media)
        return keep if self.tokens(place, keep) < self.tokens(place) else WHOLE

    def whole(self, messages: list[int]) -> Wish:
        return dict.fromkeys(self.survey.places_of(messages), WHOLE)

    def skeleton(self, step: Step) -> Wish:
        """Its reply as it was, with its results cleared."""
        wish: Wish = {}
        for place in self.survey.places_of(step.messages):
            view, part = self.survey.entries[place[0]].view, self.survey.part(place)
            if part.kind in ("result", "opaque") or view.role == "assistant":
                wish[place] = self.within(place, 0) if part.kind == "result" else WHOLE
        return wish

    def alone(self, piece: Piece, most: float | None) -> Wish:
        """The piece, with what its own step must keep beside it."""
        is_prose = self.survey.entries[piece.place[0]].view.role == "assistant"
        is_tied = self._needs_reasoning and piece.kind == "reply" if is_prose else self.keeps_rounds
        step = piece.step or (self._step_at.get(piece.place[0]) if is_tied else None)
        wish = self.skeleton(step) if step else {}
        if piece.note is None:
            return wish | {piece.place: self.within(piece.place, most)}
        return merged(wish, {piece.place: Keep(0, 0, 1 << piece.note)})

    def context(self, turn: Turn | None) -> Wish:
        """The user's words, never without their outcome or the question that they answer. Each may be cut."""
        if turn is None or turn in self._shown_turns:
            return {}
        turns = [turn, *filter(None, [turn.answers])]
        outcomes = (self.alone(each.outcome, _OUTCOME) for each in turns if each.outcome)
        return merged(*(self.alone(piece, self._paste) for each in turns for piece in each.words), *outcomes)

    def cost(self, wish: Wish) -> float:
        """Beyond what has been chosen."""
        tokens = 0.0
        for place, keep in wish.items():
            if (had := self.chosen.get(place)) is None:
                tokens += self.tokens(place, keep)
            elif had not in (WHOLE, keep) and place not in self.final:
                tokens += self.tokens(place, keep.together_with(had)) - self.tokens(place, had)
        return tokens

    def take(self, wish: Wish, up_to: float = float("inf"), turn: Turn | None = None) -> bool:
        """With the context of `turn`. False, and nothing changes, if all would then take more than `up_to`."""
        context = self.context(turn)
        wish = merged(context, wish) if context else wish
        cost = self.cost(wish) + (_NOTICE / 2 if context else 0)  # a gap before the turn would need a mark
        if cost > max(0, up_to - self.used):
            return False
        for place, keep in wish.items():
            if place not in self.final:
                self.chosen[place] = keep.together_with(self.chosen.get(place, keep))
        self.used += cost
        self._shown_turns.update([turn] if turn else [])
        return True

    def stripped_tokens(self) -> float:
        """Of the thinking that `tokens` leaves out, since a compaction voids it."""
        counted = sum(map(self.tokens, self.survey.places_of(list(range(len(self.survey.entries))))))
        return sum(drafted.padded_tokens for drafted in self.survey.messages) - counted

    def has(self, piece: Piece) -> bool:
        keep = self.chosen.get(piece.place, GONE)
        return keep == WHOLE or (piece.note is not None and bool(keep.notes >> piece.note & 1))

    def shows(self, step: Step) -> bool:
        return any(done.place in self.chosen for done in step.done)

    def plan(self) -> Plan:
        entries, kept = self.survey.entries, dict[int, list[Keep]]()
        for n in sorted({place[0] for place in self.chosen}):
            parts = enumerate(entries[n].view.parts)
            kept[n] = [WHOLE if part.kind == "mark" else self.chosen.get((n, index), GONE) for index, part in parts]
        kept |= {n: [] for n in self.survey.held if not entries[n].view.parts}
        whole = {n for n, parts in kept.items() if set(parts) <= {WHOLE}}
        for step in {self._step_at[n] for n in whole if n in self._step_at}:
            # An item of a reply may need the others, so beside a missing one it is written anew.
            reply = {n for n in step.messages if entries[n].view.role == "assistant"}
            whole -= set() if reply <= kept.keys() else reply
        end = len(entries)
        while end and (end - 1 in whole or not entries[end - 1].view.sent or not entries[end - 1].view.parts):
            end -= 1
        return Plan(end, {n: [] if n in whole else parts for n, parts in kept.items() if n < end})
