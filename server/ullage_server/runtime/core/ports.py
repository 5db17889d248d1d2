"""What the runtime needs from the outside world. Methods that are not async block, and are called on worker threads."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from ullage_protocol.agents import ToolCall, ToolOutput, ToolParams
from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.errors import AlreadyExists, NotFound
from ullage_protocol.fitting import Completion
from ullage_protocol.guards import Direction, GuardMode
from ullage_protocol.reminders import Rule
from ullage_server.engine.billing.prices import PriceList
from ullage_server.engine.counting.count_cache import CountCache
from ullage_server.engine.formats.base import Reply
from ullage_server.engine.guards.spans import Scan
from ullage_server.engine.messages.calls import ToolRoles
from ullage_server.engine.messages.conversation import Conversation, SubAgent
from ullage_server.engine.session.events import Record
from ullage_server.engine.session.indexing import IndexRow


@dataclass(frozen=True)
class Stored:
    """What a read found."""

    records: Sequence[Record]
    cursor: Any  # the store's own note of how far the reader has come
    size: int  # of the records that were read or written, in bytes
    from_start: bool
    problems: Sequence[Problem] = ()


@dataclass(frozen=True)
class Checkpoint:
    state: JsonObject
    size: int  # in bytes
    after: Stored


class Index(Protocol):
    """Finds a session's messages. Each answer is a list of serials, with the sequence of the record that has each."""

    def covers(self) -> int:
        """The sequence of the last record that it has taken in."""

    def add(self, cursor: Any, rows_after: Callable[[int], Iterable[IndexRow]]) -> None:
        """Takes in all up to `cursor`. `rows_after` gives the rows of the records after a sequence."""

    def between(self, first: int, last: int, most: int, *, originals_only: bool) -> list[tuple[int, int]]: ...

    def search(self, terms: list[str], most: int) -> list[tuple[int, int]]:
        """The latest that have all the terms. One that ends in `*` is the start of a word."""


class Stale(Exception):
    """Another writer got there first. Read, then try again."""


def no_such_session(session_id: str) -> NotFound:
    return NotFound(f"There is no session {session_id}. session/list shows those that exist.")


def id_is_taken(session_id: str) -> AlreadyExists:
    return AlreadyExists(f"Session {session_id} already exists. Choose another id, or delete it.")


class Store(Protocol):
    """A write that returns is durable. One that raises has changed nothing."""

    location: str

    def create(self, session_id: str, records: Sequence[Record]) -> Stored: ...

    def append(self, session_id: str, cursor: Any, record: Record) -> Stored:
        """Raises Stale unless `cursor` is at the session's end."""

    def read(self, session_id: str) -> Stored: ...

    def read_after(self, session_id: str, cursor: Any) -> Stored | None:
        """None if the session has since been replaced or damaged."""

    def record(self, session_id: str, sequence: int) -> Record: ...

    def read_checkpoint(self, session_id: str, *, is_thorough: bool) -> Checkpoint | None:
        """None if there is none, or if it or the journal is damaged. `is_thorough` checks a short journal whole."""

    def write_checkpoint(self, session_id: str, cursor: Any, state: JsonObject) -> int:
        """Gives its size, or 0 if the session has since been replaced."""

    def index(self, session_id: str) -> Index: ...

    def is_at_end(self, session_id: str, cursor: Any) -> bool:
        """Never waits, so the event loop may call it. False if it cannot tell at once."""

    def mend(self, session_id: str, known: Sequence[Record]) -> Stored:
        """Reads everything, and repairs any damage that `known`, an earlier reading, can make good."""
        return self.read(session_id)

    def salvage(self, session_id: str) -> Stored:
        """Whatever is readable, with a problem for each loss."""

    def save(self, session_id: str) -> str | None:
        """Writes a backup of the journal, and returns its path if it has one."""

    def written_at(self, session_id: str) -> float:
        """When its last record was stored, as a Unix time. It does not read the journal through."""

    def ids(self) -> list[str]: ...

    def delete(self, session_id: str) -> None: ...


class Row(NamedTuple):
    """One record of a conversation that `context/prepare` follows."""

    session_id: str
    name: str
    key: str | None  # by which a history finds it
    loose_key: str | None
    at: float
    data: str


class RowStore(Protocol):
    """Raises an `UllageError` that names the cause when it cannot be used."""

    is_shared: bool = False  # between machines

    def exists(self) -> bool:
        """False while the first use has yet to make it."""

    def salt(self, proposal: str) -> str:
        """The first that was ever proposed."""

    def find(self, keys: Collection[str]) -> list[Row]: ...
    def get(self, session_id: str, name: str) -> list[Row]: ...
    def named(self, name: str) -> list[Row]: ...
    def put(self, rows: Sequence[Row]) -> None: ...
    def delete(self, session_id: str) -> None: ...

    def expire(self, before: float) -> None:
        """Deletes the sessions that have been idle since then, and the older calls of the others."""


class Transcripts(Protocol):
    """Reads conversations from agents' own files."""

    def key(self, path: str) -> str:
        """Equal for paths that share a count cache, which only one thread may use at a time."""

    def read(self, path: str, format_name: str | None) -> CountCache: ...

    def read_text(self, text: str) -> Conversation:
        """For what an editor has not yet saved."""

    def sub_agent_calls(self, path: str, counts: CountCache) -> dict[str, SubAgent]:
        """The transcript's own, with those that have files beside it."""


class Overflow(Exception):
    """The prompt was larger than the model's window."""


class Model(Protocol):
    """A language model that the config names."""

    @property
    def api(self) -> Literal["anthropic", "openai-chat", "openai-responses"]: ...
    @property
    def window(self) -> int | None: ...
    @property
    def max_tokens(self) -> int | None: ...

    async def complete(self, system: str, prompt: str, max_tokens: int) -> Completion:
        """Raises Overflow or ModelError."""

    def fields(self, max_tokens: int) -> JsonObject:
        """Of a request: the model's name and the limit on its reply."""

    async def send(self, request: JsonObject) -> Reply:
        """Raises as `complete` does."""


class Sandbox(Protocol):
    async def check(self) -> None:
        """Raises Unavailable if commands cannot be run."""

    async def run(self, command: Sequence[str], call: ToolCall, output: bytearray) -> ToolOutput:
        """Fills `output` as it comes, so that the caller has it if the command is stopped."""


# The signal that ends a pause between attempts early.
WAKE = "wake"


class DurableContext(Protocol):
    """What a run may do that a replay must not do again."""

    async def step(self, name: str, work: Callable[[], Awaitable[JsonObject]]) -> JsonObject: ...
    async def wait_for_signal(self, name: str, seconds: float) -> JsonObject | None: ...
    async def now(self) -> float: ...
    def should_continue_as_new(self) -> bool: ...


# Takes a run's spec and a tally. An outcome with `continue` is started again with that tally.
Workflow = Callable[[DurableContext, JsonObject, JsonObject], Awaitable[JsonObject]]


class RunBackend(Protocol):
    """Executes runs: in this process alone, or durably."""

    is_durable: bool

    def serve(self, workflow: Workflow) -> None: ...
    async def ready(self, *, queue: bool = False) -> None: ...
    async def run(self, run_id: str, spec: JsonObject, *, queue: bool) -> JsonObject: ...
    async def resume(self, run_id: str, *, queue: bool, wait_only: bool) -> JsonObject: ...
    async def signal(self, run_id: str, name: str, value: JsonObject) -> None: ...
    async def forget(self, run_id: str) -> None: ...
    async def close(self) -> None: ...


@dataclass(frozen=True)
class CommandTool:
    spec: ToolParams
    command: Sequence[str]


Action = Literal["warn", "tripwire", "off"]


@dataclass(frozen=True)
class Guard:
    """A scanner, and what its findings lead to in each direction."""

    name: str
    scan: Scan
    actions: Mapping[Direction, Action]
    allows: Callable[[str], bool]
    ignored_rules: frozenset[str]
    timeout_seconds: float  # and as much again for each million characters
    prepare: Callable[[], object]  # one-time work, which the time-out does not cover


@dataclass(frozen=True)
class Preset:
    """The sections and reminders that a new session can start with."""

    sections: Mapping[str, str]
    reminders: Sequence[Rule]


@dataclass(frozen=True)
class Preferences:
    """The user's config, as the runtime needs it."""

    window_of: Callable[[str], int | None]
    rates_of: PriceList
    redaction_key: Callable[[], bytes]
    sandbox: Sandbox
    tools: Mapping[str, CommandTool]
    settings: JsonObject = field(default_factory=dict)  # by wire name
    guard_appends: GuardMode = "off"
    guards: Mapping[str, Guard] = field(default_factory=dict)
    models: Mapping[str, Model] = field(default_factory=dict)
    presets: Mapping[str, Preset] = field(default_factory=dict)
    tool_roles: ToolRoles = field(default_factory=dict)
    keep_days: float = 7  # for the records of `context/prepare`
    problem: str | None = None  # with the config file, if these stand in for what it says
    max_hot_sessions: int = 64
    max_hot_bytes: int = 256 * 1024 * 1024
