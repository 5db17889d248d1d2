"""Making a conversation valid and small enough, and getting back what that removed."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ullage_protocol.base import JsonObject, Params, Result
from ullage_protocol.settings import SessionId, SessionParams, SourceParams, Tokens
from ullage_protocol.strategies import Strategy

EditKind = Literal[
    "repair",
    "clip",
    "clear",
    "clearArguments",
    "drop",
    "stripThinking",
    "carry",
    "restore",
    "digest",
    "summary",
    "sections",
    "note",
]
NoteCode = Literal[
    "sourceProblem",
    "windowInferred",
    "budgetLowered",
    "historyAtProvider",
    "dryRun",
    "noSummary",
    "requestClipped",
    "instructionsCut",
    "overBudget",
    "storeFailed",
    "configBroken",
    "serverCut",
]


class LintParams(SourceParams):
    """Exactly one of `sessionId`, `path` and `request`."""

    repair: bool = Field(default=False, description="Also return the request with its errors fixed. Stores nothing.")


class LintProblem(Result):
    rule: str
    severity: Literal["error", "warning"] = Field(description="A warning may be fine, and is never repaired.")
    path: str = Field(description="A JSON path into the request, such as `$.messages[3].content[0]`.")
    message: str
    fix: str
    line: int | None = Field(description="In the transcript, from 1.")


class Linted(Result):
    left_out_when_null = frozenset({"request"})

    problems: list[LintProblem]
    request: JsonObject | list[JsonObject] | None = None


class ShrinkParams(SourceParams):
    dry_run: bool = Field(default=False, description="Show the edits. Stores nothing, and calls no model.")
    if_changed: bool = Field(default=False, description="Leave `request` out when nothing changed.")
    pinned: list[int] = Field(default_factory=list, description="Indexes of more messages to keep, for this call.")


class FitParams(ShrinkParams):
    """Exactly one of `sessionId`, `path` and `request`."""

    budget: Tokens | None = Field(default=None, description="Default: the window less the reserve.")
    summarizer: str | None = Field(default=None, description="A model in the config, or `client`.")


class CompactParams(ShrinkParams):
    """Exactly one of `sessionId`, `path` and `request`."""

    strategy: Strategy | None = Field(default=None, description="Default: the session's `policy`.")
    force: bool = Field(default=False, description="Compact even if the trigger has not fired.")


class Edit(Result):
    kind: EditKind
    index: int | None = Field(description="The message in the request as it was. Null for what was added.")
    tokens_saved: int = Field(description="Negative for what was added.")
    handle: str | None = Field(description="In a session, gives the original back through `context/recall`.")
    rule: str | None = Field(description="For a repair, the lint rule.")


class Fitted(Result):
    left_out_when_null = frozenset({"request"})

    request: JsonObject | list[JsonObject] | None = Field(default=None, description="A list if a list was given.")
    changed: bool
    tokens_before: int
    tokens_after: int
    edits: list[Edit]
    cached_tokens_lost: int = Field(description="What had been sent from the first edit on, and must be read anew.")
    budget: int
    margin: int = Field(description="Allowed beyond `tokensAfter` for the error in its estimates.")
    revision: int | None = Field(description="The session's.")
    headers: dict[str, str] = Field(description="HTTP headers that the request needs.")
    notes: list[str] = Field(description="What did not go as asked, such as a summary that failed.")
    note_codes: list[NoteCode] = Field(description="The kind of each note, in the same order.")


class Compacted(Fitted):
    fits: bool


class PinParams(SessionParams):
    index: int = Field(description="Into the messages that `session/get` returns. -1 is the last.")
    pinned: bool = True


class DigestParams(SourceParams):
    """Exactly one of `sessionId`, `path` and `request`."""

    budget: Annotated[Tokens, Field(ge=200)] = 4000


class Digest(Result):
    text: str
    tokens: int


class RecallParams(Params):
    """Exactly one of `sessionId` and `path`, and exactly one of `handle` and `query`."""

    session_id: SessionId | None = None
    path: str | None = Field(default=None, description="A transcript: its active branch, compacted parts included.")
    handle: str | None = Field(default=None, description="A message `m17`, a part `m17.2`, or a range `m3-m9`.")
    query: str | None = Field(default=None, description="Words to search for in all that the session has held.")
    cursor: str | None = Field(default=None, description="`nextCursor` of the page before.")
    max_characters: Annotated[int, Field(ge=100)] = Field(default=16_000, description="Of text on one page.")
    raw: bool = Field(default=False, description="Also return each message's JSON, with its images.")

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if (self.handle is None) == (self.query is None):
            raise ValueError("give exactly one of handle, query")
        if (self.session_id is None) == (self.path is None):
            raise ValueError("give exactly one of sessionId, path")
        return self


class Recalled(Result):
    left_out_when_null = frozenset({"message"})

    handle: str
    text: str = Field(description="By handle, the original or a page of it. By query, the best passage.")
    role: str
    offset: int = Field(description="Where `text` starts in the original.")
    length: int = Field(description="Of the whole original, in code points.")
    in_context: bool = Field(description="The model still sees it unchanged.")
    message: JsonObject | None = None


class RecallPage(Result):
    items: list[Recalled]
    next_cursor: str | None = Field(description="Null on the last page.")


class CompleteParams(Params):
    system: str
    messages: list[JsonObject] = Field(description="One user message of plain text, which suits every format.")
    max_tokens: int


class Completion(Result):
    text: str
    cut_off: bool = Field(default=False, description="The model stopped at its token limit.")
    usage: JsonObject | None = Field(default=None, description="The provider's own object.")
