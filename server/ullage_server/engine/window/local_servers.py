"""What a local server does to the window: it reports one, changes it, and may cut a prompt down to it in silence."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.formats.vendors import is_a_vendors
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.window.gauge import Gauge
from ullage_server.engine.window.records import Call

# No tokenizer gives fewer tokens for each estimated one: on a whole prompt, and on a few new messages.
_OF_THE_WHOLE, _OF_THE_NEW = 0.5, 0.35
_NOISE = 50  # tokens, by which a template's framing may change from one call to the next
_LEAST_WINDOW, _WINDOW_STEP = 2048, 256
_LARGE_LOSS = 0.25  # of the prompt


def name_on_a_server(model: str | None) -> str:
    """An agent may send its usual model's name to a local server. None of that vendor's rules hold there."""
    return model if model and not is_a_vendors(model) else "local"


def with_served_window(call: Call, model: str, window: int | None) -> Call:
    """A new figure replaces all that was learnt. The same one again does not, since an answer may have disproved it."""
    if not window or window == call.served.get(model):
        return call
    return replace(call, served=call.served | {model: window}, windows=call.windows | {model: window}, cap=None)


def optional_tokens(sizer: Sizer, entries: Sequence[Entry], start: int) -> int:
    """What may be missing from the next report with no cut. The latest one measured the entries before `start`.

    A template may leave out reasoning, and a whole turn's once the user speaks again. An image's cost is a guess.
    """
    if is_a_vendors(sizer.model or "local"):
        return 0
    if any(entry.view.role == "user" for entry in entries[start:]):
        start = next((n for n in range(start - 1, -1, -1) if entries[n].view.role == "user"), 0)
    parts = (part for entry in entries[start:] for part in entry.view.parts if part.kind == "thinking" or part.media)
    return sum(sum(sizer.token_rules.part(part)) for part in parts)


def after_usage(call: Call, model: str, usage: Usage) -> Call:
    """A prompt that was cut says nothing of the request's size, but shows the window."""
    gauge = call.gauge
    is_local = not is_a_vendors(model or "local")
    if is_local and not usage.is_sum and usage.prompt > call.windows.get(model, math.inf):
        call = replace(call, windows=call.windows | {model: usage.prompt + usage.output})  # it has grown
    if not (is_local and _falls_short(gauge, usage.prompt)):
        return replace(call, gauge=gauge.measured(usage, call.replies))
    if window := _window_shown(gauge, usage.prompt):
        return replace(call, windows=call.windows | {model: window}, was_cut=True)
    return call  # the gap will grow if it was a cut, and close if it was not


def _falls_short(gauge: Gauge, prompt: int) -> bool:
    if not gauge.prompt or gauge.is_cut_since:
        return prompt < _OF_THE_WHOLE * (gauge.tokens - gauge.ratio * gauge.optional) - _NOISE
    new = gauge.estimate - gauge.estimate_then
    return new > 0 and prompt < gauge.prompt + _OF_THE_NEW * new - 1.5 * gauge.ratio * gauge.optional - _NOISE


def _window_shown(gauge: Gauge, prompt: int) -> int | None:
    """Most windows are a power of two, so a prompt that stops just short of one needs no further proof."""
    if 2 * prompt < _LEAST_WINDOW or (gauge.prompt and abs(prompt - gauge.ratio * gauge.added) < 0.15 * prompt):
        return None  # the server reports only what it had not cached
    largest = max(prompt, gauge.prompt)
    if gauge.tokens > (usual := max(_LEAST_WINDOW, 1 << (largest - 1).bit_length())) and largest > 0.8 * usual:
        return usual
    is_large = prompt < (1 - _LARGE_LOSS) * gauge.tokens
    return max(_LEAST_WINDOW, math.ceil(largest / _WINDOW_STEP) * _WINDOW_STEP) if is_large else None
