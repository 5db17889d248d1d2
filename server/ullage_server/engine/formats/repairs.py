"""Checking and repairing are one pass, so that every error comes with a fix that works."""

import re
from collections.abc import Callable
from typing import Any, Protocol

from ullage_protocol.base import JsonObject
from ullage_protocol.fitting import EditKind, LintProblem
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.loose_json import as_list, as_objects


class Editable(Protocol):
    """What a repair needs of a draft."""

    frame: Frame

    def sent(self) -> list[DraftMessage]: ...
    def replace(self, drafted: DraftMessage, message: JsonObject, kind: EditKind, rule: str) -> None: ...
    def drop(self, drafted: DraftMessage, kind: EditKind, rule: str) -> None: ...
    def insert(self, after: DraftMessage | None, message: JsonObject, kind: EditKind, rule: str) -> DraftMessage: ...
    def move(self, drafted: DraftMessage, after: DraftMessage, rule: str) -> None: ...
    def reframe(self, frame: Frame, kind: EditKind, rule: str) -> None: ...


class Repairs:
    """A draft that is being repaired, and the problems found in it so far."""

    def __init__(
        self,
        draft: Editable,
        messages_path: str,
        content_key: str,
        model: str | None,
        *,
        knows_frame: bool,
        has_start: bool,
    ) -> None:
        self.draft, self._messages_path, self._content_key = draft, messages_path, content_key
        self.model, self.knows_frame = (model or "").lower(), knows_frame
        self.has_start = has_start  # false if messages that came before these are left out
        self.problems: list[LintProblem] = []

    def is_for(self, models: re.Pattern[str]) -> bool:
        """Other servers copy an API without all of its rules. With no model named, its own vendor is assumed."""
        return not self.model or bool(models.search(self.model))

    def blocks(self, drafted: DraftMessage) -> list[Any]:
        content = drafted.entry.message.get(self._content_key)
        if isinstance(content, str):
            return [{"type": "text", "text": content}]
        return [content] if isinstance(content, dict) else as_list(content)

    def flag(self, rule: Rule, drafted: DraftMessage | None, within: object = "") -> None:
        """`within` is a path inside the message, or one of its blocks. With no message, it is inside the request."""
        entry = drafted.before if drafted else None
        if not isinstance(within, str):
            blocks = as_list(entry.message.get(self._content_key)) if entry else []
            within = next((f".{self._content_key}[{n}]" for n, block in enumerate(blocks) if block is within), "")
        path = f"{self._messages_path}[{drafted.index}]{within}" if drafted and entry else f"${within}"
        line = entry.line if entry else None
        self.problems.append(
            LintProblem(rule=rule.id, severity=rule.severity, path=path, message=rule.message, fix=rule.fix, line=line)
        )

    def replace(self, rule: Rule, drafted: DraftMessage, message: JsonObject) -> None:
        self.draft.replace(drafted, message, "repair", rule.id)

    def flag_and_drop(self, rule: Rule, drafted: DraftMessage) -> None:
        self.flag(rule, drafted)
        self.draft.drop(drafted, "repair", rule.id)

    def set_blocks(self, rule: Rule, drafted: DraftMessage, blocks: list[Any]) -> None:
        if blocks:
            self.replace(rule, drafted, {**drafted.entry.message, self._content_key: blocks})
        else:
            self.draft.drop(drafted, "repair", rule.id)

    def change_block(self, rule: Rule, drafted: DraftMessage, index: int, block: JsonObject) -> None:
        self.set_blocks(rule, drafted, [block if n == index else old for n, old in enumerate(self.blocks(drafted))])

    def remove_blocks(self, rule: Rule, is_bad: Callable[[JsonObject], bool]) -> None:
        for drafted in self.draft.sent():
            if bad := [block for block in as_objects(drafted.entry.message.get(self._content_key)) if is_bad(block)]:
                for block in bad:
                    self.flag(rule, drafted, block)
                self.set_blocks(rule, drafted, [block for block in self.blocks(drafted) if block not in bad])
