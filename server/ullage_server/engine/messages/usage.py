"""A provider's usage report, whichever API it came from."""

from dataclasses import asdict, dataclass

from ullage_protocol.base import JsonObject

_LATER_KEYS = ("is_sum", "cache_write_1h")  # stored only when they are set, as the first release had neither


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one call to a model."""

    prompt: int  # the whole prompt, cached parts included
    output: int  # reasoning included
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    is_sum: bool | None = None  # over the provider's own inner calls; None if the report does not show
    cache_write_1h: int | None = None  # the part of `cache_write` that is kept for an hour, at a higher price

    def stored(self) -> JsonObject:
        return {key: value for key, value in asdict(self).items() if key not in _LATER_KEYS or value is not None}
