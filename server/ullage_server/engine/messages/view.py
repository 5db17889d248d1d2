"""What the engine reads from a message. The message itself stays as its provider wrote it."""

from dataclasses import dataclass, field
from typing import Literal

from ullage_protocol.base import JsonObject

# `tool` holds only results. `other` is text that nobody typed: summaries, shell runs, reminders.
Role = Literal["system", "user", "assistant", "tool", "other"]
# A `mark` is a block that only says where a cache may end.
PartKind = Literal["text", "thinking", "call", "result", "tools", "options", "mark", "opaque"]
# What an opaque part is. ullage never edits one, and counts its readable JSON. docs/formats.md says how each is kept.
Nature = Literal[
    "data",  # stands by itself, like a search result
    "providerCall",  # to a tool that the provider runs
    "providerResult",
    "providerWork",  # such a call and its result in one
    "setting",  # changes the tools or the options from here on
    "summary",  # the provider's own, of what came before
    "reference",  # to an item that the provider holds
    "unknown",
]
SIGNATURES = "signatures"  # the name of a thinking part that is no block, but stands for those of its message
PROVIDER_TOOLS = ("providerCall", "providerResult", "providerWork")


@dataclass(frozen=True, slots=True, kw_only=True)
class _Attachment:
    size: int = 0  # characters of base64; 0 when the bytes are not at hand
    block: JsonObject | None = field(default=None, compare=False)  # in its message, so that an edit can find it


@dataclass(frozen=True, slots=True)
class Image(_Attachment):
    width: int = 0  # 0 when it is not known
    height: int = 0
    detail: str = ""  # as the request asks, such as `low` or `original`


@dataclass(frozen=True, slots=True)
class Document(_Attachment):
    pages: int = 1


@dataclass(frozen=True, slots=True)
class Recording(_Attachment):
    """Audio or video."""

    has_picture: bool = False

    @property
    def seconds(self) -> int:
        """A guess from usual bit rates, or a minute if the bytes are not at hand."""
        return self.size // (170_000 if self.has_picture else 21_000) + 1 if self.size else 60


Media = Image | Document | Recording


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """The definition of a tool."""

    name: str
    description: str
    schema: JsonObject
    built_in: str = ""  # the provider's name for a tool that it describes to the model itself
    is_read_only: bool | None = None  # as MCP's annotations say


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
    nature: Nature | None = None  # only of an opaque part
    links: tuple[str, ...] = ()  # the ids of other parts that this one belongs with
    is_open: bool = False  # a call whose result may come much later, or a result that another will follow
    loaded_tools: tuple[str, ...] = ()  # deferred tools that it shows to the model

    def answers(self, call: "Part") -> bool:
        """Whether this result may be that call's. Some formats give only the tool's name, or not even that."""
        return self.call_id in (call.call_id, call.name, "")

    @property
    def is_provider_summary(self) -> bool:
        return self.nature == "summary"

    @property
    def is_unclear(self) -> bool:
        """It could be anything, a call or a result included."""
        return self.nature in ("unknown", "reference")


@dataclass(slots=True)
class View:
    """A message in the terms that all formats share."""

    role: Role
    parts: list[Part] = field(default_factory=list)
    sent: bool = True  # false for what stays in a log but does not reach the model
    is_summary: bool = False  # the format itself marks it as a summary of earlier messages
    expires: bool = False  # the model stops seeing it once the user's side speaks again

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

    @property
    def is_users_side(self) -> bool:
        return self.role not in ("system", "assistant")

    @property
    def is_unknown(self) -> bool:
        """Nothing in it shows which side wrote it, or why."""
        return self.role == "other" and bool(self.parts) and all(part.nature == "unknown" for part in self.parts)

    def of_kind(self, kind: PartKind) -> list[Part]:
        return [part for part in self.parts if part.kind == kind]
