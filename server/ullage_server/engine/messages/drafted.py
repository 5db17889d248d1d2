"""A message's place in a request that is being edited."""

from dataclasses import dataclass, field

from ullage_protocol.fitting import Edit
from ullage_server.engine.messages.conversation import Entry


@dataclass(eq=False, slots=True)
class DraftMessage:
    """One message of a draft: what it is now, what it was, and the edits in between."""

    entry: Entry
    before: Entry | None  # None for what was added
    index: int | None  # in the request as it was
    is_past_turn: bool
    is_pinned: bool = False
    is_superseded: bool = False  # the provider reads its own summary instead
    is_gone: bool = False
    tokens: int = 0
    padded_tokens: float = 0
    edits: list[Edit] = field(default_factory=list)
