"""A request as groups that stay or go whole. A step is a reply with its reasoning, its calls and their results."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.drafted import DraftMessage

GroupKind = Literal["fixed", "user", "step", "note", "summary", "digest"]
# Few, because a compaction leaves old user messages side by side too.
_MOST_SENT_TOGETHER = 2
_SUMMARY_OPENINGS = (marks.SUMMARY_OPENING, "This session is being continued from a previous conversation")


@dataclass(eq=False)
class MessageGroup:
    """Messages that stay or go together: a step, or one message that is part of none."""

    kind: GroupKind
    messages: list[DraftMessage] = field(default_factory=list)

    @property
    def padded_tokens(self) -> float:
        return sum(drafted.padded_tokens for drafted in self.messages)

    @property
    def has_results(self) -> bool:
        return any(drafted.entry.view.of_kind("result") for drafted in self.messages)

    @property
    def is_waiting(self) -> bool:
        """For the result of a call that may still be running."""
        kinds = [part.kind for drafted in self.messages for part in drafted.entry.view.parts]
        return kinds.count("call") > kinds.count("result")

    @property
    def is_held(self) -> bool:
        """Nothing may remove it: it is pinned, or is the provider's own record of what came before."""
        parts = [part for drafted in self.messages for part in drafted.entry.view.parts]
        is_compaction = any(part.is_provider_summary for part in parts)
        answers_stored_call = self.kind == "step" and self.messages[0].entry.view.role != "assistant"
        return self.kind == "fixed" or is_compaction or answers_stored_call or any(s.is_pinned for s in self.messages)


def groups_of(draft: Draft) -> list[MessageGroup]:
    found: list[MessageGroup] = []
    step: MessageGroup | None = None
    open_calls: set[str] = set()
    for drafted in draft.live():
        view = drafted.entry.view
        results = view.of_kind("result")
        if not view.sent or not (results or view.role == "assistant"):
            found.append(MessageGroup(_kind(drafted), [drafted]))
            if view.sent and not open_calls:
                step = None
            continue
        is_new_reply = not results and not open_calls and step and step.messages[-1].entry.view.role != "assistant"
        if step is None or is_new_reply:
            found.append(step := MessageGroup("step"))
        step.messages.append(drafted)
        open_calls |= {part.call_id for part in view.of_kind("call")}
        open_calls -= {part.call_id for part in results}
    return found


def _kind(drafted: DraftMessage) -> GroupKind:
    view = drafted.entry.view
    if view.role in ("system", "user"):
        return "fixed" if view.role == "system" else "user"
    if marks.is_enclosed(marks.DIGEST, view.text):
        return "digest"
    return "summary" if view.is_summary or view.text.startswith(_SUMMARY_OPENINGS) else "note"


def unseen(groups: list[MessageGroup]) -> MessageGroup | None:
    """The step whose results the model has not yet seen."""
    last = next((group for group in reversed(groups) if group.kind == "step"), None)
    return last if last and (last.has_results or last.is_waiting) else None


def user_requests(draft: Draft) -> list[DraftMessage]:
    return [drafted for drafted in draft.sent() if drafted.entry.view.role == "user"]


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
        if group.kind == "step" and drafted.entry.view.role == "user":
            draft.remove_parts(drafted, "result", "drop")
        else:
            draft.drop(drafted)
