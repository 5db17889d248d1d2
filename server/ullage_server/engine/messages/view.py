"""What the engine reads from a message. The message itself stays as its provider wrote it."""

from dataclasses import dataclass, field
from typing import Literal

from ullage_protocol.base import JsonObject

# `tool` holds only results. `other` is text that nobody typed: summaries, shell runs, reminders.
Role = Literal["system", "user", "assistant", "tool", "other"]
PartKind = Literal["text", "thinking", "call", "result", "tools", "options", "opaque"]


@dataclass(frozen=True, slots=True)
class Image:
    width: int = 0  # 0 when the bytes are not at hand
    height: int = 0
    low_detail: bool = False


@dataclass(frozen=True, slots=True)
class Document:
    pages: int = 1


Media = Image | Document


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """The definition of a tool."""

    name: str
    description: str
    schema: JsonObject


@dataclass(frozen=True, slots=True)
class RequestOptions:
    """The settings of a request that add to its prompt."""

    forces_a_call: bool = False
    allows_parallel_calls: bool = True
    has_thinking_budget: bool = False
    output_schema: JsonObject | None = None


@dataclass(slots=True)
class Part:
    """One piece of a message, such as a text, a tool call or a tool's result."""

    kind: PartKind
    text: str = ""  # for a call, its arguments as sent
    media: tuple[Media, ...] = ()
    call_id: str = ""
    name: str = ""
    arguments: JsonObject | None = None
    is_error: bool = False
    pieces: tuple[str, ...] = ()  # the blocks of a result, which `text` joins
    sealed_length: int = 0  # characters of encrypted content
    tools: tuple[ToolSpec, ...] = ()
    removed_tools: tuple[str, ...] = ()
    options: RequestOptions | None = None  # only in the parts of a frame

    @property
    def is_provider_summary(self) -> bool:
        return self.kind == "opaque" and self.name == "compaction"


@dataclass(slots=True)
class View:
    """A message in the terms that all formats share."""

    role: Role
    parts: list[Part] = field(default_factory=list)
    sent: bool = True  # false for what stays in a log but does not reach the model
    is_summary: bool = False  # the format itself marks it as a summary of earlier messages

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.kind == "text" and part.text)

    @property
    def is_withheld(self) -> bool:
        """The user has kept it from the model, as with pi's `!!`. A reply that failed is unsent, but no secret."""
        return not self.sent and self.role != "assistant"

    @property
    def supersedes_history(self) -> bool:
        """Anthropic reads nothing that comes before its own summary. One with no content is a failed attempt."""
        return self.role == "assistant" and any(part.is_provider_summary and part.text for part in self.parts)

    def of_kind(self, kind: PartKind) -> list[Part]:
        return [part for part in self.parts if part.kind == kind]
