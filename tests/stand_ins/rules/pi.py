"""pi's messages. pi turns them into a provider's, and mends their text on the way."""

from tests.stand_ins.bodies import blocks
from tests.stand_ins.rules.common import check_adjacent, check_signatures


def check_pi(request, model=None, recorded=False):
    check_adjacent(
        request["messages"],
        lambda message: [block["id"] for block in blocks(message) if block["type"] == "toolCall"],
        lambda message: message.get("toolCallId"),
    )
    check_signatures(request, recorded, model)
