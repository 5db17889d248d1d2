"""The lint rules that several formats share. docs/lint.md is drawn from each format's table of rules."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Rule:
    """One thing that a provider requires of a request, and how ullage mends a breach."""

    id: str
    message: str
    fix: str
    severity: Literal["error", "warning"] = "error"


MISSING_RESULT = Rule(
    "missing-result", "A tool call has no result.", "Add an error result that says it was interrupted."
)
ORPHAN_RESULT = Rule("orphan-result", "A tool result has no call before it.", "Remove the result.")
DUPLICATE_RESULT = Rule("duplicate-result", "A tool call has more than one result.", "Keep the first real one.")
MISPLACED_RESULT = Rule("misplaced-result", "A tool result does not directly follow its call.", "Move it there.")
EMPTY_TURN = Rule("empty-turn", "A message has no content.", "Remove the message.")

PAIRING = (MISSING_RESULT, ORPHAN_RESULT, DUPLICATE_RESULT)
INTERRUPTED = "Error: the call was interrupted before it returned a result."
