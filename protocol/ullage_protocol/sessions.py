"""Stored conversations."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ullage_protocol.base import JsonObject, Params, Problem, Result
from ullage_protocol.context import Snapshot
from ullage_protocol.guards import GuardMode, MessageFinding
from ullage_protocol.prompt import PromptOptions
from ullage_protocol.settings import FormatName, SessionId, SessionParams, Settings
from ullage_protocol.strategies import Strategy


class SessionFields(Settings, Params):
    cwd: str | None = Field(default=None, description="The project folder.")
    custom: JsonObject | None = Field(default=None, description="Your own values, merged by key. Null removes a key.")
    system: str | list[JsonObject] | None = Field(default=None, description="The system prompt, as text or blocks.")
    tools: list[JsonObject] | None = Field(default=None, description="Tool definitions, in the provider's own form.")
    guard_appends: GuardMode | None = Field(
        default=None, description="What a tripwire in new messages does. Default: the config's, else `off`."
    )
    guards: list[str] | None = Field(default=None, description="The guards that check new messages. Default: all.")
    policy: Strategy | None = Field(default=None, description="`context/fit` runs it first, when its trigger fires.")
    prompt_options: PromptOptions | None = None
    provider_sections: list[JsonObject] | None = Field(
        default=None,
        description="Extra report sections, each `{id, label, data}`, merged by id. Empty data removes one.",
    )


class CreateParams(SessionFields):
    """At most one of `request`, `path` and `forkOf`."""

    session_id: SessionId | None = Field(default=None, description="Default: a neuron file's own id, else a new one.")
    request: JsonObject | list[JsonObject] | None = Field(default=None, description="Start from this request or list.")
    path: str | None = Field(default=None, description="Start from this transcript, saved request or neuron session.")
    fork_of: SessionId | None = Field(default=None, description="Start as a copy of this session.")
    preset: str | None = Field(
        default=None, description="Start with the sections and reminders of this preset in the config."
    )
    salvage: bool = Field(default=False, description="With `forkOf`: copy what is readable of a damaged session.")

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if sum(start is not None for start in (self.request, self.path, self.fork_of)) > 1:
            raise ValueError("give at most one of request, path, forkOf")
        if self.salvage and self.fork_of is None:
            raise ValueError("salvage needs forkOf")
        return self


class UpdateParams(SessionFields):
    """Only what is given changes. Null clears a setting."""

    session_id: SessionId


class GetParams(SessionParams):
    peek: bool = Field(default=False, description="Only look: append nothing, and take no request to have been sent.")


class AppendParams(SessionParams):
    messages: list[JsonObject] = Field(description="In the session's format. Stored exactly as given.")
    usage: JsonObject | None = Field(
        default=None, description="The provider's own object, for the last reply in `messages`."
    )
    expected_revision: int | None = Field(
        default=None, description="Fail with `conflict` unless the session is at this one."
    )
    idempotency_key: str | None = Field(default=None, description="A repeat with the same key stores nothing more.")


class Summary(Result):
    session_id: str
    revision: int
    format: FormatName
    message_count: int
    created_at: str
    updated_at: str
    problems: list[Problem] = Field(description="Damage that was met and got past.")
    stored_text: list[str] = Field(
        default=["messages"],
        description="The kinds of text that are stored: `messages`, or for `context/prepare` at most `summary`, "
        "`sections` and `reminders`.",
    )


class Appended(Result):
    revision: int
    snapshot: Snapshot
    warnings: list[MessageFinding] = Field(description="With `guardAppends`: what was warned of, or redacted.")


class TokenUsage(Result):
    """A running bill, not the window's occupancy. A count is null until a provider reports it."""

    input_tokens: int = Field(default=0, description="Whole prompts, cached tokens included.")
    output_tokens: int = 0
    cache_read_tokens: int | None = None
    cache_creation_tokens: int | None = None
    reasoning_tokens: int | None = None


class SessionState(Result):
    cwd: str | None
    token_usage: TokenUsage
    event_count: int = Field(description="Changes since the session was created.")
    custom: JsonObject
    pinned: list[int] = Field(description="Indexes into the request's messages.")


class SessionContents(Summary):
    request: JsonObject = Field(description="The current context, ready to send.")
    state: SessionState
    settings: JsonObject


class Saved(Summary):
    path: str | None = Field(description="The snapshot file. Null for a store that has no files.")


class SessionList(Result):
    sessions: list[Summary] = Field(description="Most recently changed first.")
    problems: list[Problem]


class CopyParams(Params):
    to: Literal["files", "postgres"] = Field(description="The other of the two is the source.")
    session_id: SessionId | None = Field(default=None, description="Default: all.")


class Copied(Result):
    copied: list[str]
    problems: list[Problem] = Field(description="Sessions that are damaged, or differ from the copy that is there.")
