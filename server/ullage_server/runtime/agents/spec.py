"""A run as data: what it is to do, and how far it has come."""

from ullage_protocol.agents import AgentParams, ToolParams
from ullage_protocol.base import Input

SPAWN = "spawn"


class RunSpec(Input):
    """All that a run needs, as data, so that another process can take it over."""

    run_id: str
    name: str
    parent: str | None
    depth: int
    queue: bool
    durable: bool
    deadline: float
    agents: dict[str, AgentParams]
    client_tools: dict[str, ToolParams]
    hooks: list[str]


class Tally(Input):
    """How far a run has come."""

    turns: int = 0
    tool_calls: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
