"""A provider's usage report, whichever API it came from."""

from dataclasses import asdict, dataclass

from ullage_protocol.base import JsonObject


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one call to a model."""

    prompt: int  # the whole prompt, cached parts included
    output: int  # reasoning included
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    is_sum: bool | None = None  # over the provider's own inner calls; None if the report does not show

    def stored(self) -> JsonObject:
        return {key: value for key, value in asdict(self).items() if key != "is_sum" or value is not None}
