"""Reading JSON of unknown shape. A value of the wrong type reads as empty, so that no input can crash a view."""

import json
from datetime import UTC, datetime
from typing import Any

from ullage_protocol.base import JsonObject
from ullage_protocol.settings import MAX_TOKENS

_MAX_DIGITS = len(str(MAX_TOKENS))
_MAX_DOLLARS = 1_000_000
_MAX_MILLISECONDS = 10**13

compact = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_objects(value: Any) -> list[JsonObject]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_count(value: Any) -> int | None:
    """Some writers of JSON put whole numbers in quotes."""
    if isinstance(value, str) and value.isdecimal() and len(value) <= _MAX_DIGITS:
        value = int(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return int(value) if is_number and 0 <= value <= MAX_TOKENS else None


def as_dollars(value: Any) -> float | None:
    """Agents log a cost of zero when they do not know the price."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(value) if is_number and 0 < value < _MAX_DOLLARS else None


def as_time(value: Any) -> float | None:
    """Seconds since 1970, from an ISO 8601 text or from JavaScript's milliseconds."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return None
        value = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value / 1000 if is_number and 0 < value < _MAX_MILLISECONDS else None


def well_formed(text: str) -> str:
    """Each lone surrogate, such as half an emoji, becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
