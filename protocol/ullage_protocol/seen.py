"""What the model sees of an agent's history, and what has gone."""

from typing import Literal

from pydantic import Field

from ullage_protocol.base import Result
from ullage_protocol.context import Snapshot
from ullage_protocol.settings import SourceParams

Fate = Literal["whole", "shortened", "removed"]


class SeenParams(SourceParams):
    """Exactly one of `sessionId` and `path`, which is the agent's own transcript."""

    request: None = Field(default=None, description="Not allowed: it belongs to no conversation.")


class SeenPiece(Result):
    index: int = Field(description="Of its message in the agent's history, without the opening system messages.")
    source: str = Field(description="`user`, `model`, `host`, or a tool's name.")
    label: str = Field(description="Its name, its file, its command or its first words.")
    tokens: int = Field(description="An estimate of all its text.")
    fate: Fate


class Seen(Result):
    """As of the agent's latest call. Each list has the oldest first."""

    snapshot: Snapshot
    frame_tokens: int = Field(description="Of the system prompt and the tools, which are always whole.")
    instructions: list[SeenPiece] = Field(description="Those in force: none that a later one has replaced.")
    said: list[SeenPiece] = Field(description="The user's words, the model's prose, and reports.")
    results: list[SeenPiece] = Field(description="What can be fetched again.")
    added: list[str] = Field(description="The texts that ullage sends in place of what has gone.")
