"""What the model has not yet seen. It is never cleared, and is cut only if it cannot be sent whole."""

from typing import NamedTuple

from ullage_server.engine.compaction import shorten
from ullage_server.engine.editing import thinking
from ullage_server.engine.editing.draft import Draft, Slot
from ullage_server.engine.editing.groups import Unit, units, unseen
from ullage_server.engine.messages import marks

_MOST_NOTES = 8
_ATTEMPTS = 6
_TOKENS_WITHOUT_MEDIA = 30


class _Piece(NamedTuple):
    slot: Slot
    position: int | None  # of a result; None for a whole message
    tokens: int


class Newest:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        all_units = units(draft)
        start = max((n + 1 for n, unit in enumerate(all_units) if unit.kind == "step"), default=0)
        notes = [u for u in all_units[start:] if u.kind == "note" and not u.is_held and u.slots[0].entry.view.sent]
        # Of the steps that were carried as text, only the last holds new results.
        carried = [n for n, unit in enumerate(notes) if unit.slots[0].entry.view.text.startswith(f"<{marks.STEP}>")]
        step = unseen(all_units)
        self.units: list[Unit] = [*([step] if step else []), *notes[carried[-1] if carried else 0 :][-_MOST_NOTES:]]
        self.slots = [slot for unit in self.units for slot in unit.slots]

    @property
    def weight(self) -> float:
        """Of what may be clipped."""
        return sum(piece.tokens for piece in self._pieces()) * (1 + self._draft.scale.tariff.margin)

    def shrink_reply(self, tokens: float) -> None:
        """Cuts the reply that made the calls to about `tokens`. The model wrote it, so it misses it least."""
        draft = self._draft

        def too_large() -> list[Slot]:
            reply = [s for s in self.slots if s.entry.view.role == "assistant" and not s.is_gone]
            is_editable = not any(slot.is_pinned or slot.entry.view.supersedes_history for slot in reply)
            return reply if is_editable and sum(slot.weight for slot in reply) > tokens else []

        thinking.strip(draft, too_large())
        for slot in too_large():
            shorten.clear_arguments(draft, slot)
        for slot in too_large():
            shorten.clip_reply_text(draft, slot, tokens / 2)
        reply = too_large()
        # All of it or none, because an item that keeps its id needs its reasoning.
        rest = {slot: draft.format.without_working(slot.entry.message) for slot in reply}
        if any(
            message is None or draft.copy_of(slot, message).view != slot.entry.view for slot, message in rest.items()
        ):
            for slot, message in rest.items():
                draft.drop(slot, "clip") if message is None else draft.replace(slot, message, "clip")

    def clip(self, saving: float) -> None:
        """They share what is left: small ones stay whole, and large ones get the same."""
        draft, pieces = self._draft, self._pieces()
        sizes, goal = [piece.tokens for piece in pieces], draft.weight - saving
        cap = shorten.fair_share(sizes, sum(sizes) - saving / (1 + draft.scale.tariff.margin))
        originals = {piece.slot: (piece.slot.entry, list(piece.slot.edits)) for piece in pieces}
        for _ in range(_ATTEMPTS):
            self._clip_to(pieces, cap)
            excess = draft.weight - goal
            if excess <= 0 or cap in (0, float("inf")):
                return
            # Framing and the learnt ratio made them larger than planned. Cut the originals again, not the cuts.
            cap = max(0, cap - 1.2 * excess / sum(size > cap for size in sizes) - 1)
            for slot, (entry, edits) in originals.items():
                draft.restore(slot, entry, edits)
        self._clip_to(pieces, 0)

    def _pieces(self) -> list[_Piece]:
        pieces = []
        for slot in self.slots:
            view = slot.entry.view
            if slot.is_pinned or slot.is_gone:
                continue
            if view.role == "other":
                pieces.append(_Piece(slot, None, slot.tokens))
            counts = enumerate(zip(view.parts, self._draft.scale.gauge.ledger.part_tokens(slot.entry), strict=False))
            pieces += [_Piece(slot, position, tokens) for position, (part, tokens) in counts if part.kind == "result"]
        return pieces

    def _clip_to(self, pieces: list[_Piece], cap: float) -> None:
        caps: dict[Slot, dict[int, float]] = {}
        spare: float = 0  # an image cannot be cut, so one that goes leaves its share to the next
        for slot, position, tokens in pieces:
            if tokens <= cap:
                continue
            if position is None:
                shorten.clip_message(self._draft, slot, cap)
                continue
            allowance = cap + spare
            if media := slot.entry.view.parts[position].media:
                is_kept = self._draft.scale.tariff.media(media[0]) + _TOKENS_WITHOUT_MEDIA <= allowance
                allowance = allowance if is_kept else min(cap, _TOKENS_WITHOUT_MEDIA)
            spare = max(0, cap + spare - min(tokens, allowance))
            if tokens > allowance:
                caps.setdefault(slot, {})[position] = allowance
        for slot, own in caps.items():
            shorten.clip_results(self._draft, slot, own)
