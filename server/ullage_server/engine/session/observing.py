"""What a provider's answer teaches a session: the size of its prompt, or that the prompt was too large."""

from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.formats.responses import Answer
from ullage_server.engine.formats.vendors import is_a_vendors
from ullage_server.engine.session.events import Observed

# Of the refused request's size, when the error gives no figures: at the first overflow, and at one that follows it.
_FIRST_CUT, _LATER_CUT = 0.8, 0.5
_SAFETY = 0.95
_LEAST_TOKENS_TO_DOUBT = 2000


def observed(reading: Reading, answer: Answer) -> Observed | None:
    """None if there is nothing to learn. The event has `cap` only if a smaller request would help."""
    event: Observed = {"type": "observed", "model": reading.model}
    sent = reading.running_count.used
    if overflow := answer.overflow:
        output = reading.asked_output if overflow.counts_output else 0
        if overflow.limit and output >= overflow.limit:
            if (overflow.prompt or 0) <= overflow.limit:
                return None  # only the reply's cap is over the limit
            output = 0
        share = _FIRST_CUT if reading.cap is None else _LATER_CUT
        if overflow.limit and overflow.prompt:
            share = min(share, _SAFETY * (overflow.limit - output) / overflow.prompt)
        return event | {"cap": int(sent * share), "window": overflow.limit}
    usage = answer.usage
    if usage is None or not usage.prompt:
        return None
    event["usage"] = usage.stored()
    if answer.filled_the_window and not usage.is_sum:
        event["window"] = usage.prompt + usage.output
    if not is_a_vendors(reading.model or "local") and sent > _LEAST_TOKENS_TO_DOUBT and usage.prompt < sent / 2:
        # A local server may cut a prompt in silence, or leave out what it had cached. Neither is the prompt's size.
        event["usage"]["is_sum"] = True
    return event
