"""What a conversation would have cost if every call had gone through `context/prepare`."""

from typing import Literal

from pydantic import Field

from ullage_protocol.base import Result
from ullage_protocol.settings import SourceParams, Tokens


class ReplayParams(SourceParams):
    """Exactly one of `sessionId`, `path` and `request`."""

    budget: Tokens | Literal["window"] | None = Field(
        default=None,
        description="As in `context/prepare`. It covers the system prompt and tools that a log leaves out.",
    )


class InputBill(Result):
    """One side of a replay, under the cache model that all sides share."""

    input_dollars: float | None = Field(description="Null where the price is unknown.")
    input_tokens: int = Field(description="Whole prompts, cached tokens included.")
    peak_tokens: int
    cache_misses: int = Field(description="Calls that paid again for much of what the call before had sent.")
    rereads: int = Field(description="Extra calls, each to read a file that an edit needs and a compaction removed.")


class LoweredThreshold(Result):
    """A model of the agent alone, with its own compaction set lower. Its bill includes the summaries."""

    threshold: int
    bill: InputBill
    saved_percent: float | None
    compactions: int = Field(description="Beside those in the log.")


class ReplayedCall(Result):
    original_tokens: int
    original_cached_tokens: int
    fitted_tokens: int
    fitted_cached_tokens: int
    compacted: bool = Field(description="ullage would have compacted the history for this call.")


class Replay(Result):
    """The agent is assumed to take the same steps. Its replies and sub-agents are in no bill."""

    budget: int | None = Field(description="Null if none was given, or if the window is unknown.")
    original: InputBill = Field(description="The agent as it ran, with its own compactions.")
    fitted: InputBill
    saved_percent: float | None = Field(
        description="Negative if fitting costs more. Without a price, a cache read counts 0.1 and a write 1.25."
    )
    lowered: list[LoweredThreshold] = Field(
        description="At the budget, or else at 100k and 60k, as far as the conversation reaches them."
    )
    logged_input_dollars: float | None = Field(description="From the cache reads and writes that the log reports.")
    model_error_percent: float | None = Field(description="How far the cache model is above the logged bill.")
    compactions: int = Field(description="Those that ullage would have made.")
    logged_compactions: int = Field(description="Those that the agent made. Every side has them.")
    unfitted_calls: int = Field(description="Calls that stayed over the budget. They are billed too.")
    hidden_tokens: int = Field(description="The system prompt and tools that the log leaves out. Every side pays.")
    timeline: list[ReplayedCall] = Field(description="Oldest first.")
    notes: list[str]
