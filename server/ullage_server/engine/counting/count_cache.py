"""A conversation with its gauges, one for each way in which it has been counted."""

from collections.abc import Callable, Mapping
from typing import Any

from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.choice import choose_tariff
from ullage_server.engine.counting.running_count import Gauge
from ullage_server.engine.counting.token_rules import Tariff
from ullage_server.engine.messages.conversation import Conversation

_MAX_GAUGES = 3


class Meter:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self._gauges: dict[Tariff, Gauge] = {}

    def read(
        self,
        settings: Mapping[str, Any],
        catalogue: Callable[[str], int | None],
        tick: Callable[[int, int], None] | None = None,
    ) -> Reading:
        """Counts only what was added since the last reading."""
        conversation = self.conversation
        model = settings.get("model") or conversation.model
        tariff = choose_tariff(settings.get("counter"), settings.get("charsPerToken"), model, conversation.format.name)
        gauge = self._gauges.pop(tariff, None)
        if (
            gauge is None
            or not gauge.continues(conversation)
            or (gauge.hidden != conversation.hidden and not gauge.calls)
        ):
            gauge = Gauge(tariff, conversation.hidden)
        gauge.catch_up(conversation, tick)
        self._gauges[tariff] = gauge
        if len(self._gauges) > _MAX_GAUGES:
            del self._gauges[next(iter(self._gauges))]
        return Reading(conversation, gauge, settings, model, catalogue)
