"""Chooses what a compaction keeps: what must stay, what is in force, and then each stage in turn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, get_args

from ullage_server.engine.compaction import digest, ranks, todos
from ullage_server.engine.compaction.clipping import Clipper
from ullage_server.engine.compaction.essentials import WORKING_ROOM, Essentials
from ullage_server.engine.compaction.plan import Keep, Plan
from ullage_server.engine.compaction.selection import Selection
from ullage_server.engine.compaction.survey import Piece, Survey
from ullage_server.engine.editing.draft import Draft

# As shares of the limit: the size to which a text is cut so that others fit, and the same for an old paste.
_LARGE, _PASTE = 1 / 8, 1 / 40
# Of the room above what is in force: the least that a compaction keeps, even if the low-water mark is lower.
_LEAST_KEPT = 0.4
_LAST_STEPS = 3
_LEAST_CLIP = 100  # tokens
_MOST_LOOKUPS = 100


@dataclass(frozen=True)
class Room:
    limit: float
    low_water: float = 1  # the share of the limit to aim at
    keep: float | None = None  # and the most tokens to keep above what is in force
    set_aside: float = 0  # for a summary
    most_fetchable: float = float("inf")
    may_clip_requests: bool = False
    only_users_words: bool = False  # and the digest, since a summary stands for the rest


class Chooser:
    """One choice of what to keep."""

    def __init__(self, survey: Survey, draft: Draft, room: Room) -> None:
        self._survey, self._draft, self._room = survey, draft, room
        scale = room.limit if room.keep is None else min(room.limit, 2 * room.keep)
        self.selection, self.essentials = Selection(survey, draft, _PASTE * scale), Essentials(survey)
        self._large, self.lost = _LARGE * scale, list[Piece]()
        self._digest: dict[str, int] | None = None  # how many items each of its lists may show
        self._digest_tokens: dict[str, float] = {}
        self._complete: set[str] = set()  # its lists that leave nothing out

    def plan(self) -> Plan:
        survey, selection, room = self._survey, self.selection, self._room
        self.essentials.select(selection, room.limit, may_clip_requests=room.may_clip_requests)
        everything = selection.whole(list(range(len(survey.entries)))) if selection.final else None
        if everything and selection.take(everything, room.limit - selection.stripped_tokens()):
            return replace(selection.plan(), bare=self.essentials.bare)  # nothing that was sent before has changed
        self._keep_what_is_in_force(max(room.low_water, 1 - WORKING_ROOM) * room.limit)
        floor = selection.used
        target = max(room.low_water * room.limit, floor + _LEAST_KEPT * (room.limit - floor))
        # One large new result is no reason to forget what was said, as long as another would still fit.
        new = sum(selection.tokens(done.place) for done in survey.unseen.done) if survey.unseen else 0
        most = min(room.low_water * room.limit + new - self._large, room.limit - max(new, WORKING_ROOM * room.limit))
        for stage in _BESIDE_A_SUMMARY if room.only_users_words else STAGES:
            up_to = min(max(target, most if stage.is_talk else 0), floor + (room.keep or room.limit)) - room.set_aside
            if up_to > selection.used:
                stage.keep(self, min(up_to, selection.used + stage.share * (up_to - floor)))
        planned = [(step, done) for step in survey.steps for done in step.done if done.ended.activity.action == "plan"]
        if self._digest and any(
            selection.shows(step) and todos.writes_the_list(done.call) for step, done in planned[-1:]
        ):
            self._digest["todos"] = 0
        return replace(
            selection.plan(),
            digest=self._digest,
            strips_thinking=True,
            lost=[piece.key for piece in self.lost if not selection.has(piece)],
            bare=self.essentials.bare,
        )

    def _take(self, piece: Piece, up_to: float, most: float | None = None) -> bool:
        """With `most`, it may be cut to that, or to the room that is left."""
        selection, left = self.selection, up_to - self.selection.used
        if selection.has(piece):
            return True
        is_new = piece.place not in selection.chosen and piece.note is None
        if most is None or left < _LEAST_CLIP:
            if is_new and (left < 1 or selection.tokens(piece.place) > left):
                return False  # a quick look, since most pieces of a long history have no chance
            return selection.take(selection.alone(piece, None), up_to, piece.turn)
        smallest = selection.context(piece.turn) | selection.alone(piece, 0)
        left += selection.tokens(piece.place, smallest[piece.place]) - selection.cost(smallest) - _LEAST_CLIP / 10
        return selection.take(selection.alone(piece, max(_LEAST_CLIP, min(most, left))), up_to, piece.turn)

    def _keep_what_is_in_force(self, up_to: float) -> None:
        survey, selection, limit = self._survey, self.selection, self._room.limit
        for turn in survey.turns[-1:] + survey.turns[:1]:
            selection.take({}, limit, turn)
        self._open_the_digest(limit)
        self.lists(("todos",), up_to)
        for piece in (each for turn in survey.turns[-1:] for each in reversed(turn.words)):
            self._take(piece, up_to, limit)
        self.lost = [piece for piece in ranks.in_force(survey) if not self._take(piece, up_to)]
        self._open_the_digest(limit)
        # The first request may have come in several messages.
        for piece in (each for turn in survey.turns[:1] for each in turn.words):
            if survey.steps and piece.place[0] < survey.steps[0].messages[0]:
                self._take(piece, up_to)
        self.each(ranks.unknown_notes, min(up_to, selection.used + 2 * self._large))
        # The request may say only "the second one".
        for answered in (turn.outcome for turn in survey.turns[-2:] if turn.outcome):
            self._take(answered, up_to, self._large if self._room.keep is None else limit)

    def _open_the_digest(self, up_to: float) -> None:
        """Sets room aside for its first lines, which name what was lost."""
        draft, record = self._draft, digest.Record(list(map(ranks.name_of, self.lost)), handles="m0-m1000")
        tokens = draft.sizer.entry(
            draft.format.entry(draft.format.user_message(digest.write(record, {})))
        ).padded_tokens
        if self.selection.used + tokens - self._digest_tokens.get("", 0) <= up_to:
            self._set_aside("", tokens)
            self._digest = self._digest or {}

    def _set_aside(self, name: str, tokens: float) -> None:
        self.selection.used += tokens - self._digest_tokens.get(name, 0)
        self._digest_tokens[name] = tokens

    # The stages. Each may fill the selection up to `up_to` tokens.

    def each(self, pieces: Callable[[Survey], list[Piece]], up_to: float, *, cuts: bool = False) -> None:
        for piece in pieces(self._survey) if up_to > self.selection.used else ():
            self._take(piece, up_to, self._large if cuts else None)

    def last_steps(self, up_to: float) -> None:
        selection, end = self.selection, len(self._survey.entries)
        ours = {piece.place for piece in self._survey.of_kind("digest", "gap")}
        for step in self._survey.steps[: -_LAST_STEPS - 1 : -1]:
            wish = selection.whole(sorted({*step.messages, *range(step.messages[0], end)}))
            if not selection.take({place: keep for place, keep in wish.items() if place not in ours}, up_to, step.turn):
                return
            end = step.messages[0]

    def recent_talk(self, up_to: float) -> None:
        for piece in self._survey.of_kind("words", "reply"):
            if not self._take(piece, up_to, self._large):
                return

    def lists(self, names: tuple[digest.ListName, ...], up_to: float) -> None:
        """Of the digest. Each but the last leaves half of the room to the next, if it has anything to show."""
        if self._digest is None or self._complete.issuperset(names):
            return
        record = digest.record_of(self._survey, len(self._survey.entries), lambda step: not self.selection.shows(step))
        self._complete.update(name for name in get_args(digest.ListName) if not digest.items_of(record, name))
        rules, names = self._draft.sizer.token_rules, tuple(name for name in names if name not in self._complete)

        def tokens_of(text: str) -> float:
            return rules.estimate(text) * (1 + rules.margin)

        for name in names:
            room = (up_to - self.selection.used) / (1 if name == names[-1] else 2) + self._digest_tokens.get(name, 0)
            total, record.is_brief = len(digest.items_of(record, name)), False
            count, tokens = digest.fitting(record, name, room, tokens_of)
            if count == total:
                self._complete.add(name)
            elif name == "actions":  # more actions in brief tell more than fewer in full
                record.is_brief = True
                count, tokens = digest.fitting(record, name, room, tokens_of)
            if record.is_brief:
                self._digest[digest.BRIEF] = 1
            elif name == "actions":
                self._digest.pop(digest.BRIEF, None)
            self._digest[name] = count
            self._set_aside(name, tokens)

    def gist_of_lookups(self, up_to: float, *, is_of_all: bool = False) -> None:
        """Each with its ids, since the next call may need any of them."""
        for piece in (ranks.lookups if is_of_all else ranks.lookups_in_hand)(self._survey)[:_MOST_LOOKUPS]:
            if up_to - self.selection.used < _LEAST_CLIP / 2:
                return
            length = Clipper(self._survey.text_of(piece), None).length_of_its_ids()
            tokens = self.selection.tokens(piece.place, Keep(length + 2))
            self._take(piece, up_to, min(tokens, self._large))

    def turns(self, up_to: float) -> None:
        for turn in ranks.turns(self._survey):
            self.selection.take({}, up_to, turn)

    def fetchable(self, up_to: float) -> None:
        """A file's text would mislead without the changes that were made to it afterwards."""
        up_to, changed_unseen = min(up_to, self.selection.used + self._room.most_fetchable), set[str]()
        for piece in ranks.fetchable(self._survey):
            if up_to - self.selection.used < _LEAST_CLIP:
                return
            action, files, _ = piece.done.ended.activity if piece.done else ("other", (), "")
            if changed_unseen.isdisjoint(files):
                self._take(piece, up_to, 2 * self._large)
            if action == "change" and piece.place not in self.selection.chosen:
                changed_unseen.update(files)


class Stage(NamedTuple):
    keep: Callable[[Chooser, float], None]
    share: float = 1  # the most that it takes of the room above what is in force
    is_talk: bool = False


def _lists(*names: digest.ListName) -> Callable[[Chooser, float], None]:
    return lambda chooser, up_to: chooser.lists(names, up_to)


def _each(pieces: Callable[[Survey], list[Piece]], *, cuts: bool = False) -> Callable[[Chooser, float], None]:
    """Keeps every piece that fits. With `cuts`, a large one is cut."""
    return lambda chooser, up_to: chooser.each(pieces, up_to, cuts=cuts)


STAGES = (
    Stage(Chooser.last_steps, 0.15),
    # What was done and what was said both grow without end, so the stages that come early have only a share.
    Stage(_lists("changed", "actions"), 0.35),
    Stage(Chooser.gist_of_lookups, 0.6),
    Stage(Chooser.last_steps, 0.5),
    Stage(Chooser.recent_talk, 0.25),
    Stage(_each(ranks.lookups_in_hand, cuts=True), 0.15),
    Stage(_lists("talk"), 0.4),  # what a digest of an earlier release quotes
    Stage(Chooser.turns, is_talk=True),
    Stage(_each(ranks.words, cuts=True), 0.5, is_talk=True),
    Stage(_each(ranks.own_prose), 0.5, is_talk=True),
    Stage(_lists("commands", "read"), 0.06),
    Stage(_each(ranks.prose), is_talk=True),
    Stage(_each(ranks.prose, cuts=True)),
    Stage(_each(ranks.words), is_talk=True),
    Stage(_lists("talk")),
    Stage(_each(ranks.short_remarks), 0.1),
    Stage(_lists("changed", "actions")),
    Stage(partial(Chooser.gist_of_lookups, is_of_all=True), 0.25),
    Stage(Chooser.fetchable),
    Stage(_each(ranks.short_remarks)),
    Stage(_lists("changed", "actions", "commands", "read")),
)
_BESIDE_A_SUMMARY = (
    Stage(_lists("changed", "actions"), 0.4),
    Stage(_lists("talk"), 0.4),
    Stage(Chooser.turns),
    Stage(_lists("changed", "actions", "commands", "read")),
)
