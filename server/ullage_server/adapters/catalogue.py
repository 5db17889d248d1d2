"""Models' windows, from the data bundled with genai-prices. Nothing is downloaded."""

import re
from functools import lru_cache

_ONE_MILLION_SUFFIX = "[1m]"  # how Claude Code names a model's long-context variant


@lru_cache(maxsize=1024)
def catalogue_window(model: str) -> int | None:
    # On first need, because the import builds every provider's price list.
    from genai_prices.data_snapshot import get_snapshot

    if model.lower().endswith(_ONE_MILLION_SUFFIX):
        return 1_000_000
    # Gateways and clouds wrap a name: "openrouter/anthropic/claude-sonnet-4.5", "us.anthropic.claude-…-v1:0".
    bare = re.sub(r"^(\w+\.)?anthropic\.|-v\d+(:\d+)?$|@\d+$", "", model[-200:].lower().rpartition("/")[2])
    bare = bare.encode(errors="replace").decode()
    snapshot = get_snapshot()
    for name in (bare, bare.replace(".", "-")):
        try:
            return snapshot.find_provider_model(name, None, None, None)[1].context_window
        except LookupError:
            continue
    return None
