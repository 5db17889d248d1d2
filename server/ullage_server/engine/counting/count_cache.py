"""A conversation with its running counts, one for each way in which it has been counted."""

from collections.abc import Callable, Mapping
from typing import Any

from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.choice import choose_token_rules
from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.counting.token_rules import TokenRules
from ullage_server.engine.messages.conversation import Conversation

_MOST_RUNNING_COUNTS = 3


class CountCache:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self._running_counts: dict[TokenRules, RunningCount] = {}

    def read(
        self,
        settings: Mapping[str, Any],
        catalogue: Callable[[str], int | None],
        tick: Callable[[int, int], None] | None = None,
    ) -> Reading:
        """Counts only what was added since the last reading."""
        conversation = self.conversation
        model = settings.get("model") or conversation.model
        token_rules = choose_token_rules(
            settings.get("counter"), settings.get("charsPerToken"), model, conversation.format.name
        )
        running_count = self._running_counts.pop(token_rules, None)
        if (
            running_count is None
            or not running_count.continues(conversation)
            or (running_count.hidden != conversation.hidden and not running_count.calls)
        ):
            running_count = RunningCount(token_rules, conversation.hidden)
        running_count.catch_up(conversation, tick)
        self._running_counts[token_rules] = running_count
        if len(self._running_counts) > _MOST_RUNNING_COUNTS:
            del self._running_counts[next(iter(self._running_counts))]
        return Reading(conversation, running_count, settings, model, catalogue)
