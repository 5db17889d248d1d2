"""Fitting for an agent that keeps its own history, and sends all of it on every call."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ullage_protocol.account import Charge
from ullage_protocol.base import Input, JsonObject, Params, Result
from ullage_protocol.context import Snapshot
from ullage_protocol.fitting import Fitted
from ullage_protocol.guards import GuardMode, MessageFinding
from ullage_protocol.settings import FormatName, SessionParams, Settings, Tokens


class PrepareParams(Settings, Params):
    request: JsonObject = Field(description="The provider's whole request body, with the full history.")
    budget: Tokens | Literal["window"] | None = Field(
        default=None,
        description="The largest request. `window` is the window less the reserve. "
        "Default: that limit, and a compaction before it whenever one pays.",
    )
    at: Annotated[float, Field(ge=0, le=1e11)] | None = Field(
        default=None, description="The call's time, in seconds since the epoch. Default: now."
    )
    conversation_id: str | None = Field(
        default=None, description="Keeps conversations apart that open alike. They are still told by their messages."
    )
    url: str | None = Field(
        default=None,
        description="Where the request is going, or its path. It shows the format, and may name the model.",
    )
    recall: bool = Field(
        default=False, description="Give the model the recall tool, and answer its calls in the next request."
    )
    summarizer: str | None = Field(default=None, description="A model in the config, or `client`.")
    guard_appends: GuardMode | None = Field(
        default=None, description="What a tripwire in new messages does. Default: the config's, else `off`."
    )
    guards: list[str] | None = Field(default=None, description="The guards that check new messages. Default: all.")
    preset: str | None = Field(default=None, description="Sections and reminders for each new conversation.")
    if_changed: bool = Field(default=False, description="Leave `request` out when it is the one that was given.")
    dry_run: bool = Field(default=False, description="Give what would be sent, and change no state. To count tokens.")
    server_window: Tokens | None = Field(
        default=None,
        description="The window that the model's server reports. The smaller of it and `contextWindow` counts.",
    )
    headers: dict[str, str] | None = Field(
        default=None, description="The request's headers that can change the window, in lower case: `anthropic-beta`."
    )


class Prepared(Fitted):
    """`changed` says whether `request` differs from the one given. `edits` are only those that this call made."""

    session_id: str
    call_id: str = Field(description="Names this call, for `context/observe`.")
    original_tokens: int = Field(description="An estimate of the request as it was given.")
    warnings: list[MessageFinding] = Field(description="What a guard warned of, or redacted, in the new messages.")


class Response(Input):
    status: int = Field(description="The HTTP status.")
    body: str = Field(description="JSON or an event stream. Decode Bedrock's binary stream as UTF-8, with replacement.")


class ObserveParams(SessionParams):
    """Exactly one of `usage` and `response`."""

    call_id: Annotated[str, Field(max_length=100)] | None = Field(
        default=None, description="The call that was answered, from `context/prepare`. Default: the session's latest."
    )
    usage: JsonObject | None = Field(default=None, description="The provider's own object.")
    response: Response | None = None

    @model_validator(mode="after")
    def _has_one_report(self) -> Self:
        if (self.usage is None) == (self.response is None):
            raise ValueError("give exactly one of usage, response")
        return self


class Observed(Result):
    overflow: bool = Field(description="The prompt was too large. Prepare the request again, and send that.")
    retry: bool = Field(description="Preparing the request again will help: after an overflow, or refused thinking.")
    note: str | None = Field(default=None, description="What to log about that.")
    snapshot: Snapshot
    charge: Charge | None = Field(default=None, description="For an answered call of `context/prepare`.")


class UnfittedParams(Params):
    response: Response
    conversation_id: str | None = Field(default=None, description="As for `context/prepare`.")
    model: str | None = Field(default=None, description="Default: the URL's, or else the conversation's.")
    url: str | None = None
    at: Annotated[float, Field(ge=0, le=1e11)] | None = Field(default=None, description="As for `context/prepare`.")


class Unfitted(Result):
    charge: Charge | None = Field(description="Null if the answer reports no usage.")


class RecallToolParams(Params):
    format: FormatName


class RecallTool(Result):
    name: str
    tool: JsonObject = Field(description="To add to the request's tools.")


class RecallAnswerParams(SessionParams):
    messages: list[JsonObject] = Field(description="The model's reply, in the session's format.")


class RecallAnswers(Result):
    messages: list[JsonObject] = Field(
        description="The results of the reply's calls to the recall tool, if it has any."
    )
