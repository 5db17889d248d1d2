"""Models' windows and prices, from the data bundled with genai-prices. Nothing is downloaded."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from ullage_server.engine.billing.prices import Rates

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, TieredPrices

_ONE_MILLION_SUFFIX = "[1m]"  # how Claude Code names a model's long-context variant
_OUT_OF_DATE = {"deepseek-chat": 131_072, "deepseek-reasoner": 131_072, "gpt-5-chat-latest": 128_000}


@lru_cache(maxsize=1024)
def catalogue_window(model: str) -> int | None:
    if model.lower().endswith(_ONE_MILLION_SUFFIX):
        return 1_000_000
    windows = (each.context_window for each in _listings(model))
    return _OUT_OF_DATE.get(_names(model)[1]) or next(filter(None, windows), None)


def catalogue_rates(model: str, prompt_tokens: int, at: float | None) -> Rates | None:
    """The list prices at the time of the call, or today's if that is not known."""
    for listing in _listings(model):
        prices = listing.get_prices(datetime.now(UTC) if at is None else datetime.fromtimestamp(at, UTC))
        if (plain := _per_token(prices.input_mtok, prompt_tokens)) is None:
            continue
        read = _per_token(prices.cache_read_mtok, prompt_tokens)
        write = _per_token(prices.cache_write_mtok, prompt_tokens) or plain
        return Rates(
            plain=plain,
            read=plain if read is None else read,
            write=write,
            write_1h=_per_token(prices.cache_write_1h_mtok, prompt_tokens) or write,
            output=_per_token(prices.output_mtok, prompt_tokens) or 0,
        )
    return None


def _per_token(price: "Decimal | TieredPrices | None", prompt_tokens: int) -> float | None:
    """A prompt that passes the start of a tier pays that tier's price for all of its tokens."""
    if price is None:
        return None
    if not isinstance(price, Decimal):
        price = next((tier.price for tier in reversed(price.tiers) if prompt_tokens > tier.start), price.base)
    return float(price) / 1_000_000


def _names(model: str) -> tuple[str, str]:
    """Gateways and clouds wrap a name: "openrouter/anthropic/claude-sonnet-4.5", "us.anthropic.claude-…-v1:0"."""
    whole = model[-200:].lower().removesuffix(_ONE_MILLION_SUFFIX).rpartition("/")[2].encode(errors="replace").decode()
    return whole, re.sub(r"^(\w+\.)?anthropic\.|-v\d+(:\d+)?$|@\d+$", "", whole)


@lru_cache(maxsize=1024)
def _listings(model: str) -> "tuple[ModelInfo, ...]":
    """What the catalogue has under each reading of the name, the likeliest first."""
    # On first need, because the import builds every provider's price list.
    from genai_prices.data_snapshot import get_snapshot

    (whole, bare), found = _names(model), []
    for name, provider in ((bare, None), (bare.replace(".", "-"), None), (whole, "aws")):
        with suppress(LookupError):
            found.append(get_snapshot().find_provider_model(name, None, provider, None)[1])
    return tuple(found)
