"""A provider's usage report, whichever API it came from."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one call to a model."""

    prompt: int  # the whole prompt, cached parts included
    output: int  # reasoning included
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
