"""What a conversation would have cost if every call had gone through `context/prepare`."""

from pydantic import Field

from ullage_protocol.base import Result
from ullage_protocol.settings import SourceParams, Tokens


class ReplayParams(SourceParams):
    """Exactly one of `sessionId`, `path` and `request`."""

    budget: Tokens = Field(description="For the whole prompt, with the system prompt and tools that a log leaves out.")


class InputBill(Result):
    """One side of a replay, under the cache model that both sides share."""

    input_dollars: float | None = Field(description="Null where the price is unknown.")
    input_tokens: int = Field(description="Whole prompts, cached tokens included.")
    peak_tokens: int
    cache_misses: int = Field(description="Calls that paid again for much of what the call before had sent.")


class ReplayedCall(Result):
    original_tokens: int
    original_cached_tokens: int
    fitted_tokens: int
    fitted_cached_tokens: int
    compacted: bool = Field(description="ullage would have compacted the history for this call.")


class Replay(Result):
    """The agent is assumed to take the same steps. Output and sub-agents are in neither bill."""

    budget: int
    original: InputBill
    fitted: InputBill
    saved_percent: float | None = Field(
        description="Negative if fitting costs more. Without a price, a cache read counts 0.1 and a write 1.25."
    )
    logged_input_dollars: float | None = Field(description="From the cache reads and writes that the log reports.")
    model_error_percent: float | None = Field(description="How far the cache model is above the logged bill.")
    compactions: int = Field(description="Those that ullage would have made.")
    unfitted_calls: int = Field(description="Calls that could not be fitted. They are billed as they were sent.")
    hidden_tokens: int = Field(description="The system prompt and tools that the log leaves out. Both sides pay.")
    timeline: list[ReplayedCall] = Field(description="Oldest first.")
    notes: list[str]
