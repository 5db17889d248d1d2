"""What is stored about an agent's conversation. Only a summary, a section and a reminder are text."""

from dataclasses import dataclass, field

from ullage_protocol.base import JsonObject
from ullage_protocol.settings import FormatName
from ullage_server.engine.compaction.plan import Plan
from ullage_server.engine.session.events import Mark
from ullage_server.engine.session.reminders import ReminderState
from ullage_server.engine.session.sections import Section
from ullage_server.engine.window.account import Baseline
from ullage_server.engine.window.gauge import Gauge
from ullage_server.engine.window.schedule import Rent


@dataclass(frozen=True)
class Cut:
    """One compaction."""

    plan: Plan
    length: int  # of the history at that time
    shape: str  # a hash of what kind of message stood at each position that the plan names
    budget: int
    limit: int  # above the budget, if that could not be met
    summary: str | None = None
    summarised: str = ""  # hashes of the messages that the summary stands for
    pins: list[int] = field(default_factory=list)


@dataclass
class Guidance:
    """What the user has added to a conversation."""

    sections: dict[str, Section] = field(default_factory=dict)
    reminders: ReminderState = field(default_factory=ReminderState)
    pins: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Told:
    """What the model has been told of that, as of one call."""

    guidance: Guidance = field(default_factory=Guidance)
    in_prompt: dict[str, Section] = field(default_factory=dict)
    marks: dict[str, Mark] = field(default_factory=dict)
    notes: list[tuple[int, str]] = field(default_factory=list)  # each with the number of replies before it
    recalled: list[tuple[int, list[int]]] = field(default_factory=list)  # likewise, as the numbers of passages


@dataclass(frozen=True)
class Call:
    """One call of `context/prepare`. The next one in its conversation starts from it."""

    cut: str = ""  # the names of those two records
    told: str = ""
    told_before: str = ""  # as of the call before, for a branch that parts from this one in its last messages
    replies: int = 0
    compactions: int = 0
    # Hashes of all that ullage changed: in the request, and before its last reply. They show when thinking is void.
    changes: str = ""
    earlier_changes: str = ""
    stripped: int = 0  # the messages before this have lost their signed thinking, on a model that checks it
    refused: int = 0  # and before this on any model, since the provider has refused it
    gauge: Gauge = field(default_factory=Gauge)
    rent: Rent = field(default_factory=Rent)
    is_answered: bool = False
    is_lasting: bool = True  # false for what may be a one-off request, which is kept only in memory
    windows: dict[str, int] = field(default_factory=dict)  # by model, as the provider's refusals have shown
    served: dict[str, int] = field(default_factory=dict)  # and as a local server last reported
    was_cut: bool = False  # the server has dropped a part of a prompt in silence
    cap: int | None = None  # on the budget, until the next usage report
    warned: list[str] = field(default_factory=list)  # the codes of the notes that are given only once
    troubles: list[str] = field(default_factory=list)  # the codes of the warnings that hold
    limit: int | None = None  # the budget, or the size to which it had to give way
    baseline: Baseline = field(default_factory=Baseline)


@dataclass(frozen=True)
class Tip:
    """Where a session stands."""

    call: str  # the name of its latest
    format: FormatName
    model: str | None
    settings: JsonObject
    output_cap: int
    messages: int
    replies: int
    revision: int
    created_at: float
