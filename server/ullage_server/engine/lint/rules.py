"""What providers require of a request. docs/lint.md is drawn from these tables."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Rule:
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
DUPLICATE_CALL_ID = Rule(
    "duplicate-call-id", "Two tool calls have one id.", "Give the later call and its result a new id."
)
INVALID_CALL_ID = Rule(
    "invalid-call-id",
    "A tool call's id is not only letters, digits, _ and -.",
    "Give the call and its result a new id.",
)
EMPTY_TEXT = Rule("empty-text", "A text block is empty or only white space.", "Remove the block.")
EMPTY_TURN = Rule("empty-turn", "A message has no content.", "Remove the message.")
CACHE_BREAKPOINTS = Rule(
    "cache-breakpoints", "There are more than 4 cache breakpoints.", "Remove the oldest in the messages."
)
UNSIGNED_THINKING = Rule(
    "unsigned-thinking", "A thinking block has no signature.", "Remove it, and all thinking after it."
)
COMPACTION_FIRST = Rule(
    "compaction-first",
    "A compaction block is not the first block, or not the only one.",
    "Start at the last one. Of what came before, keep only the task, system and pinned messages.",
)
MISSING_RESULT_ID = Rule(
    "missing-result-id", "A tool message has no `tool_call_id`.", "Use that of the call in its place."
)
EMPTY_TOOL_CALLS = Rule("empty-tool-calls", "`tool_calls` is an empty list.", "Remove the key.")
LONE_REASONING = Rule(
    "lone-reasoning", "A reasoning item lacks the item that followed it.", "Remove the reasoning item."
)
MISSING_REASONING = Rule(
    "missing-reasoning",
    "An item has an id but, unlike others here, no reasoning item. If it came with one, the provider needs it.",
    "Send its reasoning item too, or remove its id.",
    "warning",
)

_PAIRING = (MISSING_RESULT, ORPHAN_RESULT, DUPLICATE_RESULT)
BY_FORMAT = {
    "anthropic": (
        *_PAIRING,
        MISPLACED_RESULT,
        DUPLICATE_CALL_ID,
        INVALID_CALL_ID,
        EMPTY_TEXT,
        EMPTY_TURN,
        CACHE_BREAKPOINTS,
        UNSIGNED_THINKING,
        COMPACTION_FIRST,
    ),
    "openai-chat": (*_PAIRING, MISPLACED_RESULT, MISSING_RESULT_ID, EMPTY_TOOL_CALLS, EMPTY_TURN),
    "openai-responses": (*_PAIRING, LONE_REASONING, MISSING_REASONING),
    "pi": (*_PAIRING, MISPLACED_RESULT),
}
INTERRUPTED = "Error: the call was interrupted before it returned a result."
