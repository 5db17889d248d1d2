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
EMPTY_TEXT = Rule("empty-text", "A text block is empty or only white space.", "Remove the block.")
REPEATED_CALL = Rule("repeated-call", "The same tool call appears twice.", "Remove the second.")
DUPLICATE_CALL_ID = Rule(
    "duplicate-call-id", "Two tool calls of one reply have the same id.", "Give the later call and its result a new id."
)
INVALID_CALL_ID = Rule(
    "invalid-call-id",
    "A tool call's id is too long, or has a character that the provider refuses.",
    "Give the call and its result a new id.",
)
CACHE_BREAKPOINTS = Rule(
    "cache-breakpoints", "There are more than 4 cache breakpoints.", "Remove the oldest in the messages."
)
CACHE_ORDER = Rule(
    "cache-order", "A one-hour cache breakpoint comes after a five-minute one.", "Make it last five minutes."
)
PREFILL = Rule(
    "prefill",
    "The request ends with a reply. Claude refuses to continue one from 4.6 on, or while it thinks.",
    "Add a user message.",
    "warning",
)

BROKEN_TEXT = Rule("broken-text", "A text holds half of a character, such as half an emoji.", "Replace it with U+FFFD.")
OVERSIZED_MEDIA = Rule(
    "oversized-media", "An image or document is larger than the provider takes.", "Put a notice in its place."
)
TOO_MUCH_MEDIA = Rule(
    "too-much-media",
    "The request has more images, documents or bytes than the provider takes.",
    "Put notices in place of the oldest.",
)

FOR_EVERY_FORMAT = (BROKEN_TEXT, OVERSIZED_MEDIA, TOO_MUCH_MEDIA)
PAIRING = (MISSING_RESULT, ORPHAN_RESULT, DUPLICATE_RESULT)
INTERRUPTED = "Error: the call was interrupted before it returned a result."
