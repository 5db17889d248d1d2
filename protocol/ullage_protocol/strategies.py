"""Named ways to compact. Each fires when the whole request counts more than its `maxTokens`."""

from typing import Annotated, Literal

from pydantic import Field

from ullage_protocol.base import Input
from ullage_protocol.settings import Tokens


class _Strategy(Input):
    max_tokens: Tokens | None = Field(
        default=None, description="Default: the active limit. Not used inside a composite."
    )


class SlidingWindow(_Strategy):
    kind: Literal["slidingWindow"]
    window_size: Tokens = Field(description="Keeps the whole steps among this many last messages.")


class ToolResultClearing(_Strategy):
    kind: Literal["toolResultClearing"]
    keep_recent: Tokens = Field(description="Clears all results but this many last ones.")


class Summarization(_Strategy):
    kind: Literal["summarization"]
    summarizer: str = Field(description="A model in the config, or `client`.")
    preserve_recent: Tokens = Field(description="Summarises all but the whole steps among this many last messages.")


class Composite(_Strategy):
    kind: Literal["composite"]
    strategies: "list[Strategy]" = Field(description="Run in order, until the request fits.")


Strategy = Annotated[SlidingWindow | ToolResultClearing | Summarization | Composite, Field(discriminator="kind")]
