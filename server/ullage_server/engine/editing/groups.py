"""A request as groups that stay or go whole. A step is a reply with its reasoning, its calls and their results."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.view import Part, View

GroupKind = Literal["fixed", "user", "step"]  # `user` is any one message on the user's side
# A host that adds a system message to step after step is reminding, not instructing.
_NOTES_THAT_MAKE_A_HABIT = 3


@dataclass(eq=False)
class MessageGroup:
    """Messages that stay or go together: a step, or one message that is part of none."""

    kind: GroupKind
    messages: list[DraftMessage] = field(default_factory=list)
    may_be_the_task: bool = False  # it refers to what only the provider holds, and so may stand for the request

    @property
    def padded_tokens(self) -> float:
        return sum(drafted.padded_tokens for drafted in self.messages)

    @property
    def has_results(self) -> bool:
        return any(drafted.entry.view.of_kind("result") for drafted in self.messages)

    @property
    def parts(self) -> list[Part]:
        return [part for drafted in self.messages for part in drafted.entry.view.parts]

    @property
    def is_waiting(self) -> bool:
        """For the result of a call that may still be running."""
        kinds = [part.kind for part in self.parts]
        return kinds.count("call") > kinds.count("result")

    @property
    def is_running(self) -> bool:
        """One of its calls runs on while the conversation goes on, so a later message will name it."""
        last_word_on = {part.call_id: part for part in self.parts if part.kind in ("call", "result")}
        return any(part.is_open for part in last_word_on.values())

    @property
    def is_held(self) -> bool:
        """Nothing may remove it."""
        if self.kind == "fixed" or any(drafted.is_pinned for drafted in self.messages):
            return True
        is_providers = any(part.nature in ("summary", "setting") for part in self.parts)
        return is_providers or self.may_be_the_task or self.is_running


def groups_of(draft: Draft) -> list[MessageGroup]:
    """In the order of their last messages. A step whose result came late has other groups between its messages."""
    grouper = _Grouper(draft)
    for drafted in draft.live():
        grouper.add(drafted)
    speaking = (each for each in grouper.groups if each.kind == "step" or each.messages[0].entry.view.role == "user")
    opening = next(speaking, None)
    if opening and any(part.is_unclear for part in opening.parts):
        opening.may_be_the_task = opening.kind == "step"
    return grouper.groups


class _Grouper:
    """Takes messages in order. Each joins the latest group or starts one, and pulls in the groups that it refers to."""

    def __init__(self, draft: Draft) -> None:
        self.groups: list[MessageGroup] = []
        self._draft = draft
        read = [drafted for drafted in draft.sent() if not drafted.is_superseded]
        self._notes, self._openers = _notes(draft, read), _openers(read)
        self._owners: dict[str, MessageGroup] = {}  # by the ids of their calls
        self._latest: MessageGroup | None = None  # among those that the model reads
        self._is_in_reply = False

    def add(self, drafted: DraftMessage) -> None:
        view = drafted.entry.view
        if drafted.is_superseded or not view.sent:
            self.groups.append(MessageGroup("fixed" if drafted.is_superseded else _kind(drafted), [drafted]))
            return
        is_reply = view.role == "assistant" or drafted in self._openers or (self._is_in_reply and view.is_unknown)
        referred = self._referred_to(view)
        if self._latest and self._continues(self._latest, drafted, is_reply):
            group = self._latest
        else:
            group = MessageGroup("step") if is_reply or referred else _group_for(drafted)
            self.groups.append(group)
        group.messages.append(drafted)
        for earlier in referred:
            if earlier is not group:
                self._merge(earlier, into=group)
        for part in view.parts:
            if part.kind != "result":
                self._owners.update((key, group) for key in (part.call_id, *part.links) if key)
        self._latest, self._is_in_reply = group, is_reply

    def _continues(self, latest: MessageGroup, drafted: DraftMessage, is_reply: bool) -> bool:
        if is_reply:
            return self._is_in_reply
        if _is_answer(drafted.entry.view):
            return latest.kind == "step"
        return drafted in self._notes or drafted.entry.view.is_unknown

    def _referred_to(self, view: View) -> list[MessageGroup]:
        ids: list[str] = []
        for part in view.parts:
            ids += [part.call_id] if part.kind == "result" else part.links
        return list(dict.fromkeys(self._owners[key] for key in ids if key in self._owners))

    def _merge(self, earlier: MessageGroup, into: MessageGroup) -> None:
        self.groups.remove(earlier)
        both = {*earlier.messages, *into.messages}
        into.messages = [drafted for drafted in self._draft.messages if drafted in both]
        if earlier.kind == "step" and into.kind != "fixed":
            into.kind = "step"
        into.may_be_the_task |= earlier.may_be_the_task
        self._owners.update({key: into for key, owner in self._owners.items() if owner is earlier})


def _is_answer(view: View) -> bool:
    return view.role == "tool" or bool(view.of_kind("result"))


def _group_for(drafted: DraftMessage) -> MessageGroup:
    """For a message that belongs with no other. If it is an answer, only the provider holds its call."""
    if _is_answer(drafted.entry.view):
        return MessageGroup("step", may_be_the_task=True)
    return MessageGroup(_kind(drafted))


def _notes(draft: Draft, sent: list[DraftMessage]) -> set[DraftMessage]:
    """System messages that go with the message before them. Any other is an instruction that stays."""
    is_tied, found = draft.format.ties_system_messages, set[DraftMessage]()
    for before, drafted in pairwise(sent):
        view = drafted.entry.view
        if view.role == "system" and all(part.kind in ("text", "mark") for part in view.parts):
            follows = before.entry.view
            if before in found or follows.of_kind("result") or (is_tied and follows.is_users_side):
                found.add(drafted)
    return found if is_tied or len(found) >= _NOTES_THAT_MAKE_A_HABIT else set()


def _openers(sent: list[DraftMessage]) -> set[DraftMessage]:
    """Unknown items that open a reply.

    One that follows a result may close that step instead. So a kind counts as an opener if it ever opens a step that
    follows no other.
    """
    opening_kinds = set()
    before: View | None = None
    for view, after in pairwise(drafted.entry.view for drafted in sent):
        follows_a_step = before is not None and (before.role in ("tool", "assistant") or before.is_unknown)
        if view.is_unknown and not follows_a_step and after.role in ("assistant", "tool"):
            opening_kinds.add(view.parts[0].name)
        before = view
    unknown = (drafted for drafted in sent if drafted.entry.view.is_unknown)
    return {drafted for drafted in unknown if drafted.entry.view.parts[0].name in opening_kinds}


def _kind(drafted: DraftMessage) -> GroupKind:
    view = drafted.entry.view
    return "fixed" if view.role == "system" or view.is_unknown else "user"


def unseen_step(groups: list[MessageGroup]) -> MessageGroup | None:
    """The step whose results the model has not yet seen."""
    last = next((group for group in reversed(groups) if group.kind == "step"), None)
    if last is None:
        return None
    ends_opaque = last is groups[-1] and any(part.kind == "opaque" for part in last.parts)
    return last if last.has_results or last.is_waiting or ends_opaque else None
