"""What every transcript reader provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from ullage_protocol.base import JsonObject
from ullage_protocol.report import SubAgents
from ullage_server.engine.formats.keys import FlowKeys
from ullage_server.engine.messages.conversation import Conversation
from ullage_server.engine.messages.usage import Usage


class SubAgentFiles(NamedTuple):
    """Files beside a transcript that hold its sub-agents."""

    pattern: str  # a glob, from the transcript's folder
    first_line_holds: str = ""
    are_counted: bool = False  # the transcript itself has said that these sub-agents exist


class Reader(ABC):
    """Takes records one at a time, so that a growing file is read once.

    `conversation` reuses its entries from call to call, which lets a running count carry on from where it was.
    """

    agent: ClassVar[str]  # the program that writes these files
    is_one_value: ClassVar[bool] = False  # the whole file is one record
    flow_keys: ClassVar[FlowKeys] = FlowKeys()  # for what its records hold beside a format's messages

    @staticmethod
    @abstractmethod
    def recognises(record: JsonObject) -> bool: ...

    @abstractmethod
    def add(self, record: JsonObject, line: int) -> None: ...

    @abstractmethod
    def conversation(self) -> Conversation: ...

    def note_gap(self) -> None:  # noqa: B027
        """A damaged line was skipped here."""

    @staticmethod
    def sub_agent_files(stem: str, conversation: Conversation) -> list[SubAgentFiles]:
        """`stem` is the transcript's name without its ending."""
        return []


class Linked(Protocol):
    @property
    def parent(self) -> str | None: ...
    @property
    def bridge(self) -> str | None:
        """The record that stands before a damaged line, to be followed if `parent` was on that line."""


Node = TypeVar("Node", bound=Linked)


def branch(nodes: Mapping[str, Node], leaf: str | None) -> list[Node]:
    """From the root to `leaf`."""
    found: dict[str, Node] = {}
    while leaf is not None and leaf in nodes and leaf not in found:
        node = found[leaf] = nodes[leaf]
        leaf = node.parent if node.parent is None or node.parent in nodes else node.bridge
    return list(reversed(found.values()))


def spend(count: int, calls: list[Usage]) -> SubAgents | None:
    if not count:
        return None
    prompts, outputs = sum(usage.prompt for usage in calls), sum(usage.output for usage in calls)
    return SubAgents(count=count, calls=len(calls), input_tokens=prompts, output_tokens=outputs)
