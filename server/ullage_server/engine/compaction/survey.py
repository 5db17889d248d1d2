"""What each part of a history is. A compaction keeps or drops these pieces, in the order that `stages.py` gives."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple, TypeVar, cast

from ullage_server.engine.compaction.outcomes import Ended, ending_of, looks_like_an_error
from ullage_server.engine.compaction.plan import Place
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.editing.groups import MessageGroup, groups_of, unseen_step
from ullage_server.engine.messages import hosts, marks
from ullage_server.engine.messages.calls import ToolRoles
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.loose_json import as_text
from ullage_server.engine.messages.view import Part

T = TypeVar("T")
# Beside the kinds of a host's text: a `reply` ends a turn, a `remark` is made between calls, a `lookup` is a tool's
# record of one subject, and a `result` is any other, which can be fetched again.
Kind = hosts.TextKind | Literal["reply", "remark", "lookup", "result"]

_ENDS_A_JOB = re.compile(r"completed|exited|killed|stopped|failed|finished", re.IGNORECASE)
_STUB = re.compile(r"unchanged since|is unchanged|already (?:been )?(?:loaded|in your context)", re.IGNORECASE)
_WHOLE_FILE = re.compile(r"(?:\S*sh -l?c )?['\"]?cat [^|;&]*")
_SERIES = 5  # so many notes that differ only in their numbers are one that keeps changing, like a clock
_LONGEST_STUB = 600
_SHORT_RESULT, _SHORT_ANSWER = 300, 50  # characters


class Done(NamedTuple):
    """A call with its result."""

    call: Part
    result: Part
    place: Place  # of the result
    ended: Ended


@dataclass(eq=False)
class Step:
    messages: list[int]
    done: list[Done] = field(default_factory=list)
    turn: "Turn | None" = None
    has_calls: bool = False


@dataclass(eq=False)
class Piece:
    kind: Kind
    place: Place
    step: Step | None  # it can stay only with this step's calls
    turn: "Turn | None"  # and only with these words of the user's
    names: tuple[str, ...] = ()  # a later piece with the same name replaces it
    note: int | None = None  # its number among the notes of the part at `place`, unless it is all of that part
    is_replaced: bool = False
    only_amends: bool = False  # it replaces no earlier piece of its name

    @property
    def done(self) -> Done | None:
        """If it is a result, or a note in one."""
        return next((each for each in self.step.done if each.place == self.place), None) if self.step else None

    @property
    def key(self) -> str:
        return f"{self.place[0]}.{self.place[1]}.{self.note or 0}"


@dataclass(eq=False)
class Turn:
    """A request, the corrections typed during it, and the reply that ended it."""

    start: int
    words: list[Piece] = field(default_factory=list)
    outcome: Piece | None = None
    answers: "Turn | None" = None  # the turn before, if this one says little more than "yes" to its question


class Survey:
    """Places count the draft's live messages."""

    def __init__(self, draft: Draft, roles: ToolRoles) -> None:
        self.messages = draft.live()
        self.entries = [drafted.entry for drafted in self.messages]
        self.pieces: list[Piece] = []
        self.steps: list[Step] = []
        self.turns: list[Turn] = []
        self.held: list[int] = []  # messages that nothing may remove
        self.standing: set[int] = set()  # those among them that go once they have been replaced
        self.unseen: Step | None = None
        self._roles, self._jobs = roles, dict[str, Piece]()
        self._turn: Turn | None = None
        self._next_turn_starts = 0
        positions, groups = {drafted: n for n, drafted in enumerate(self.messages)}, groups_of(draft)
        unseen = unseen_step(groups)
        for group in groups:
            self._add_group(group, [positions[drafted] for drafted in group.messages])
            self.unseen = self.steps[-1] if group is unseen else self.unseen
        self._mark_replaced()
        for before, turn in pairwise(self.turns):
            is_asked = before.outcome and hosts.ASKS.search(self.text_of(before.outcome)[-_SHORT_RESULT:])
            turn.answers = before if is_asked and len(self.text_of(turn.words[0])) < _SHORT_ANSWER else None

    def part(self, place: Place) -> Part:
        return self.entries[place[0]].view.parts[place[1]]

    def notes_in(self, place: Place) -> list[hosts.Text]:
        """Those at the end of a result, or all that a text on the user's side is made of."""
        entry, part = self.entries[place[0]], self.part(place)
        return _once(entry, ("notes", place[1]), None, lambda: _read(entry, part))

    def text_of(self, piece: Piece) -> str:
        return self.part(piece.place).text if piece.note is None else self.notes_in(piece.place)[piece.note].text

    def places_of(self, messages: list[int]) -> Iterator[Place]:
        return ((n, index) for n in messages for index in range(len(self.entries[n].view.parts)))

    def of_kind(self, *kinds: Kind) -> list[Piece]:
        """Newest first, and none that has been replaced."""
        return [piece for piece in reversed(self.pieces) if piece.kind in kinds and not piece.is_replaced]

    def _add_group(self, group: MessageGroup, messages: list[int]) -> None:
        if group.is_held:
            self.held += messages
        first, step = self.entries[messages[0]].view, None
        if group.kind == "fixed":
            if self.steps and first.role == "system" and all(part.kind == "text" for part in first.parts):
                self.standing.update(() if group.messages[0].is_pinned else messages)
            elif first.role != "system":
                return
        elif group.kind == "step":
            has_calls = any(part.kind in ("call", "result") for part in group.parts) or any(
                self.entries[n].view.role == "tool" for n in messages
            )
            self.steps.append(step := Step(messages, turn=self._turn, has_calls=has_calls))
        calls: list[Part] = []
        for place in self.places_of([n for n in messages if self.entries[n].view.sent]):
            part, role = self.part(place), self.entries[place[0]].view.role
            if part.kind == "call":
                calls.append(part)
            elif part.kind == "result" and step:
                call = next((each for each in calls if part.answers(each)), Part("call"))
                calls = calls if part.is_open else [each for each in calls if each is not call]
                self._add_result(step, Done(call, part, place, self._ending(place, call)))
            elif part.loaded_tools:
                self._add("rule", place, step, *(f"the tool {name}" for name in part.loaded_tools))
            elif role == "assistant" and step:
                if part.kind == "text" and (part.text or part.media):
                    self._add_prose(step, place, part)
            elif part.kind == "text" or (part.kind == "opaque" and not step and role != "system"):
                self._add_text(place, part, step)

    def _add(self, kind: Kind, place: Place, step: Step | None, *names: str, note: int | None = None) -> Piece:
        if kind == "words" and (self._turn is None or self._turn.outcome):
            self.turns.append(Turn(self._next_turn_starts))
            self._turn = self.turns[-1]
        needs_turn = step or kind in ("words", "reply", "remark")
        self.pieces.append(piece := Piece(kind, place, step, self._turn if needs_turn else None, names, note))
        if kind == "words" and self._turn:
            self._turn.words.append(piece)
        return piece

    def _add_prose(self, step: Step, place: Place, part: Part) -> None:
        piece = self._add("remark" if step.has_calls else "reply", place, None)
        if "<proposed_plan>" in part.text:
            self._add("rule", place, None, hosts.PLAN).turn = self._turn
        if not step.has_calls:
            self._next_turn_starts = step.messages[-1] + 1
            if self._turn:
                self._turn.outcome = piece

    def _add_text(self, place: Place, part: Part, step: Step | None) -> None:
        texts, before = self.notes_in(place), step.done[-1] if step and step.done else None
        if (
            before
            and before.result.text.startswith(hosts.LAUNCHES_A_SKILL)
            and place == (before.place[0], before.place[1] + 1)
        ):
            texts = [
                hosts.Text("rule", part.text, (hosts.SKILL + _subject(before.call),)) if each.kind == "words" else each
                for each in texts
            ]
        for number, text in enumerate(texts):
            is_all = len(texts) == 1 or text.kind == "words"
            self._add_note(text, place, None, None if is_all else number)

    def _add_note(self, text: hosts.Text, place: Place, step: Step | None, number: int | None) -> None:
        # A note with no name is replaced only by its like.
        names = text.names or ([text.text] if text.kind in ("rule", "unknown") else [])
        self._add(text.kind, place, step, *names, note=number)
        if text.kind == "report":
            self._end_jobs(text.text)

    def _ending(self, place: Place, call: Part) -> Ended:
        key = call, self._roles.get(call.name)
        return _once(
            self.entries[place[0]], ("ending", place[1]), key, lambda: ending_of(call, self.part(place), self._roles)
        )

    def _add_result(self, step: Step, done: Done) -> None:
        step.done.append(done)
        head, job = done.result.text[:_SHORT_RESULT], done.ended.job
        if self._jobs and not job and _ENDS_A_JOB.search(head):
            self._end_jobs(f"{done.call.text} {head}")
        kind, *names = _kind_of(done) if job not in self._jobs else ("result",)
        piece = self._add(kind, done.place, step, *names)
        piece.only_amends = done.ended.activity.action == "change" and "content" not in (done.call.arguments or {})
        if job:
            self._jobs.setdefault(job, piece)
        for number, note in enumerate(self.notes_in(done.place)):
            self._add_note(note, done.place, step, number)

    def _end_jobs(self, text: str) -> None:
        for job in [each for each in self._jobs if re.search(rf"\b{re.escape(each)}\b", text)]:
            self._jobs.pop(job).kind = "result"

    def _mark_replaced(self) -> None:
        later: set[str] = set()
        forms = {piece: re.sub(r"\d+", "", piece.names[0]) for piece in self.pieces if piece.kind == "unknown"}
        counts = Counter(forms.values())
        for piece in reversed(self.pieces):
            names = (forms[piece],) if piece in forms and counts[forms[piece]] >= _SERIES else piece.names
            piece.is_replaced = bool(names) and later.issuperset(names)
            later.update(() if piece.only_amends else names)


def _kind_of(done: Done) -> tuple[Kind, *tuple[str, ...]]:
    """With its names."""
    (action, files, command), outcome, job = done.ended
    text, same_call = done.result.text, f"{done.call.name} {done.call.text}"
    if outcome == "refused" or (action == "ask" and outcome == "ok"):
        return ("words",)
    if done.result.loaded_tools:
        return "rule", *(f"the tool {name}" for name in done.result.loaded_tools)
    if job:
        return "rule", f"the running job {job}"
    if done.result.is_error and len(text) < _SHORT_RESULT and not looks_like_an_error(text):
        return ("report",)  # some hosts pass on a refusal as the user's bare words
    if outcome == "failed" or is_a_stub(text):
        return ("result",)
    if action == "instruct" and "plan" in done.call.name.lower():
        return ("rule", hosts.PLAN) if "exit" in done.call.name.lower() else ("result",)
    if action == "instruct" and not text.startswith(hosts.LAUNCHES_A_SKILL):
        return "rule", hosts.SKILL + _subject(done.call)
    if action in ("read", "change") and len(files) == 1 and hosts.INSTRUCTION_FILE.search(files[0]):
        is_a_part = not _WHOLE_FILE.fullmatch(command) if command else len(done.call.arguments or ()) > 1
        return "rule", same_call if action == "read" and is_a_part else files[0]
    if action == "change" and any(map(hosts.PLAN_FILE.search, files)):
        return "rule", f"{hosts.PLAN}'s file"
    if action == "report":
        return ("report",)
    is_record = text.lstrip().startswith(("{", "[")) or (
        (action == "lookup" or outcome == "ran") and len(text) < _SHORT_RESULT
    )
    if action in ("lookup", "other") and is_record and text:
        return "lookup", same_call
    return ("result", same_call) if action in ("read", "run", "lookup") else ("result",)


def is_a_stub(result: str) -> bool:
    """Whether the agent has only pointed at an earlier result."""
    is_short = len(result) < _LONGEST_STUB and marks.RESTORED.strip() not in result and not result.startswith("{")
    return is_short and bool(_STUB.search(result.lstrip().partition("\n")[0][:150]))


def _subject(call: Part) -> str:
    return next(filter(None, map(as_text, (call.arguments or {}).values())), "")[:100]


def _read(entry: Entry, part: Part) -> list[hosts.Text]:
    view = entry.view
    if part.kind == "result":
        return hosts.split_result(part.text)[1]
    if view.role == "assistant":
        return []
    if part.kind == "opaque" or part.media:
        return [hosts.Text("words" if view.role == "user" else "output", part.text)]
    if view.is_summary:
        return [hosts.Text("summary", part.text)]
    if view.role == "other" and not part.text.startswith(("<", "[")):
        return [hosts.Text("output" if part.text.startswith("$ ") else "report", part.text)]
    return hosts.read_system(part.text) if view.role == "system" else hosts.read(part.text)


def _once(entry: Entry, index: object, key: object, work: Callable[[], T]) -> T:
    """A long history is surveyed again at each compaction, so each part is read only once."""
    known = entry.derived
    if index not in known or known[index][0] != key:
        known[index] = key, work()
    return cast(T, known[index][1])
