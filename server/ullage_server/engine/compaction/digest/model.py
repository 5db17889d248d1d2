"""What an agent must remember to carry on. Each part is bounded, so the memory does not grow with the session.

`at` is the number of the message that a fact came from: its serial in a session, or else its index.
"""

from dataclasses import dataclass, field
from typing import Literal

from ullage_protocol.base import JsonObject

# An `answer` is the user's, given through a tool. A `reply` closed a turn, and a `remark` was made between calls.
Speaker = Literal["user", "answer", "reply", "remark", "summary"]


@dataclass(slots=True)
class Said:
    at: int
    speaker: Speaker
    text: str


@dataclass(slots=True)
class Instructions:
    """A skill, a project's rules or a host's note, which holds until it is replaced."""

    at: int
    text: str


@dataclass(slots=True)
class PlanItem:
    text: str
    status: str


@dataclass(slots=True)
class Passage:
    """Lines that stand together in a file or a result."""

    text: str
    first_line: int = 0  # 0 if it is not known


@dataclass(slots=True)
class Source:
    """A file as it was last seen, or a tool's result."""

    is_file: bool
    at: int = 0
    step: int = 0  # at which it was last used
    passages: list[Passage] = field(default_factory=list)
    touched: dict[str, int] = field(default_factory=dict)  # the step of each line that was edited or looked up


@dataclass(slots=True)
class Command:
    """A shell command, or a call to a tool that is not about files."""

    at: int = 0
    runs: int = 0
    outcome: str = ""
    gist: str = ""  # of a tool's result. A shell command has none


@dataclass(slots=True)
class Failure:
    at: int
    step: int
    text: str


@dataclass(slots=True)
class Call:
    """One that waits for its result."""

    at: int
    name: str
    text: str
    arguments: JsonObject | None


@dataclass
class Memory:
    """Each dict is in order of last use."""

    steps: int = 0
    task: Said | None = None
    dialogue: list[Said] = field(default_factory=list)
    remarks: list[Said] = field(default_factory=list)  # since the user last wrote
    instructions: dict[str, Instructions] = field(default_factory=dict)
    plan: dict[str, PlanItem] = field(default_factory=dict)  # in the list's own order
    plan_at: int = -1  # of the call that wrote all of it, if one did
    changed: dict[str, int] = field(default_factory=dict)
    read: dict[str, int] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    commands: dict[str, Command] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)  # by what failed
    waiting: list[tuple[str, Call]] = field(default_factory=list)
    is_in_reply: bool = False
