"""A conversation with its running counts, one for each way in which it has been counted."""

from collections.abc import Callable, Mapping
from typing import Any

from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.choice import choose_token_rules
from ullage_server.engine.counting.running_count import RunningCount
from ullage_server.engine.counting.saved_count import SavedCount
from ullage_server.engine.counting.token_rules import TokenRules
from ullage_server.engine.counting.windows import largest_window
from ullage_server.engine.formats import format_of
from ullage_server.engine.messages.conversation import Change, Conversation

_MOST_KEPT = 3


class CountCache:
    """Keeps a conversation's running counts from one request to the next."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self._kept: dict[tuple[TokenRules, str, int | None], RunningCount] = {}
        self._saved: dict[str, SavedCount] = {}
        self._saved_history: list[Change] = []

    def saved(self) -> list[SavedCount]:
        counts = {key: count for key, count in self._kept.items() if key[1] == self.conversation.format_name}
        for count in counts.values():
            count.catch_up(self.conversation)
        return [count.saved(repr(key)) for key, count in counts.items()]

    def start_from(self, saved: list[SavedCount]) -> None:
        """Of a conversation that has just been restored from a checkpoint."""
        self._saved, self._saved_history = {each.key: each for each in saved}, list(self.conversation.history)

    def read(
        self,
        settings: Mapping[str, Any],
        catalogue: Callable[[str], int | None],
        tick: Callable[[int, int], None] | None = None,
    ) -> Reading:
        """Counts only what was added since the last reading."""
        conversation, name = self.conversation, self.conversation.format_name
        model = settings.get("model") or conversation.model
        rules = choose_token_rules(settings, model, name)
        is_stated = settings.get("contextWindow", conversation.window) is not None
        window = None if is_stated or not model else largest_window(model, catalogue)
        count = self._kept.pop((rules, name, window), None)
        if not count or not count.continues(conversation) or (count.hidden != conversation.hidden and not count.calls):
            count = RunningCount(rules, format_of(conversation), conversation.hidden, window)
            if saved := self._saved.get(repr((rules, name, window))):
                count.restore(saved, self._saved_history)
        count.catch_up(conversation, tick)
        self._kept[rules, name, window] = count
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return Reading(conversation, count, settings, model, catalogue)
