"""Sections of the system prompt, and reminders."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ullage_protocol.base import Input, Params, Result
from ullage_protocol.settings import MAX_TOKENS, SessionId, SessionParams, Tokens


class SectionLabelParams(SessionParams):
    label: str


class SectionParams(SectionLabelParams):
    content: str
    priority: Annotated[int, Field(ge=0)] | None = Field(
        default=None, description="Lowest first, ties in insertion order. Default: the section's present one, else 0."
    )

    @model_validator(mode="after")
    def _has_label(self) -> Self:
        if not self.label.strip():
            raise ValueError("label must not be empty")
        return self


class Rendered(Result):
    text: str


class Rule(Input):
    trigger: Literal["everyNTurns", "tokenThreshold", "pressurePercent", "afterCompaction"]
    value: Annotated[int | float, Field(ge=0, le=MAX_TOKENS)] | None = Field(
        default=None, description="Turns, tokens or percent. Not used by `afterCompaction`."
    )
    content: str
    repeat: bool = Field(
        default=False, description="In a session, fire on every turn above a threshold, not only the first."
    )

    @model_validator(mode="after")
    def _has_value(self) -> Self:
        if self.value is None and self.trigger != "afterCompaction":
            raise ValueError(f"{self.trigger} needs a value")
        if self.trigger == "everyNTurns" and self.value and self.value % 1:
            raise ValueError("everyNTurns needs a whole number")
        return self


class AddRuleParams(SessionParams):
    rule: Rule


class RemoveRuleParams(SessionParams):
    rule_id: str


class RuleId(Result):
    rule_id: str


class CheckRulesParams(Params):
    """Either `sessionId`, or `rules` with the figures to test them against."""

    session_id: SessionId | None = None
    path: str | None = Field(default=None, description="With `sessionId`: test its rules against this transcript.")
    context_window: Tokens | None = Field(default=None, description="With `path`: the window, if its host knows it.")
    reserve_tokens: Tokens | None = Field(default=None, description="With `path`: the reserve, likewise.")
    rules: list[Rule] | None = None
    turn: Tokens = Field(default=0, description="Counted from 1.")
    token_count: Tokens = 0
    pressure_percent: float | None = None
    compacted: bool = Field(default=False, description="A compaction has just happened.")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        stateless = self.model_fields_set - {
            "session_id",
            "path",
            "context_window",
            "reserve_tokens",
            "work_done_token",
        }
        if stateless if self.session_id is not None else self.rules is None or self.path is not None:
            raise ValueError("give either sessionId, or rules with turn and tokenCount")
        return self


class Reminders(Result):
    reminders: list[str]
