"""Runs a format's lint rules over a draft, or over only what a session has gained."""

from dataclasses import replace

from ullage_protocol.fitting import LintProblem
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.messages.conversation import Conversation, Entry, Frame


def repair(draft: Draft) -> list[LintProblem]:
    """The caller still has to deal with the thinking that the repairs have voided."""
    messages_path = "$" if draft.conversation.is_bare_list else f"$.{draft.format.messages_key}"
    repairs = Repairs(draft, messages_path, draft.format.content_key)
    draft.format.repair(repairs)
    return repairs.problems


class LintProgress:
    """How far a session is known to be valid, so that a turn costs the same however long the history is.

    A valid request has no open call. So, but for a few rules, it stays valid if what is added is valid by itself.
    """

    def __init__(self) -> None:
        self._entries: list[Entry] | None = None  # a rewrite makes a new list
        self._frame: Frame | None = None
        self._count = 0
        self._call_ids: set[str] = set()

    def mark_valid(self, conversation: Conversation) -> None:
        if self._entries is not conversation.entries:
            self._entries, self._count, self._call_ids = conversation.entries, 0, set()
        self._call_ids.update(
            call.call_id for entry in self._entries[self._count :] for call in entry.view.of_kind("call")
        )
        self._frame, self._count = conversation.frame, len(self._entries)

    def added(self, conversation: Conversation) -> list[Entry] | None:
        """None if more has changed than that."""
        is_same = self._entries is conversation.entries and self._frame is conversation.frame
        return conversation.entries[self._count :] if is_same else None

    def are_valid(self, added: list[Entry], conversation: Conversation, sizer: Sizer) -> bool:
        """False also when only the whole request can tell."""
        needs_whole_request = format_of(conversation).needs_whole_request
        for entry in added:
            reuses_an_id = any(call.call_id in self._call_ids for call in entry.view.of_kind("call"))
            if reuses_an_id or entry.view.supersedes_history or needs_whole_request(entry.message):
                return False
        draft = Draft(replace(conversation, frame=Frame(), entries=added), sizer)
        repair(draft)
        return not draft.edits
