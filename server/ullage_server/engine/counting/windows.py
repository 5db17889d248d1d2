"""A model's window: the catalogue's, or that of its family, so that a new model works on the day it ships."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ullage_server.engine.formats.vendors import version_of

# The first that matches counts. Each is the smallest window of the family's recent models, since one that is too
# small only costs a compaction, and one that is too large costs an error.
_FAMILIES = (
    ("Gemini image", r"gemini.*image", 32_768),
    ("Gemini", r"gemini", 1_048_576),
    ("GPT-5 Chat", r"gpt-[5-9].*(chat|spark)", 128_000),
    ("GPT-5", r"gpt-[5-9]", 400_000),
    ("GPT-4.1", r"gpt-4\.1", 1_000_000),
    ("GPT-4o", r"gpt-4o", 128_000),
    ("gpt-oss", r"gpt-oss", 131_072),
    ("OpenAI o", r"(^|/)o[3-9](-|$)", 200_000),
    ("DeepSeek", r"deepseek[-.](v[3-9]|r[1-9]|chat|reasoner)", 128_000),
    ("Grok", r"grok-[3-9]", 131_072),
    ("Mistral", r"(mi|dev|code|magi|mini|pix)s?tral-(large|medium|small|latest|\d{4}|[2-9]$)", 128_000),
    ("Kimi", r"kimi-k[2-9]", 131_072),
    ("GLM", r"glm-(4\.[5-9]|[5-9])", 128_000),
    ("Qwen", r"qwen[3-9][\d.]*-(coder|max|plus)", 131_072),
    ("Llama", r"llama-?[4-9](?![\db])", 128_000),
    ("Nova", r"nova-(\d-)?(micro|lite|pro|premier)", 128_000),
)
_OUTPUT_OF_GPT_5 = 128_000


class Window(NamedTuple):
    tokens: int | None
    family: str | None = None  # if it is inferred


def model_window(model: str, catalogue: Callable[[str], int | None]) -> Window:
    if (known := catalogue(model)) is not None:
        return Window(known or None)
    name = model[-200:].lower()
    if "claude" in name:
        is_long = (version_of(name) or (0, 0)) >= (4, 6) and "haiku" not in name
        return Window(1_000_000 if is_long else 200_000, "Claude")
    found = (Window(tokens, family) for family, pattern, tokens in _FAMILIES if re.search(pattern, name))
    return next(found, Window(None))


def largest_window(model: str, catalogue: Callable[[str], int | None]) -> int | None:
    """Some Claude models have a long window that a header switches on, which a request's body does not show."""
    window = model_window(model, catalogue).tokens
    return max(window, 1_000_000) if window and "sonnet-4" in model.lower() else window


def kept_for_output(model: str, window: int) -> int:
    """The part of the window that input can never use: gpt-5 takes only 272,000 of its 400,000."""
    return _OUTPUT_OF_GPT_5 if window >= 400_000 and re.search(r"gpt-[5-9]", model.lower()) else 0
