"""Models' windows, from the data bundled with genai-prices. Nothing is downloaded."""

import re
from contextlib import suppress
from functools import lru_cache

_ONE_MILLION_SUFFIX = "[1m]"  # how Claude Code names a model's long-context variant
_OUT_OF_DATE = {"deepseek-chat": 131_072, "deepseek-reasoner": 131_072, "gpt-5-chat-latest": 128_000}


@lru_cache(maxsize=1024)
def catalogue_window(model: str) -> int | None:
    # On first need, because the import builds every provider's price list.
    from genai_prices.data_snapshot import get_snapshot

    if model.lower().endswith(_ONE_MILLION_SUFFIX):
        return 1_000_000
    # Gateways and clouds wrap a name: "openrouter/anthropic/claude-sonnet-4.5", "us.anthropic.claude-…-v1:0".
    whole = model[-200:].lower().rpartition("/")[2].encode(errors="replace").decode()
    bare = re.sub(r"^(\w+\.)?anthropic\.|-v\d+(:\d+)?$|@\d+$", "", whole)
    if bare in _OUT_OF_DATE:
        return _OUT_OF_DATE[bare]
    for name, provider in ((bare, None), (bare.replace(".", "-"), None), (whole, "aws")):
        with suppress(LookupError):
            if window := get_snapshot().find_provider_model(name, None, provider, None)[1].context_window:
                return window
    return None
