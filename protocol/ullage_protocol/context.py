"""Counting and the gauge."""

from pydantic import Field

from ullage_protocol.account import UnderUllage
from ullage_protocol.base import JsonObject, Params, Result
from ullage_protocol.settings import SourceParams


class CountParams(SourceParams):
    """`text`, or exactly one of `sessionId`, `path` and `request`."""

    text: str | None = Field(default=None, description="Plain text, counted without message framing.")

    def sources(self) -> JsonObject:
        return {"text": self.text, **super().sources()}


class Count(Result):
    tokens: int


class Snapshot(Result):
    """How full the window is. Always the first ten keys, in this order."""

    left_out_when_null = frozenset({"under_ullage"})

    model_name: str
    context_window: int | None = Field(description="Null when unknown.")
    used_tokens: int
    usage_percent: int | float | None = Field(description="Used, as a share of the window.")
    compaction_enabled: bool
    reserve_tokens: int
    headroom_tokens: int | None = Field(description="The window less the reserve and what is used; at least 0.")
    pressure_percent: int | float | None = Field(description="Used, as a share of the window less the reserve.")
    compacted: bool = Field(description="Whether the active branch has been compacted.")
    approximation_note: str | None = Field(description="Why the figures may be off. Null when they are measured.")
    under_ullage: UnderUllage | None = Field(
        default=None, description="Only for an agent's conversation that goes through `context/prepare`."
    )


class SubscribeParams(SourceParams):
    """Exactly one of `sessionId` and `path`."""

    request: None = Field(default=None, description="Not allowed: it cannot change.")


class Subscribed(Result):
    subscription_id: str
    snapshot: Snapshot


class UnsubscribeParams(Params):
    subscription_id: str


class Unsubscribed(Result):
    subscription_id: str


class Changed(Params):
    subscription_id: str
    snapshot: Snapshot | None = Field(description="Null while the source cannot be read.")
    error: str | None = Field(description="Why not.")
