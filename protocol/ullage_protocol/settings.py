"""Parameters that many methods share: the source of a conversation, and settings."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ullage_protocol.base import Input, JsonObject, Params, wire_names

# The registry of formats: the server loads the package of each name, and tries them in this order.
FormatName = Literal["ollama", "openai-chat", "anthropic", "openai-responses", "pi", "gemini", "bedrock-converse"]
CounterName = Literal["auto", "o200k", "cl100k", "ratio"]

# Above any real window, and small enough for every client's floats.
MAX_TOKENS = 10**12
Tokens = Annotated[int, Field(ge=0, le=MAX_TOKENS)]

_SESSION_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,99}")


def check_session_id(session_id: str) -> str:
    if not _SESSION_ID.fullmatch(session_id) or ".." in session_id:
        raise ValueError("a session id is 1 to 100 letters, digits, '_', '-' and single dots, not starting with . or -")
    return session_id


SessionId = Annotated[str, AfterValidator(check_session_id)]


class Settings(Input):
    """A call's settings override its session's, which override the config file's."""

    format: FormatName | None = Field(default=None, description="The message format. Detected when absent.")
    model: str | None = Field(default=None, description="Picks the window and the counting rules.")
    context_window: Tokens | None = Field(default=None, description="Overrides the model's window; 0 means unknown.")
    reserve_tokens: Annotated[int, Field(le=MAX_TOKENS)] | None = Field(
        default=None,
        description="Room kept free. Default: 16,384 or a quarter of the window, whichever is less, "
        "or the request's output cap if that is more.",
    )
    compaction_enabled: bool | None = Field(default=None, description="Default true. When false there is no reserve.")
    counter: CounterName | None = Field(default=None, description="Default `auto`: the model's own rules.")
    chars_per_token: Annotated[float, Field(ge=0.01, le=1000)] | None = Field(
        default=None, description="UTF-8 bytes a token, for `ratio`. Default 4."
    )
    low_water_percent: Annotated[float, Field(ge=10, le=100)] | None = Field(
        default=None,
        description="A fit that must shrink aims at this share of the budget. "
        "Default: 60 in `context/prepare`, 70 in any other session, else 100.",
    )
    auto_recall: bool | None = Field(
        default=None, description="Default true: when the user's message is about what was said and removed, add that."
    )

    def chosen(self) -> JsonObject:
        """The settings that were given, by wire name. Null stands for one that was cleared."""
        names = wire_names(Settings)
        return {names[name]: getattr(self, name) for name in sorted(self.model_fields_set) if name in names}


class SessionParams(Params):
    session_id: SessionId


class SourceParams(Settings, Params):
    """Exactly one of `sessionId`, `path` and `request`."""

    session_id: SessionId | None = Field(default=None, description="A stored session.")
    path: str | None = Field(default=None, description="An agent's transcript or a saved request. Never written.")
    request: JsonObject | list[JsonObject] | None = Field(
        default=None, description="A provider's request body, or a bare list of messages."
    )

    def sources(self) -> JsonObject:
        return {"sessionId": self.session_id, "path": self.path, "request": self.request}

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = self.sources()
        if sum(value is not None for value in sources.values()) != 1:
            raise ValueError(f"give exactly one of {', '.join(sources)}")
        return self
