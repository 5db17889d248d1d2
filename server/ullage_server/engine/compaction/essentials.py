"""What every compaction keeps, and how that is cut when it alone is too large."""

from ullage_server.engine.compaction import ranks
from ullage_server.engine.compaction.plan import CLEARED, WHOLE, Place
from ullage_server.engine.compaction.selection import Selection, Wish, merged
from ullage_server.engine.compaction.survey import Step, Survey

WORKING_ROOM = 0.15  # of the limit. It stays free where it can, so that the next call needs no compaction
_LARGE_REPLY = 1 / 4  # of the limit
_MOST_NEW_NOTES = 8


class Essentials:
    """The held messages, the first and the latest request, and all that the model has not yet seen."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self.clipped_requests: list[int] = []
        self.bare: list[int] = []  # the replies that must lose their reasoning
        entries = survey.entries
        live = {piece.place for piece in survey.pieces if not piece.is_replaced and piece.kind != "noise"}
        spent = {piece.place for piece in survey.pieces} - live
        replaced = spent & {piece.place for piece in survey.pieces if piece.kind == "rule"}
        typed = [piece.place[0] for piece in survey.pieces if piece.kind == "words" and piece.step is None]
        # If the host wrote every message, one of its own must be the task.
        asked = typed or [n for n, entry in enumerate(entries) if entry.view.role == "user" and entry.view.sent]
        self._requests = list(dict.fromkeys(asked[:1] + asked[-1:]))
        places = survey.places_of(self._requests)
        self._asked = [place for place in places if survey.part(place).kind != "result" and place not in replaced]
        self._held = [p for p in survey.places_of(survey.held) if p[0] not in survey.standing or p not in spent]
        others = {*typed, *asked[-1:], *survey.held}
        gone = replaced | {piece.place for piece in survey.of_kind("digest", "gap")}
        notes = [
            place
            for place in survey.places_of(
                list(range(survey.steps[-1].messages[0] if survey.steps else 0, len(entries)))
            )
            if survey.part(place).kind == "text" and entries[place[0]].view.role != "assistant"
            if place not in gone and place[0] not in others and entries[place[0]].view.sent
        ]
        results = [done.place for done in survey.unseen.done] if survey.unseen else []
        self._new = [*(p for p in results if not survey.messages[p[0]].is_pinned), *notes[-_MOST_NEW_NOTES:]]

    def floor(self, selection: Selection) -> float:
        """The tokens of what is never cut, with the new results at their smallest."""
        least = self._least(selection)
        first = self._places_of_request(self._requests[0]) if len(self._requests) > 1 else []
        return selection.used + selection.cost({place: keep for place, keep in least.items() if place not in first})

    def _least(self, selection: Selection) -> Wish:
        steps = [*filter(None, [self._survey.unseen]), *(self.round_openers() if selection.keeps_rounds else ())]
        whole = dict.fromkeys((*self._held, *self._asked), WHOLE)
        return merged(*map(selection.skeleton, steps), whole) | {p: selection.within(p, 1) for p in self._new}

    def _places_of_request(self, n: int) -> list[Place]:
        return [place for place in self._asked if place[0] == n and n not in self._survey.held]

    def round_openers(self) -> list[Step]:
        """The first step that thought since the model last ended its turn, and the first since the user last spoke."""
        survey, openers = self._survey, dict[bool, Step]()
        for step in reversed(survey.steps if survey.unseen else []):
            if not step.has_calls:
                break
            if any(survey.part(place).kind == "thinking" for place in survey.places_of(step.messages)):
                openers[step.messages[0] > max(self._requests, default=0)] = step
        return list(openers.values())

    def select(self, selection: Selection, limit: float, *, may_clip_requests: bool) -> None:
        survey, least, new = self._survey, self._least(selection), dict.fromkeys(self._new, WHOLE)

        def excess(wish: Wish) -> float:
            return selection.used + selection.cost(wish) - limit

        self.clipped_requests, room = [], WORKING_ROOM * limit
        for n in self._requests if may_clip_requests else ():
            size = selection.cost(dict.fromkeys(places := self._places_of_request(n), WHOLE))
            # The last message is the caller's to shorten. An earlier one cannot be taken back.
            is_seen = n < len(survey.entries) - 1 and excess(least) > (0 if n == self._requests[-1] else -room / 2)
            if is_seen and size > 2 * room:
                least |= _shared(selection, places, size - excess(least) - room)
                self.clipped_requests.append(n)
        self.bare = self._shrink_reply(selection, least, limit) if excess(least | new) > 0 else []
        room = selection.cost({place: least[place] for place in new}) - excess(least)
        # New results leave room for what is in force. If they must be cut in any case, they leave it for all the rest.
        if must_be_cut := selection.cost(new) > room:
            others = selection.whole(list(range(len(survey.entries))))
        else:
            others = merged(*(selection.alone(piece, None) for piece in ranks.in_force(survey)))
        wanted = selection.cost({place: keep for place, keep in others.items() if place not in least})
        wanted += selection.stripped_tokens() + 1 if must_be_cut else 0
        least |= _shared(selection, self._new, max(room - wanted, room / 2))
        for piece in (each for each in survey.pieces if each.note is not None and each.place in new):
            if piece.kind != "noise" and selection.cost(with_note := selection.alone(piece, None)) < room / 4:
                least[piece.place] = least[piece.place].together_with(with_note[piece.place])
        selection.take(least)
        was_cleared = {done.place for step in survey.steps for done in step.done} - new.keys()
        selection.final = {place for place, keep in least.items() if keep != WHOLE and place not in was_cleared}

    def _shrink_reply(self, selection: Selection, least: Wish, limit: float) -> list[int]:
        """The model wrote the reply that made the new calls, so it misses that least."""
        survey = self._survey
        step = survey.unseen.messages if survey.unseen else []
        reply = [n for n in step if survey.entries[n].view.role == "assistant"]
        places = {place: survey.part(place) for place in survey.places_of(reply)}

        def is_over() -> bool:
            return selection.used + selection.cost(least) > limit

        def is_too_large() -> bool:
            return is_over() or selection.cost({place: least[place] for place in places}) > _LARGE_REPLY * limit

        if not is_too_large() or not set(reply).isdisjoint(survey.held):
            return []
        least |= {place: selection.within(place, 1 if is_over() else _LARGE_REPLY * limit / 2) for place in places}
        parts = map(survey.part, survey.places_of(step))
        is_needed = selection.needs_thinking or any(p.is_unclear or (p.kind == "call" and p.links) for p in parts)
        working = [place for place, part in places.items() if part.kind in ("thinking", "opaque")]
        is_bare = bool(working) and is_too_large() and not is_needed
        least |= dict.fromkeys(working if is_bare else (), CLEARED)
        # A call keeps its true arguments for as long as any request is possible with them.
        calls = [
            p
            for p, part in places.items()
            if part.kind == "call" and selection.tokens(p, CLEARED) < selection.tokens(p)
        ]
        least |= dict.fromkeys(calls if is_over() else (), CLEARED)
        return reply if is_bare else []


def _shared(selection: Selection, places: list[Place], room: float) -> Wish:
    """Small parts stay whole, and large ones get the same. An image that has no room leaves its share to the next."""
    wish: Wish = {}
    for left, place in zip(range(len(places), 0, -1), sorted(places, key=selection.tokens), strict=True):
        wish[place] = selection.within(place, max(1, room / left))
        room -= selection.tokens(place, wish[place])
    return wish
