"""Runs a format's lint rules over a draft, or over only what a session has gained."""

import json
import re
from dataclasses import replace
from typing import Any

from ullage_protocol.fitting import LintProblem
from ullage_server.engine.editing import media_limits
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.editing.order import settle_order
from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import BROKEN_TEXT
from ullage_server.engine.messages.conversation import Conversation, Entry, Frame
from ullage_server.engine.messages.loose_json import compact, well_formed

_SURROGATE = re.compile("[\ud800-\udfff]")


def repair(draft: Draft, *, has_start: bool = True) -> list[LintProblem]:
    """The caller still has to deal with the thinking that the repairs have voided."""
    conversation, message_format = draft.conversation, draft.format
    repairs = Repairs(
        draft,
        "$" if conversation.is_bare_list else f"$.{message_format.messages_key}",
        message_format.content_key,
        draft.model,
        knows_frame=has_start and not conversation.is_bare_list and not conversation.hides_frame,
        has_start=has_start,
    )
    _mend_text(repairs, draft)
    message_format.repair(repairs)
    media_limits.repair(repairs, draft)
    if has_start and draft.edits:
        settle_order(draft, "repair", repairs.problems[-1].rule)
    return repairs.problems


def _is_broken(value: Any) -> bool:
    """Whether any text in it, even a key, holds half of a character."""
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, str):
            if not each.isascii() and _SURROGATE.search(each):
                return True
        elif isinstance(each, dict):
            waiting += [*each, *each.values()]
        elif isinstance(each, list):
            waiting += each
    return False


def _mended(value: Any) -> Any:
    return json.loads(well_formed(compact(value)))


def _mend_text(repairs: Repairs, draft: Draft) -> None:
    for name, path in (("system", f".{draft.format.system_key or draft.format.messages_key}"), ("fields", "")):
        if repairs.has_start and _is_broken(value := getattr(draft.frame, name)):
            repairs.flag(BROKEN_TEXT, None, path)
            draft.reframe(replace(draft.frame, **{name: _mended(value)}), "repair", BROKEN_TEXT.id)
    for drafted in draft.sent():
        if _is_broken(drafted.entry.message):
            repairs.flag(BROKEN_TEXT, drafted)
            repairs.replace(BROKEN_TEXT, drafted, _mended(drafted.entry.message))


class LintProgress:
    """How far a session is known to be valid, so that a turn costs the same however long the history is.

    A valid request has no open call. So, but for a few rules, it stays valid if what is added is valid by itself.
    """

    def __init__(self) -> None:
        self._entries: list[Entry] | None = None  # a rewrite makes a new list
        self._frame: Frame | None = None
        self._count = 0
        self._call_ids: set[str] = set()

    @classmethod
    def after(cls, valid: list[Entry]) -> "LintProgress":
        progress = cls()
        progress._count = len(valid)
        progress._call_ids = {part.call_id for entry in valid for part in entry.view.parts if part.kind == "call"}
        return progress

    def mark_valid(self, conversation: Conversation) -> None:
        if self._entries is not conversation.entries:
            self._entries, self._count, self._call_ids = conversation.entries, 0, set()
        self._call_ids.update(
            call.call_id for entry in self._entries[self._count :] for call in entry.view.of_kind("call")
        )
        self._frame, self._count = conversation.frame, len(self._entries)

    def take_over(self, other: "LintProgress", old: Conversation, copy: Conversation) -> None:
        """From the progress on `old`, of which `copy` has the same frame and messages."""
        if other.added(old) is not None:
            self._entries, self._frame, self._count = copy.entries, copy.frame, other._count
            self._call_ids = other._call_ids

    def added(self, conversation: Conversation) -> list[Entry] | None:
        """None if more has changed than that."""
        is_same = self._count and self._entries is conversation.entries and self._frame is conversation.frame
        return conversation.entries[self._count :] if is_same else None

    def are_valid(self, added: list[Entry], conversation: Conversation, sizer: Sizer) -> bool:
        """False also when only the whole request can tell."""
        message_format, frame = format_of(conversation), conversation.frame
        has_tools = self._call_ids or message_format.tools_in(frame.fields)
        for entry in [*conversation.entries[max(0, self._count - 1) : self._count], *added] if added else ():
            if message_format.needs_whole_request(entry.message):
                return False
        last = conversation.entries[self._count - 1].view
        model = (sizer.model or "").lower()
        if added and not added[0].view.of_kind("result") and message_format.between(last, added[0].view, model):
            return False
        for part in (part for entry in added for part in entry.view.parts):
            is_odd_call = part.kind == "call" and (
                not has_tools or (part.call_id in self._call_ids and part.call_id != part.name)
            )
            if is_odd_call or part.media or part.loaded_tools or part.kind == "opaque":
                return False
        draft = Draft(replace(conversation, frame=Frame(), entries=added), sizer)
        repair(draft, has_start=False)
        return not draft.edits
