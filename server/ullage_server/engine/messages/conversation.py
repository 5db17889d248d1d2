"""A conversation: the current context, and the changes that led to it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.report import SubAgents
from ullage_server.engine.formats.base import Format, Frame
from ullage_server.engine.formats.content import read_tools
from ullage_server.engine.messages.loose_json import as_text
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.messages.view import Part, View

SourceKind = Literal["session", "request", "pi", "claude-code", "codex", "neuron"]


@dataclass(eq=False, slots=True)
class Entry:
    """A message beside its view. Entries compare by identity, so that counts can be kept for each."""

    message: JsonObject
    view: View
    line: int | None = None  # in its transcript
    more_lines: tuple[int, ...] = ()  # of a reply that was written in several records
    serial: int | None = None  # in its session, among all messages that it has ever held
    origin: "Entry | None" = None  # the message as it came, if this is an edited copy
    terms: tuple[tuple[str, float], ...] | None = None  # the names in it, once a digest has looked
    # The token rules that last counted this entry, and what they found. A message is tokenised once.
    counted: tuple[Any, Any] | None = None

    @property
    def original(self) -> "Entry":
        return self.origin or self

    @classmethod
    def of(cls, message_format: Format, message: JsonObject, line: int | None = None) -> "Entry":
        return cls(message, message_format.view(message), line)


@dataclass(frozen=True, slots=True)
class Answered:
    """The provider measured the prompt that led to the reply just added."""

    usage: Usage
    model: str | None = None
    in_message: bool = False  # found in the reply itself, so it may be of some other request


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

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        """The frame as stand-in messages, so that it is counted like the rest."""
        fields, text = self.frame.fields, self.frame.system_text
        tools = read_tools(fields.get("tools") or fields.get("functions"))
        tools.arguments = fields
        parts = [Part("text", text)] if text else []
        parts += [tools] if tools.tools else []
        return tuple(Entry({}, View("system", [part])) for part in [*parts, Part("options", arguments=fields)])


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


@dataclass(eq=False)
class Conversation:
    format: Format
    kind: SourceKind
    frame: Frame = field(default_factory=Frame)
    entries: list[Entry] = field(default_factory=list)
    history: list[Change] = field(default_factory=list)
    model: str | None = None
    window: int | None = None  # as the source itself states it
    cwd: str | None = None
    compactions: int = 0
    hides_frame: bool = False  # the source leaves out some of the system prompt or tools
    starts_midway: bool = False  # the source leaves out earlier messages
    sub_agents: SubAgents | None = None
    sub_agent_ids: list[str] = field(default_factory=list)  # of those that have files of their own
    hidden: int = 0  # what the source leaves out, as measured by a call that is not in `history`
    is_bare_list: bool = False
    imported: Imported | None = None
    problems: list[Problem] = field(default_factory=list)

    def apply(self, change: Change) -> None:
        self.history.append(change)
        if isinstance(change, Entry):
            self.entries.append(change)
            self.compactions += change.view.supersedes_history
        elif isinstance(change, Answered):
            self.model = change.model or self.model
        elif isinstance(change, Rewritten):
            self.entries = list(change.entries)
            self.compactions += change.compaction - change.undo
        else:
            self.frame = change.frame
            self.model = as_text(change.frame.fields.get("model")) or self.model

    def extend(self, changes: Iterable[Change]) -> None:
        for change in changes:
            self.apply(change)

    @property
    def first_index(self) -> int:
        """Of the first entry among a request's messages: a format may put the system prompt before it."""
        first = [entry.message for entry in self.entries[:1]]
        composed = self.format.compose(self.frame, first)[self.format.messages_key]
        return len(composed) - len(first) if isinstance(composed, list) else 0

    def without_usage(self) -> "Conversation":
        history: list[Change] = [Reframed(self.frame), *self.entries]
        return replace(self, entries=list(self.entries), history=history, hidden=0, starts_midway=False)

    def request(self) -> JsonObject:
        return self.format.compose(self.frame, [entry.message for entry in self.entries])


def after_last_reply(entries: Sequence[Entry], answered: Answered) -> list[Change]:
    """`entries`, with the usage placed where it belongs: results that follow the reply were not in its prompt."""
    replies = [index for index, entry in enumerate(entries) if entry.view.role == "assistant"]
    cut = replies[-1] + 1 if replies else len(entries)
    return [*entries[:cut], answered, *entries[cut:]]
