"""What every transcript reader provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from itertools import dropwhile
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.report import SubAgents
from ullage_server.engine.formats.keys import FlowKeys
from ullage_server.engine.messages.conversation import Conversation, SubAgent
from ullage_server.engine.messages.usage import Usage


class SubAgentFiles(NamedTuple):
    """Files beside a transcript that hold its sub-agents."""

    pattern: str  # a glob, from the transcript's folder
    first_line_holds: str = ""
    name_holds: tuple[str, ...] = ("",)  # one of these


class Reader(ABC):
    """Takes records one at a time, so that a growing file is read once.

    `conversation` reuses its entries from call to call, which lets a running count carry on from where it was.
    """

    agent: ClassVar[str]  # the program that writes these files
    flow_keys: ClassVar[FlowKeys] = FlowKeys()  # for what its records hold beside a format's messages

    @staticmethod
    @abstractmethod
    def recognises(record: JsonObject) -> bool: ...

    @classmethod
    def is_whole_file(cls, record: JsonObject) -> bool:
        """The record holds a whole conversation, and is not one line of many."""
        return False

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


class Bridge(NamedTuple):
    """The way on from a record whose parent is not in the file."""

    to: str  # the last message before it
    line: int  # the record's own
    is_explained: bool  # by a damaged line, say, which is a problem already


class Linked(Protocol):
    @property
    def parent(self) -> str | None: ...
    @property
    def bridge(self) -> Bridge | None: ...


Node = TypeVar("Node", bound=Linked)


def branch(nodes: Mapping[str, Node], leaf: str | None) -> list[Node]:
    """From the root to `leaf`. Where a parent is missing, or would close a circle, the order of the file decides."""
    found: dict[str, Node] = {}
    while leaf is not None and leaf in nodes:
        node = found[leaf] = nodes[leaf]
        leaf = node.parent
        while leaf is not None and (leaf not in nodes or leaf in found):
            leaf = node.bridge.to if node.bridge else None
            node = nodes.get(leaf or "", node)
    return list(reversed(found.values()))


def breaks_in(chain: Iterable[Linked], nodes: Mapping[str, Linked]) -> list[Problem]:
    broken = (node.bridge for node in chain if node.parent is not None and node.parent not in nodes)
    return [missing_before(bridge.line) for bridge in broken if bridge and not bridge.is_explained]


def missing_before(line: int) -> Problem:
    message = f"Line {line} follows a record that is not in the file. The history was joined across the break."
    return Problem(message=message, line=line)


def as_sub_agent(conversation: Conversation) -> SubAgent:
    task = next((entry.view.text for entry in conversation.entries if entry.view.role == "user"), "")
    return SubAgent(task, [*conversation.calls(), *conversation.other_calls])


def without_inherited_calls(child: SubAgent, parent: SubAgent) -> SubAgent:
    """A sub-agent's file may open with a copy of its parent's records. The copy need not keep their times."""
    paid = {(call.model, call.usage) for call in parent.calls}
    return SubAgent(child.task, list(dropwhile(lambda call: (call.model, call.usage) in paid, child.calls)))


def spend_with(stated: SubAgents | None, found: Mapping[str, SubAgent]) -> SubAgents | None:
    """A source may state that sub-agents exist whose calls are not found."""
    calls = [call.usage for agent in found.values() for call in agent.calls]
    return spend(max(len(found), stated.count if stated else 0), calls) if found else stated


def spend(count: int, calls: list[Usage]) -> SubAgents | None:
    if not count:
        return None
    prompts, outputs = sum(usage.prompt for usage in calls), sum(usage.output for usage in calls)
    return SubAgents(count=count, calls=len(calls), input_tokens=prompts, output_tokens=outputs)
