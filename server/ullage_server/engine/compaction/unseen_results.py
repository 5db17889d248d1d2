"""What the model has not yet seen. It is never cleared, and is cut only if it cannot be sent whole."""

from typing import NamedTuple

from ullage_server.engine.compaction import shorten
from ullage_server.engine.editing import thinking
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.editing.groups import MessageGroup, groups_of, since_last_reply, unseen
from ullage_server.engine.messages import hosts, marks
from ullage_server.engine.messages.drafted import DraftMessage

_MOST_NOTES = 8
_ATTEMPTS = 6
_TOKENS_WITHOUT_MEDIA = 30
_TOKENS_OF_A_STUB = 80


class _Piece(NamedTuple):
    drafted: DraftMessage
    position: int | None  # of a result; None for a whole message
    tokens: int


class UnseenResults:
    """The latest step and the notes after it, with the ways to make them smaller."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        groups = groups_of(draft)
        notes = [
            group
            for group in since_last_reply(groups)
            if group.kind == "note" and not group.is_held and group.messages[0].entry.view.sent
        ]
        # Of the steps that were carried as text, only the last holds new results.
        carried = [
            n for n, group in enumerate(notes) if group.messages[0].entry.view.text.startswith(f"<{marks.STEP}>")
        ]
        self.groups: list[MessageGroup] = [
            *unseen(groups),
            *notes[carried[-1] if carried else 0 :][-_MOST_NOTES:],
        ]
        self.messages = [drafted for group in self.groups for drafted in group.messages]

    @property
    def padded_tokens(self) -> float:
        """Of what may be clipped."""
        return sum(piece.tokens for piece in self._pieces()) * (1 + self._draft.sizer.token_rules.margin)

    @property
    def spare_tokens(self) -> float:
        """The most that clipping can save."""
        return max(0, self.padded_tokens - _TOKENS_OF_A_STUB * len(self._pieces()))

    def shrink_reply(self, tokens: float) -> None:
        """Cuts the reply that made the calls to about `tokens`. The model wrote it, so it misses it least."""
        draft = self._draft

        def too_large() -> list[DraftMessage]:
            reply = [s for s in self.messages if s.entry.view.role == "assistant" and not s.is_gone]
            is_editable = not any(drafted.is_pinned or drafted.entry.view.supersedes_history for drafted in reply)
            return reply if is_editable and sum(drafted.padded_tokens for drafted in reply) > tokens else []

        thinking.strip(draft, too_large())
        for drafted in too_large():
            shorten.clear_arguments(draft, drafted)
        for drafted in too_large():
            shorten.clip_reply_text(draft, drafted, tokens / 2)
        parts = [part for group in self.groups for part in group.parts]
        if any(part.is_unclear or (part.kind == "call" and part.links) for part in parts):
            return  # they may need what would go
        reply = too_large()
        # All of it or none, because an item that keeps its id needs its reasoning.
        rest = {drafted: draft.format.without_working(drafted.entry.message) for drafted in reply}
        if any(
            message is None or draft.copy_of(drafted, message).view != drafted.entry.view
            for drafted, message in rest.items()
        ):
            for drafted, message in rest.items():
                draft.drop(drafted, "clip") if message is None else draft.replace(drafted, message, "clip")

    def clip(self, saving: float) -> None:
        """They share what is left: small ones stay whole, and large ones get the same."""
        draft, pieces = self._draft, self._pieces()
        sizes, goal = [piece.tokens for piece in pieces], draft.padded_tokens - saving
        cap = shorten.fair_share(sizes, sum(sizes) - saving / (1 + draft.sizer.token_rules.margin))
        originals = {piece.drafted: (piece.drafted.entry, list(piece.drafted.edits)) for piece in pieces}
        for _ in range(_ATTEMPTS):
            self._clip_to(pieces, cap)
            excess = draft.padded_tokens - goal
            if excess <= 0 or cap in (0, float("inf")):
                return
            # Framing and the learnt ratio made them larger than planned. Cut the originals again, not the cuts.
            cap = max(0, cap - 1.2 * excess / sum(size > cap for size in sizes) - 1)
            for drafted, (entry, edits) in originals.items():
                draft.restore(drafted, entry, edits)
        self._clip_to(pieces, 0)

    def _pieces(self) -> list[_Piece]:
        pieces = []
        for drafted in self.messages:
            view = drafted.entry.view
            if drafted.is_pinned or drafted.is_gone:
                continue
            if view.role == "other" or (
                view.role == "user" and not hosts.is_request(view) and not view.of_kind("result")
            ):
                pieces.append(_Piece(drafted, None, drafted.tokens))
            counts = enumerate(
                zip(view.parts, self._draft.sizer.running_count.part_counts.part_tokens(drafted.entry), strict=False)
            )
            pieces += [
                _Piece(drafted, position, tokens) for position, (part, tokens) in counts if part.kind == "result"
            ]
        return pieces

    def _clip_to(self, pieces: list[_Piece], cap: float) -> None:
        caps: dict[DraftMessage, dict[int, float]] = {}
        spare: float = 0  # an image cannot be cut, so one that goes leaves its share to the next
        for drafted, position, tokens in pieces:
            if tokens <= cap:
                continue
            if position is None:
                shorten.clip_message(self._draft, drafted, cap)
                continue
            allowance = cap + spare
            if media := drafted.entry.view.parts[position].media:
                is_kept = self._draft.sizer.token_rules.media(media[0]) + _TOKENS_WITHOUT_MEDIA <= allowance
                allowance = allowance if is_kept else min(cap, _TOKENS_WITHOUT_MEDIA)
            spare = max(0, cap + spare - min(tokens, allowance))
            if tokens > allowance:
                caps.setdefault(drafted, {})[position] = allowance
        for drafted, own in caps.items():
            shorten.clip_results(self._draft, drafted, own)
