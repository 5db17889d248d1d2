"""Checking and repairing are one pass, so that every error comes with a fix that works."""

from ullage_protocol.fitting import LintProblem
from ullage_server.engine.editing.draft import Draft, DraftMessage
from ullage_server.engine.lint.rules import Rule
from ullage_server.engine.messages.loose_json import as_list


class Repairs:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.problems: list[LintProblem] = []

    def flag(self, rule: Rule, drafted: DraftMessage | None, within: object = "") -> None:
        """`within` is a path inside the message, or one of its content blocks."""
        entry = drafted.before if drafted else None
        if not isinstance(within, str):
            blocks = as_list(entry.message.get("content")) if entry else []
            within = next((f".content[{n}]" for n, block in enumerate(blocks) if block is within), "")
        root = "$" if self.draft.conversation.is_bare_list else f"$.{self.draft.format.messages_key}"
        path = f"{root}[{drafted.index}]{within}" if drafted and entry else f"${within}"
        line = entry.line if entry else None
        self.problems.append(
            LintProblem(rule=rule.id, severity=rule.severity, path=path, message=rule.message, fix=rule.fix, line=line)
        )

    def drop(self, rule: Rule, drafted: DraftMessage) -> None:
        self.flag(rule, drafted)
        self.draft.drop(drafted, "repair", rule.id)

    def set_blocks(self, rule: Rule, drafted: DraftMessage, blocks: list[object]) -> None:
        if blocks:
            self.draft.replace(drafted, {**drafted.entry.message, "content": blocks}, "repair", rule.id)
        else:
            self.draft.drop(drafted, "repair", rule.id)
