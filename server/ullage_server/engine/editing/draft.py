"""A request being edited. It keeps its size as it goes, and a record of each edit."""

import math
from collections.abc import Iterable
from dataclasses import replace

from ullage_protocol.base import JsonObject
from ullage_protocol.fitting import Edit, EditKind
from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.requests import Request, first_index
from ullage_server.engine.messages.conversation import Conversation, Entry, Frame
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.handles import handle_of
from ullage_server.engine.messages.view import PartKind

_ROUNDING_ERROR = 1e-6  # that adding and subtracting floats leaves


class Draft:
    """A working copy of a conversation. Repairs and compactions edit it, and the conversation stays as it is."""

    def __init__(self, conversation: Conversation, sizer: Sizer, pinned: Iterable[Entry] = ()) -> None:
        self.model = sizer.model
        self.offers_recall = True  # whether placeholders tell the model how to get an original back
        self.conversation, self.format, self.sizer = conversation, format_of(conversation), sizer
        self.messages: list[DraftMessage] = []  # those that are gone keep their place
        self.padded_tokens: float = 0
        self._other_edits: list[Edit] = []
        entries, offset, kept = conversation.entries, first_index(conversation), set(pinned)
        last_user = max((n for n, entry in enumerate(entries) if entry.view.role == "user"), default=0)
        last_of_users_side = max((n for n, entry in enumerate(entries) if entry.view.is_users_side), default=0)
        first_read = max((n for n, entry in enumerate(entries) if entry.view.supersedes_history), default=0)
        for position, entry in enumerate(entries):
            is_past_turn = position < (last_of_users_side if entry.view.expires else last_user)
            drafted = DraftMessage(entry, entry, offset + position, is_past_turn, entry in kept, position < first_read)
            self.messages.append(drafted)
            self._resize(drafted)
        self.frame_parts: dict[str, int] = {}
        self._padded_frame: float = 0
        self._set_frame(conversation.frame)

    def live(self) -> list[DraftMessage]:
        return [drafted for drafted in self.messages if not drafted.is_gone]

    def sent(self) -> list[DraftMessage]:
        return [drafted for drafted in self.messages if not drafted.is_gone and drafted.entry.view.sent]

    @property
    def tokens(self) -> int:
        return sum(self.frame_parts.values()) + sum(drafted.tokens for drafted in self.messages)

    @property
    def margin(self) -> int:
        return math.ceil(self.padded_tokens - _ROUNDING_ERROR) - self.tokens

    def excess_over(self, limit: float) -> float:
        """By how many tokens the request and its margin exceed `limit`. At most 0 if they fit."""
        return math.ceil(self.padded_tokens - _ROUNDING_ERROR) - limit

    @property
    def edits(self) -> list[Edit]:
        return [*self._other_edits, *(edit for drafted in self.messages for edit in drafted.edits)]

    def request(self, *more: JsonObject) -> Request:
        request = self.format.compose(self.frame, [*(drafted.entry.message for drafted in self.live()), *more])
        return list(request[self.format.messages_key]) if self.conversation.is_bare_list else request

    @property
    def _has_new_system_prompt(self) -> bool:
        return self.format.system_text(self.frame) != self.format.system_text(self.conversation.frame)

    def first_change(self) -> int | None:
        """The position in `messages` from which the model would read something else. 0 if the frame has changed."""
        if self._has_new_system_prompt:
            return 0
        before = iter(self.conversation.entries)
        for position, drafted in enumerate(self.messages):
            if drafted.before is None and drafted.is_gone:
                continue
            if drafted.is_gone or drafted.before is None or drafted.before is not next(before) or _was_altered(drafted):
                return position
        return None

    def cached_tokens_lost(self) -> int:
        start = self.first_change()
        replies = [
            n for n, drafted in enumerate(self.messages) if drafted.before and drafted.before.view.role == "assistant"
        ]
        if start is None or not replies:
            return 0
        sent = [drafted for drafted in self.messages[start : replies[-1] + 1] if drafted.before]
        lost = sum(
            self.sizer.entry(drafted.before or drafted.entry, is_past_turn=drafted.is_past_turn).tokens
            for drafted in sent
        )
        if self._has_new_system_prompt:
            lost += self.sizer.frame(self.conversation.frame, None).parts["systemPrompt"]
        return lost

    def handle(self, entry: Entry, call_id: str | None = None) -> str | None:
        """For a placeholder."""
        return handle_of(entry, call_id) if self.offers_recall else None

    def copy_of(self, drafted: DraftMessage, message: JsonObject) -> Entry:
        entry = self.format.entry(message, drafted.entry.line)
        entry.origin = drafted.entry.original if drafted.before else None
        if drafted.entry.view.role == "other":
            entry.view.role = "other"
        return entry

    def replace(
        self,
        drafted: DraftMessage,
        message: JsonObject | Entry,
        kind: EditKind,
        rule: str | None = None,
        call_id: str | None = None,
    ) -> None:
        drafted.entry = message if isinstance(message, Entry) else self.copy_of(drafted, message)
        self._record(drafted, kind, rule, call_id)

    def drop(self, drafted: DraftMessage, kind: EditKind = "drop", rule: str | None = None) -> None:
        drafted.is_gone = True
        # What was done to it before no longer matters, repairs apart.
        undone = [edit for edit in drafted.edits if edit.kind != "repair"]
        drafted.edits = [edit for edit in drafted.edits if edit.kind == "repair"]
        self._record(drafted, kind, rule)
        drafted.edits[-1].tokens_saved += sum(edit.tokens_saved for edit in undone)
        if drafted.before is None and not drafted.edits[-1].tokens_saved:
            drafted.edits.pop()

    def remove_parts(self, drafted: DraftMessage, part_kind: PartKind, kind: EditKind) -> None:
        """Drops the message if nothing else is in it."""
        if message := self.format.without_parts(drafted.entry, part_kind):
            self.replace(drafted, message, kind)
        else:
            self.drop(drafted, kind)

    def insert(
        self, after: DraftMessage | None, message: JsonObject, kind: EditKind, rule: str | None = None
    ) -> DraftMessage:
        drafted = DraftMessage(self.format.entry(message), None, None, is_past_turn=False)
        drafted.is_superseded = bool(after and after.is_superseded)
        self.messages.insert(self.messages.index(after) + 1 if after else 0, drafted)
        self._record(drafted, kind, rule)
        return drafted

    def restore(self, drafted: DraftMessage, entry: Entry, edits: list[Edit]) -> None:
        drafted.entry, drafted.edits = entry, list(edits)
        self._resize(drafted)

    def move(self, drafted: DraftMessage, after: DraftMessage, rule: str | None) -> None:
        self.messages.remove(drafted)
        self.messages.insert(self.messages.index(after) + 1, drafted)
        self._record(drafted, "repair" if rule else "carry", rule)

    def reframe(self, frame: Frame, kind: EditKind, rule: str | None = None) -> None:
        before = sum(self.frame_parts.values())
        self._set_frame(frame)
        saved = before - sum(self.frame_parts.values())
        self._other_edits.append(Edit(kind=kind, index=None, tokens_saved=saved, handle=None, rule=rule))

    def _set_frame(self, frame: Frame) -> None:
        self.padded_tokens -= self._padded_frame
        self.frame = frame
        self.frame_parts, self._padded_frame = self.sizer.frame(
            frame, self.messages[0].entry if self.messages else None
        )
        self.padded_tokens += self._padded_frame

    def _resize(self, drafted: DraftMessage) -> None:
        self.padded_tokens -= drafted.padded_tokens
        is_unread = drafted.is_gone or drafted.is_superseded
        drafted.tokens, drafted.padded_tokens = (
            (0, 0) if is_unread else self.sizer.entry(drafted.entry, is_past_turn=drafted.is_past_turn)
        )
        self.padded_tokens += drafted.padded_tokens

    def _record(self, drafted: DraftMessage, kind: EditKind, rule: str | None, call_id: str | None = None) -> None:
        before = drafted.tokens
        self._resize(drafted)
        handle = handle_of(drafted.before, call_id) if drafted.before else None
        drafted.edits.append(
            Edit(kind=kind, index=drafted.index, tokens_saved=before - drafted.tokens, handle=handle, rule=rule)
        )


def _was_altered(drafted: DraftMessage) -> bool:
    """Moving a cache breakpoint is no change to what the model reads."""
    if drafted.before is None or drafted.entry is drafted.before:
        return False
    old, new = (
        replace(entry.view, parts=[part for part in entry.view.parts if part.kind != "mark"])
        for entry in (drafted.before, drafted.entry)
    )
    return old != new
