"""Notices when a transcript shows far less than its provider measured."""

from ullage_protocol.base import Problem
from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.messages.conversation import Conversation

# An agent's system prompt and tools usually take 10,000 to 25,000 tokens, and MCP servers can double that.
_ROOM_FOR_A_FRAME = 50_000
_ROOM_FOR_NOTES = 10_000
_ROOM_FOR_FILES = 25_000  # after a compaction, an agent may send recent files again without logging them


def unexplained(conversation: Conversation, count: RunningCount) -> list[Problem]:
    expected = _ROOM_FOR_A_FRAME if conversation.hides_frame else _ROOM_FOR_NOTES
    expected += _ROOM_FOR_FILES if conversation.hides_frame and conversation.compactions else 0
    if conversation.kind in ("session", "request") or count.unattributed <= max(expected, count.used // 2):
        return []
    message = (
        f"The log explains only {count.used - count.unattributed:,} of the {count.used:,} tokens in the window. "
        "Part of the history may be missing, or the agent sends much that it does not log."
    )
    return [Problem(message=message)]
