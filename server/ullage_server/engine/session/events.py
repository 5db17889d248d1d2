"""What can happen to a session. Each type is the JSON that the journal stores, so its meaning never changes."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, Required, get_args, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from ullage_protocol.base import JsonObject, explain
from ullage_protocol.settings import FormatName

# What a reminder last fired at: `turn`, `compactions`, and for a threshold its level in `tokens`.
Mark = dict[str, int]


class FormatChange(TypedDict, total=False):
    format: FormatName
    formatIsKnown: bool


class Created(FormatChange, total=False):
    """The first event. It keeps what the source of an import said about itself."""

    type: Required[Literal["created"]]
    hidesFrame: bool
    startsMidway: bool
    window: int | None
    hidden: int
    problems: list[JsonObject]
    createdAt: str
    updatedAt: str
    eventCount: int
    custom: JsonObject
    spend: JsonObject


class Forked(TypedDict):
    type: Literal["forked"]
    problems: list[JsonObject]


class Framed(TypedDict):
    type: Literal["framed"]
    fields: JsonObject
    system: Any


class Appended(FormatChange, total=False):
    type: Required[Literal["appended"]]
    first: Required[int]  # the serial of the first message
    messages: Required[list[JsonObject]]
    others: list[int]  # serials of messages that have the user's role, though no user wrote them
    imported: bool
    voidedAfter: int  # the serial of the first message that a guard changed
    usage: JsonObject
    key: str  # the idempotency key
    digest: str  # a hash of what was sent with that key


class Measured(TypedDict):
    type: Literal["measured"]
    usage: JsonObject
    model: str | None
    at: NotRequired[float | None]  # of the call, in seconds since 1970. The record's own time is that of the import


class MadeMessage(TypedDict, total=False):
    """A message that a rewrite adds, or its edited copy of the message `origin`."""

    serial: Required[int]
    message: Required[JsonObject]
    isOther: Required[bool]
    origin: int | None


class Rewrite(TypedDict, total=False):
    """A repair, a compaction or an undo. `serials` are the messages in the context after it."""

    type: Required[Literal["rewritten"]]
    made: Required[list[MadeMessage]]
    serials: Required[list[int]]
    compaction: Required[bool]
    undo: bool
    fields: JsonObject
    system: Any
    foldsSections: bool
    tokensAfter: int
    spend: list[JsonObject]


class Updated(FormatChange, total=False):
    """An absent key changes nothing. In `settings`, `fields`, `custom` and `guarding`, null removes a key."""

    type: Required[Literal["updated"]]
    settings: JsonObject
    fields: JsonObject
    system: Any
    cwd: str | None
    custom: JsonObject
    promptOptions: JsonObject
    providerSections: list[JsonObject]
    guarding: JsonObject
    policy: JsonObject | None
    rewrite: Rewrite


class RunNoted(TypedDict):
    type: Literal["runNoted"]
    state: JsonObject


class Charged(TypedDict):
    """What one of the session's sub-agents has spent."""

    type: Literal["charged"]
    key: str
    calls: int
    input: int
    output: int


class Pinned(TypedDict):
    type: Literal["pinned"]
    serial: int | None
    pinned: bool


class SectionSet(TypedDict):
    type: Literal["sectionSet"]
    label: str
    content: str | None  # None removes the section
    priority: int


class RuleSet(TypedDict):
    type: Literal["ruleSet"]
    ruleId: str
    rule: JsonObject | None  # None removes the rule


class Delivered(TypedDict):
    """A request was handed out, perhaps with a note."""

    type: Literal["delivered"]
    note: JsonObject | None
    serial: int  # of the note, or of the bridge if there is one
    marks: dict[str, Mark]
    bridge: NotRequired[JsonObject]  # a made-up reply before the note. Only formats 1 and 2 have it
    rewrite: NotRequired[Rewrite]  # in place of `note`, where that could not simply follow the last message


class Checked(TypedDict):
    """`inject/check` was answered."""

    type: Literal["checked"]
    marks: dict[str, Mark]
    tokens: int


class FrameChange(TypedDict, total=False):
    fields: JsonObject
    removedFields: list[str]
    system: Any
    preamble: list[JsonObject]


class Prepared(TypedDict, total=False):
    """Only in format 2: an agent sent the first `keeps` messages of its history again, and then `messages`."""

    type: Required[Literal["prepared"]]
    keeps: Required[int]
    hashes: Required[list[str]]  # of each new message, with all before it
    first: int  # the serial of the first message
    messages: list[JsonObject]
    altered: list[int]  # positions among `messages` of those that differ from the caller's
    voidedFrom: int  # the position from which their thinking is void
    frame: FrameChange
    settings: JsonObject


class Observed(TypedDict, total=False):
    """The provider answered the latest request, or refused it as too large."""

    type: Required[Literal["observed"]]
    model: Required[str | None]
    usage: JsonObject
    window: int | None
    cap: int  # on the budget, until the next usage report


MessageEvent = Prepared | Observed | Framed | Appended | Measured | Rewrite | Pinned
NoteEvent = SectionSet | RuleSet | Delivered | Checked
Event = Created | Forked | Updated | MessageEvent | NoteEvent | RunNoted | Charged
KINDS = [get_args(get_type_hints(each)["type"])[0] for each in get_args(Event)]


@dataclass(frozen=True, slots=True)
class Record:
    """An event, and its place in a journal."""

    sequence: int  # counts every record, from 1
    revision: int  # counts those that a client asked for, so that a read never causes a conflict
    at: str
    event: Event


def fault_in(event: object) -> str | None:
    """How a stored event differs from its type."""
    try:
        TypeAdapter(Annotated[Event, Field(discriminator="type")]).validate_python(event)
    except ValidationError as error:
        return explain(error)
    return None
