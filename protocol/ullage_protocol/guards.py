"""Checks on text."""

from typing import Literal

from pydantic import Field

from ullage_protocol.base import Params, Result

Direction = Literal["input", "output", "toolCall", "toolResult"]
Verdict = Literal["pass", "warn", "tripwire"]
GuardMode = Literal["off", "reject", "redact"]


class GuardParams(Params):
    text: str
    direction: Direction = "input"
    guards: list[str] | None = Field(
        default=None, description="Names. Default: every guard that is on for this direction."
    )
    document: bool = Field(
        default=False, description="If the text is a transcript or a request, each message has its own direction."
    )
    redact: bool = Field(default=False, description="Also return the text with each finding replaced.")


class Finding(Result):
    """Where a guard matched. It never holds the matched text."""

    guard: str
    rule: str
    start: int = Field(description="In code points, from 0.")
    end: int
    verdict: Verdict


class MessageFinding(Finding):
    """`start` and `end` are within the text at `path`, or within a call's arguments as compact JSON."""

    path: str = Field(description="Such as `$.messages[0].content`.")
    direction: Direction
    redacted: bool


class GuardResult(Result):
    left_out_when_null = frozenset({"redacted_text"})

    verdict: Verdict
    reason: str | None = Field(description="Null on a pass.")
    findings: list[Finding]
    redacted_text: str | None = None
