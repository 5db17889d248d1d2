"""Sub-agents, their tools and their hooks."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ullage_protocol.base import Input, JsonObject, Params, Result
from ullage_protocol.settings import SessionId, Tokens

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Seconds = Annotated[float, Field(gt=0, le=10**8)]
HookEvent = Literal[
    "SessionStart",
    "LoopIteration",
    "ContextCompaction",
    "PreLlmCall",
    "PostLlmCall",
    "PreToolExecution",
    "PostToolExecution",
    "SessionEnd",
]


class RetryPolicy(Input):
    maximum_attempts: Annotated[int, Field(ge=1, le=100)] = 1
    initial_interval: Seconds = 1
    backoff_coefficient: Annotated[float, Field(ge=1, le=10)] = 2
    maximum_interval: Seconds = 60
    non_retryable_errors: list[Literal["timeout", "error"]] = Field(default_factory=list)


class StepOptions(Input):
    timeout_seconds: Seconds = Field(default=120, description="For one attempt.")
    retry: RetryPolicy = Field(default_factory=RetryPolicy)


class AgentParams(Params):
    name: Name
    model: str = Field(description="A model in the config.")
    system_prompt: str
    description: str = Field(default="", description="Shown to agents that may spawn this one.")
    tools: list[Name] = Field(
        default_factory=list, description="Of the client or the config, or `spawn`. Default: none."
    )
    approve: list[Name] = Field(default_factory=list, description="Tools that wait for `agent/signal` before they run.")
    max_depth: Annotated[int, Field(ge=0, le=8)] = Field(
        default=1, description="1 lets only a client run it; 2 an agent too."
    )
    max_turns: Tokens = 25
    max_tool_calls: Tokens = Field(
        default=100, description="This and the limits below cover the agents that it spawns."
    )
    max_input_tokens: Tokens = 2_000_000
    max_output_tokens: Tokens = 200_000
    max_total_tokens: Tokens = 2_000_000
    max_seconds: Seconds = Field(default=86_400, description="Checked between turns; also ends a wait for approval.")
    guardrails: bool = Field(default=True, description="False has no effect under a parent that is guarded.")
    model_options: StepOptions = Field(default_factory=StepOptions)
    tool_options: StepOptions = Field(default_factory=StepOptions)


class AgentInfo(Result):
    name: str
    model: str
    description: str
    tools: list[str]


class AgentList(Result):
    agents: list[AgentInfo]


class ToolParams(Params):
    name: Name
    description: str = ""
    input_schema: JsonObject = Field(default_factory=lambda: {"type": "object"}, description="JSON Schema.")


class HookParams(Params):
    name: Name
    events: list[HookEvent] = Field(description="None removes the hook.")


class Registered(Result):
    name: str


class Run(Input):
    name: Name
    message: str
    session_id: SessionId | None = Field(default=None, description="The parent.")
    run_id: SessionId | None = Field(default=None, description="Choose it, so that you can cancel or resume the run.")
    queue: bool = Field(default=False, description="Leave it to an `ullage worker`.")


class RunParams(Run, Params):
    pass


class RunManyParams(Params):
    runs: Annotated[list[Run], Field(max_length=64)]


class RunIdParams(Params):
    run_id: SessionId


class ResumeParams(RunIdParams):
    wait_only: bool = Field(default=False, description="Take nothing over, because its process or worker is alive.")


class SignalParams(RunIdParams):
    call_id: str = Field(description="From `agent/waiting`, or `agent/status`.")
    approved: bool
    reason: str = Field(default="", description="Told to the model if the call is refused.")


class RunUsage(Result):
    input_tokens: int = 0
    output_tokens: int = 0


class RunResult(Result):
    run_id: str
    response: str
    cut_off: bool = Field(description="The model was stopped before it had finished, as by `max_tokens`.")
    usage: RunUsage = Field(description="With that of the agents that it spawned.")
    turns: int
    session_id: str = Field(description="The run's own.")


class Outcome(Result):
    result: RunResult | None
    error: JsonObject | None = Field(
        description="As in a response. Once a run has begun, `data` has `usage`, `turns` and `runId`."
    )


class Outcomes(Result):
    outcomes: list[Outcome] = Field(description="In the order of `runs`.")


class ToolCall(Params):
    run_id: str
    call_id: str
    name: str
    arguments: JsonObject
    idempotency_key: str = Field(description="The same when an interrupted or failed call is made again.")


class RunStatus(Result):
    run_id: str
    status: Literal["running", "waiting", "cancelling", "finished", "failed"] = Field(
        description="A run whose process died keeps its status until it is resumed."
    )
    waiting_for: JsonObject | None = Field(description="The call that needs approval.")


class ToolOutput(Result):
    content: Any = Field(description="Text, or any JSON.")
    is_error: bool = False


class HookCall(Params):
    name: str
    event: HookEvent
    run_id: str
    payload: JsonObject


class HookAnswer(Result):
    action: Literal["continue", "skip", "terminate"] = "continue"
    reason: str = ""
