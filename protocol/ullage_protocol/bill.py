"""What a conversation has cost, and what would make it cheaper. Dollars are null where the price is unknown."""

from typing import Literal

from pydantic import Field

from ullage_protocol.base import Result

MissCause = Literal["pause", "modelSwitch", "compaction", "ullageCompaction", "promptChange", "historyEdit", "unknown"]
AdviceKind = Literal["repeatedRead", "unusedTools", "largeResult", "longHistory", "cacheMisses", "noCache"]


class Spend(Result):
    """The sum of some calls."""

    dollars: float | None = Field(description="Null if any call's price is unknown, or if no usage was reported.")
    calls: int
    input_tokens: int = Field(description="Whole prompts, cached tokens included.")
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int


class ModelSpend(Spend):
    model: str | None


class SubAgentSpend(Spend):
    id: str
    task: str = Field(description="The first words of what it was asked.")


class CacheMiss(Result):
    """A call that paid again for much of what the call before it had sent."""

    call: int = Field(description="Counted from 1, among the measured calls on the active branch.")
    cause: MissCause = Field(description="The likely one.")
    tokens: int = Field(description="Sent before, but not read from the cache.")
    dollars: float | None = Field(description="What they cost above a cache read.")
    idle_seconds: int | None = Field(description="Since the call before.")


class Cost(Spend):
    """Every call that the source shows: sub-agents, abandoned branches and interrupted replies included."""

    known_dollars: float = Field(description="Of the calls that have a price.")
    cache_hit_percent: float | None = Field(description="The share of input tokens that were read from the cache.")
    misses: list[CacheMiss] = Field(description="The costliest first.")
    by_model: list[ModelSpend] = Field(description="Sums to the whole.")
    by_sub_agent: list[SubAgentSpend]
    notes: list[str]


class Advice(Result):
    """One finding. Findings can overlap, so their figures do not add up."""

    kind: AdviceKind
    finding: str
    action: str = Field(description="One thing to do.")
    dollars: float | None = Field(description="What it cost over the conversation.")
    tokens: int = Field(description="The input that it accounts for, summed over all calls.")
