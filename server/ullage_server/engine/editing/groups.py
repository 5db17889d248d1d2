"""A request as groups that stay or go whole. A step is a reply with its reasoning, its calls and their results."""

from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Literal

from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.messages import hosts, marks
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.view import Part, View

GroupKind = Literal["fixed", "user", "step", "note", "summary", "digest"]
# Few, because a compaction leaves old user messages side by side too.
_MOST_SENT_TOGETHER = 2
# A host that adds a system message to step after step is reminding, not instructing.
_NOTES_THAT_MAKE_A_HABIT = 3
_SUMMARY_OPENINGS = (marks.SUMMARY_OPENING, *hosts.SUMMARY_OPENINGS)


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
        return any({part.call_id: part.is_open for part in self.parts if part.kind in ("call", "result")}.values())

    @property
    def is_held(self) -> bool:
        """Nothing may remove it."""
        if self.kind == "fixed" or any(drafted.is_pinned for drafted in self.messages):
            return True
        is_providers = any(part.nature in ("summary", "setting") for part in self.parts)
        return is_providers or self.may_be_the_task or self.is_running


def groups_of(draft: Draft) -> list[MessageGroup]:
    """In the order of their last messages. A step whose result came late has other groups between its messages."""
    found: list[MessageGroup] = []
    owners: dict[str, MessageGroup] = {}  # by the ids of their calls
    live = draft.live()
    sent = [drafted for drafted in live if drafted.entry.view.sent and not drafted.is_superseded]
    notes, openers = _notes(draft, sent), _openers(sent)
    last: MessageGroup | None = None
    is_in_reply = False
    for drafted in live:
        view = drafted.entry.view
        if not view.sent or drafted.is_superseded:
            found.append(MessageGroup("fixed" if drafted.is_superseded else _kind(drafted), [drafted]))
            continue
        is_reply = view.role == "assistant" or drafted in openers or (is_in_reply and view.is_unknown)
        is_answer = view.role == "tool" or bool(view.of_kind("result"))
        earlier = _linked(view, owners)
        if last and (
            is_in_reply if is_reply else last.kind == "step" if is_answer else drafted in notes or view.is_unknown
        ):
            group = last
        elif earlier or is_reply:
            found.append(group := MessageGroup("step"))
        else:
            # An answer here is to a call that only the provider holds.
            found.append(group := MessageGroup("step" if is_answer else _kind(drafted), may_be_the_task=is_answer))
        group.messages.append(drafted)
        for other in earlier:
            if other is not group:
                _merge(other, group, found, owners, draft)
        owners.update(
            (key, group) for part in view.parts if part.kind != "result" for key in (part.call_id, *part.links) if key
        )
        last, is_in_reply = group, is_reply
    opening = next((group for group in found if group.kind in ("user", "step")), None)
    if opening and any(part.is_unclear for part in opening.parts):
        opening.may_be_the_task = opening.kind == "step"
    return found


def _linked(view: View, owners: dict[str, MessageGroup]) -> list[MessageGroup]:
    ids = (key for part in view.parts for key in ((part.call_id,) if part.kind == "result" else part.links))
    return list(dict.fromkeys(owners[key] for key in ids if key in owners))


def _merge(
    earlier: MessageGroup, group: MessageGroup, found: list[MessageGroup], owners: dict[str, MessageGroup], draft: Draft
) -> None:
    found.remove(earlier)
    both = {*earlier.messages, *group.messages}
    group.messages = [drafted for drafted in draft.messages if drafted in both]
    group.kind = "step" if earlier.kind == "step" and group.kind != "fixed" else group.kind
    group.may_be_the_task |= earlier.may_be_the_task
    owners.update({key: group for key, owner in owners.items() if owner is earlier})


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
    """Unknown items that open a reply. One that follows a result may close that step instead, so its kind decides."""
    unknown = [n for n, drafted in enumerate(sent) if drafted.entry.view.is_unknown]
    kinds = set()
    for n in unknown:
        before, after = sent[n - 1].entry.view if n else None, next(iter(sent[n + 1 : n + 2]), None)
        is_mid_step = before is not None and (before.role in ("tool", "assistant") or before.is_unknown)
        if after and not is_mid_step and after.entry.view.role in ("assistant", "tool"):
            kinds.add(sent[n].entry.view.parts[0].name)
    return {sent[n] for n in unknown if sent[n].entry.view.parts[0].name in kinds}


def _kind(drafted: DraftMessage) -> GroupKind:
    view = drafted.entry.view
    if view.role == "system" or view.is_unknown:
        return "fixed"
    if hosts.is_request(view):
        return "user"
    if marks.is_enclosed(marks.DIGEST, view.text):
        return "digest"
    return "summary" if view.is_summary or view.text.startswith(_SUMMARY_OPENINGS) else "note"


def unseen(groups: list[MessageGroup]) -> MessageGroup | None:
    """The step whose results the model has not yet seen."""
    last = next((group for group in reversed(groups) if group.kind == "step"), None)
    ends_opaque = last is not None and last is groups[-1] and any(part.kind == "opaque" for part in last.parts)
    return last if last and (last.has_results or last.is_waiting or ends_opaque) else None


def user_requests(draft: Draft) -> list[DraftMessage]:
    """Those in which a person wrote something. If the host wrote them all, one of its own must be the task."""
    messages = [each for each in draft.sent() if each.entry.view.role == "user" and not each.is_superseded]
    return [drafted for drafted in messages if hosts.is_request(drafted.entry.view)] or messages


def sent_together(groups: list[MessageGroup], requests: list[DraftMessage]) -> list[MessageGroup]:
    """User messages that adjoin the first or the latest one, and so may be part of the same request."""
    found: list[MessageGroup] = []
    for request, direction in [
        *((drafted, 1) for drafted in requests[:1]),
        *((drafted, -1) for drafted in requests[-1:]),
    ]:
        position = next(n for n, group in enumerate(groups) if request in group.messages)
        near = groups[position::direction][1 : 1 + _MOST_SENT_TOGETHER]
        found += takewhile(lambda group: group.kind == "user", near)
    return found


def drop_group(draft: Draft, group: MessageGroup) -> None:
    """What the user wrote in a message of results stays."""
    for drafted in group.messages:
        if drafted.is_gone:
            continue
        if group.kind == "step" and drafted.entry.view.role == "user" and drafted.entry.view.of_kind("result"):
            draft.remove_parts(drafted, "result", "drop")
        else:
            draft.drop(drafted)
