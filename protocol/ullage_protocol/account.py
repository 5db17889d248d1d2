"""What ullage has done for an agent whose calls go through `context/prepare`."""

from typing import Literal

from pydantic import Field

from ullage_protocol.base import Result

WarningCode = Literal[
    "overBudget", "instructionsCut", "requestClipped", "noSummary", "unfitted", "storeFailed", "configBroken"
]


class Charge(Result):
    """What calls cost, output included, and would have cost the agent with its own compaction. Every field adds up."""

    calls: int = 0
    unfitted_calls: int = Field(default=0, description="Those that were sent as they came, after a failure.")
    estimated_calls: int = Field(default=0, description="Those whose answer reported no usage.")
    unpriced_calls: int = Field(default=0, description="Those that the dollars leave out. Compare the weights then.")
    local_calls: int = Field(default=0, description="Those of them that a local server answered, which sends no bill.")
    dollars: float = 0
    baseline_dollars: float = 0
    weight: float = Field(default=0, description="In plain input tokens, at the usual ratios of prices.")
    baseline_weight: float = 0


class OpenWarning(Result):
    code: WarningCode
    label: str = Field(description="A few words, for a status line.")
    message: str


class UnderUllage(Result):
    is_active: bool = Field(description="False once the agent's transcript has gone on without ullage.")
    session_id: str
    limit: int | None = Field(description="The largest request. While active, headroom and pressure are against it.")
    compactions: int = Field(description="Those that ullage made.")
    charge: Charge = Field(description="So far, with sub-agents and side requests.")
    warnings: list[OpenWarning] = Field(description="Those that still hold.")
