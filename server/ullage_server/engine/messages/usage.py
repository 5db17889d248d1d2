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

    def plus(self, other: "Usage") -> "Usage":
        def both(mine: int | None, theirs: int | None) -> int | None:
            return mine if theirs is None else (mine or 0) + theirs

        return Usage(
            self.prompt + other.prompt,
            self.output + other.output,
            both(self.cache_read, other.cache_read),
            both(self.cache_write, other.cache_write),
            both(self.reasoning, other.reasoning),
            cache_write_1h=both(self.cache_write_1h, other.cache_write_1h),
        )


@dataclass(frozen=True, slots=True)
class LikeCalls:
    """The sum of some calls to one model, whose prompts are so close in size that they have one price."""

    model: str | None
    count: int = 0
    largest_prompt: int = 0
    usage: Usage = Usage(0, 0)
