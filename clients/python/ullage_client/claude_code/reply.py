"""What a hook prints."""

import json

from ullage_client.connection import Json
from ullage_client.render.text import clean

_LONGEST_CONTEXT = 10_000


class Reply:
    """Filled step by step, so that a later failure cannot take back a block or a redaction."""

    def __init__(self, event_name: str | None = None, *, for_codex: bool = False) -> None:
        self._for_codex = for_codex  # it ignores the whole of a reply that has a field which it does not know
        self._event_name = event_name
        self._for_user: list[str] = []
        self._for_model: list[str] = []
        self._general: Json = {}
        self._specific: Json = {}
        self.blocks = False

    def tell_user(self, message: str) -> None:
        self._for_user.append(f"ullage: {clean(message)}")

    def tell_model(self, text: str) -> None:
        was_short = len(self._context()) <= _LONGEST_CONTEXT
        self._for_model.append(text)
        if was_short and len(self._context()) > _LONGEST_CONTEXT:
            self.tell_user(
                f"Sections and reminders are over {_LONGEST_CONTEXT:,} characters, so Claude Code shows the model "
                "only their start. Shorten them."
            )

    def _context(self) -> str:
        return "\n\n".join(self._for_model)

    def block_prompt(self, reason: str) -> None:
        self.blocks = True
        self._general = {"decision": "block", "reason": reason}
        # Otherwise the block message repeats the prompt, secret and all.
        self._specific = {} if self._for_codex else {"suppressOriginalPrompt": True}

    def deny_call(self, reason: str) -> None:
        """There is no "allow": it would skip the user's own permission rules."""
        self.blocks = True
        self._specific = {"permissionDecision": "deny", "permissionDecisionReason": reason}

    def replace_output(self, output: object) -> None:
        if self._for_codex:
            # The reason for a block takes the output's place.
            reason = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
            self._general = {"decision": "block", "reason": reason}
        else:
            self._specific = {"updatedToolOutput": output}

    def to_json(self) -> Json:
        reply, specific = dict(self._general), dict(self._specific)
        if self._for_user:
            reply["systemMessage"] = "\n".join(self._for_user)
        if self._for_model:
            specific["additionalContext"] = self._context()
        if specific:
            reply["hookSpecificOutput"] = {"hookEventName": self._event_name, **specific}
        return reply
