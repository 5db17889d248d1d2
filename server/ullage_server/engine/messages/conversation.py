"""A conversation: the current context, and the changes that led to it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.report import SourceKind, SubAgents
from ullage_protocol.settings import FormatName
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.messages.view import View


@dataclass(frozen=True)
class Frame:
    """A request without its messages, as its provider's JSON."""

    fields: JsonObject = field(default_factory=dict)  # model, tools, sampling and so on
    system: Any = None
    sections: str = ""  # a session's, which are added to the system prompt
    preamble: tuple[JsonObject, ...] = ()  # opening system messages, where they are kept out of the history


@dataclass(eq=False, slots=True)
class Entry:
    """A message beside its view. Entries compare by identity, so that counts can be kept for each."""

    message: JsonObject
    view: View
    line: int | None = None  # in its transcript
    more_lines: tuple[int, ...] = ()  # of a reply that was written in several records
    serial: int | None = None  # in its session, among all messages that it has ever held
    origin: "Entry | None" = None  # the message as it came, if this is an edited copy
    derived: dict[object, Any] = field(default_factory=dict)  # what was worked out from it, kept for the next call
    # The token rules that last counted this entry, and what they found. A message is tokenised once.
    counted: tuple[Any, Any] | None = None

    @property
    def original(self) -> "Entry":
        return self.origin or self


@dataclass(frozen=True, slots=True)
class Answered:
    """The provider measured the prompt that led to the reply just added."""

    usage: Usage
    model: str | None = None
    in_message: bool = False  # found in the reply itself, so it may be of some other request
    is_of_reply: bool = False  # the prompt's part of this report has been taken already
    at: float | None = None  # when the call was made, in seconds since 1970
    dollars: float | None = None  # what the log itself says that the call cost


@dataclass(frozen=True, slots=True)
class Rewritten:
    """Earlier messages were changed or removed. These are the ones now in the context."""

    entries: tuple[Entry, ...]
    compaction: bool = False
    undo: bool = False  # takes back the last compaction


@dataclass(frozen=True)
class Reframed:
    """The system prompt, the tools or the request's other fields were set."""

    frame: Frame
    model: str | None = None  # if the frame names one


Change = Entry | Answered | Rewritten | Reframed


@dataclass(frozen=True)
class Imported:
    """What another program's session file holds beside its messages."""

    session_id: str
    created_at: str
    updated_at: str
    event_count: int
    custom: JsonObject
    spend: Usage  # a running bill, so it says nothing about the window


@dataclass
class SubAgent:
    """The calls that were made in another context, on this conversation's behalf."""

    task: str = ""  # what it was asked to do
    calls: list[Answered] = field(default_factory=list)


@dataclass(eq=False)
class Conversation:
    """The messages now in the context, and the history from which a count follows them."""

    format_name: FormatName
    kind: SourceKind
    frame: Frame = field(default_factory=Frame)
    entries: list[Entry] = field(default_factory=list)
    history: list[Change] = field(default_factory=list)
    model: str | None = None
    window: int | None = None  # as the source itself states it
    host_limit: int | None = None  # the size at which the agent itself compacts, if the source shows it
    cwd: str | None = None
    own_id: str = ""  # the agent's id for it, which its requests carry too, and after which files may be named
    compactions: int = 0
    hides_frame: bool = False  # the source leaves out some of the system prompt or tools
    starts_midway: bool = False  # the source leaves out earlier messages
    sub_agents: SubAgents | None = None
    sub_agent_ids: list[str] = field(default_factory=list)  # of those that have files of their own
    sub_agent_calls: dict[str, SubAgent] = field(default_factory=dict)  # by id, or by the stem of its own file
    other_calls: list[Answered] = field(default_factory=list)  # paid for, but not in `history`: cut off, or rewound
    logged_totals: list[Answered] = field(default_factory=list)  # the agent's own bill, as a sum for each model
    hidden: int = 0  # what the source leaves out, as measured by a call that is not in `history`
    is_bare_list: bool = False
    imported: Imported | None = None
    problems: list[Problem] = field(default_factory=list)

    def apply(self, change: Change) -> None:
        self.history.append(change)
        if isinstance(change, Entry):
            self.entries.append(change)
            self.compactions += 1 if change.view.supersedes_history else 0
        elif isinstance(change, Answered):
            self.model = change.model or self.model
        elif isinstance(change, Rewritten):
            self.entries = list(change.entries)
            self.compactions += 1 if change.compaction else -1 if change.undo else 0
        else:
            self.frame = change.frame
            self.model = change.model or self.model

    def extend(self, changes: Iterable[Change]) -> None:
        for change in changes:
            self.apply(change)

    def calls(self) -> list[Answered]:
        """Those in the history, oldest first."""
        return [change for change in self.history if isinstance(change, Answered) and not change.is_of_reply]

    def calls_left_out(self, paid_for: Iterable[Answered | None]) -> list[Answered]:
        """Those of `paid_for` that are not in the history. Two calls can be equal, so they are told by identity."""
        known = set(map(id, self.calls()))
        return [call for call in paid_for if call and id(call) not in known]

    def without_usage(self) -> "Conversation":
        history: list[Change] = [Reframed(self.frame), *self.entries]
        return replace(self, entries=list(self.entries), history=history, hidden=0, starts_midway=False)


def after_last_reply(entries: Sequence[Entry], answered: Answered) -> list[Change]:
    """`entries`, with the usage placed where it belongs: results that follow the reply were not in its prompt."""
    replies = [index for index, entry in enumerate(entries) if entry.view.role == "assistant"]
    cut = replies[-1] + 1 if replies else len(entries)
    return [*entries[:cut], answered, *entries[cut:]]
