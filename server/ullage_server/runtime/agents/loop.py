"""The agent loop. It is replayed after a crash, so all that is not a pure decision happens inside a step."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ullage_protocol import errors
from ullage_protocol.agents import RunResult, StepOptions, ToolCall, ToolOutput
from ullage_protocol.base import JsonObject
from ullage_protocol.errors import (
    AlreadyExists,
    Cancelled,
    LimitReached,
    ModelError,
    NotFound,
    Terminated,
    Tripwire,
    UllageError,
    Unavailable,
)
from ullage_server.runtime.agents.actions import Actions
from ullage_server.runtime.agents.spec import SPAWN, RunSpec, Tally
from ullage_server.runtime.core.peer import Peer
from ullage_server.runtime.core.ports import WAKE, DurableContext
from ullage_server.runtime.core.workspace import Workspace

_ENDS_THE_RUN = (Cancelled, Terminated, Tripwire)
_CUT_OFF = "\n[This answer was cut off before its end.]"


class Loop:
    """Takes one agent through its turns. An agent that it spawns has a loop of its own."""

    def __init__(
        self,
        workspace: Workspace,
        context: DurableContext,
        spec: RunSpec,
        peer: Peer | None,
        tally: Tally,
        above: "Loop | None" = None,
        child: tuple[str, str] | None = None,
    ) -> None:
        """`child` is the name and session of an agent that the loop `above` has spawned."""
        self._make = partial(Loop, workspace, context, spec, peer)
        self._context, self._spec, self._tally, self._above = context, spec, tally, above
        self._actions = Actions(workspace, spec, peer, *(child or (spec.name, spec.run_id)))
        self._agent = self._actions.agent
        self._deadline = spec.deadline
        self._depth: int = above._depth + 1 if above else spec.depth
        self._chain: list[Loop] = [self, *(above._chain if above else [])]

    async def run(self) -> JsonObject:
        """`result`, `error`, or `continue` with the tally to start again from."""
        try:
            return await self._run()
        except Unavailable as error:
            error.data.update(self._facts())
            raise

    def _facts(self) -> JsonObject:
        usage = {"inputTokens": self._tally.input_tokens, "outputTokens": self._tally.output_tokens}
        return {
            "runId": self._spec.run_id,
            "usage": usage,
            "turns": self._tally.turns,
            "sessionId": self._actions.session_id,
        }

    async def _run(self) -> JsonObject:
        actions, tally, failure, answer = self._actions, self._tally, None, {}
        try:
            if not tally.turns:
                await self._step("started", partial(actions.note, started=True))
                await self._step("start", partial(actions.hook, "SessionStart", sessionId=actions.session_id))
            answer = await self._turns()
            if not answer:
                return {"continue": tally.model_dump()}
        except Unavailable:
            raise
        except UllageError as error:
            failure = error
        parent = self._above._actions.session_id if self._above else self._spec.parent
        with suppress(Terminated, Cancelled, NotFound):
            await self._step("end", partial(actions.hook, "SessionEnd", sessionId=actions.session_id))
        with suppress(NotFound):  # a parent that has been deleted
            if parent is not None:
                await self._step("charge", partial(actions.charge, parent, tally))
        if failure:
            failure.data = {**failure.data, **self._facts()}
            return {"error": failure.to_wire()}
        return {"result": {**self._facts(), **answer}}

    async def _step(self, name: str, work: Callable[[], Awaitable[Any]], spent: JsonObject | None = None) -> Any:
        """Failures are recorded as data, and raised again here, so that a replay takes the same path."""

        async def recorded() -> JsonObject:
            try:
                return {"value": await work(), "spent": spent}
            except Unavailable:
                raise  # an outage is not the step's outcome; the run can be resumed
            except UllageError as error:
                self._actions.check_config()
                return {"error": error.to_wire(), "spent": spent}

        outcome = await self._context.step(name, recorded)
        self._spend(outcome["spent"] or {})
        if "error" in outcome:
            raise errors.from_wire(outcome["error"])
        return outcome["value"]

    def _spend(self, spent: JsonObject) -> None:
        for loop in self._chain:
            for name, amount in spent.items():
                setattr(loop._tally, name, getattr(loop._tally, name) + amount)

    async def _with_retries(self, name: str, options: StepOptions, work: Callable[[JsonObject], Awaitable[Any]]) -> Any:
        async def attempt(spent: JsonObject) -> Any:
            try:
                return await self._actions.unless_cancelled(partial(work, spent), options.timeout_seconds)
            except TimeoutError:
                raise ModelError(f"timed out after {options.timeout_seconds:g} s", cause="timeout") from None

        policy, pause = options.retry, options.retry.initial_interval
        for attempts_left in reversed(range(policy.maximum_attempts)):
            spent: JsonObject = {}
            try:
                return await self._step(name, partial(attempt, spent), spent)
            except UllageError as error:
                cause = error.data.get("cause", "error")
                if (
                    isinstance(error, (*_ENDS_THE_RUN, Unavailable))
                    or not attempts_left
                    or cause in (*policy.non_retryable_errors, "refused")
                ):
                    raise
            await self._context.wait_for_signal(WAKE, min(pause, policy.maximum_interval))
            pause *= policy.backoff_coefficient
        raise AssertionError("there is at least one attempt")

    async def _turns(self) -> JsonObject:
        """The answer, or nothing if the run is to start again from its tally."""
        tally = self._tally
        while self._above or not self._context.should_continue_as_new():
            if tally.turns >= self._agent.max_turns:
                raise LimitReached(f"max turns reached ({self._agent.max_turns})")
            if await self._context.now() > self._deadline:
                raise LimitReached("the run's time limit has passed")
            self._check_limits(0)
            turn = tally.turns
            reply = await self._with_retries("model", self._agent.model_options, partial(self._actions.reply, turn))
            tally.turns += 1
            said = await self._step("accept", partial(self._actions.accept, turn, reply))
            await self._run_calls(turn, said["calls"])
            if not said["calls"]:
                return {"response": said["text"], "cutOff": reply["cutOff"]}
        return {}

    def _check_limits(self, new_calls: int) -> None:
        for loop in self._chain:
            tally, agent = loop._tally, loop._agent
            for name, used, most in (
                ("input", tally.input_tokens, agent.max_input_tokens),
                ("output", tally.output_tokens, agent.max_output_tokens),
                ("total", tally.input_tokens + tally.output_tokens, agent.max_total_tokens),
            ):
                if used > most:
                    raise LimitReached(f"usage limit exceeded: {name} token limit of {most} exceeded (used {used})")
            if tally.tool_calls + new_calls > agent.max_tool_calls:
                raise LimitReached(
                    f"usage limit exceeded: tool call limit of {agent.max_tool_calls} would be exceeded "
                    f"({tally.tool_calls} + {new_calls} calls)"
                )

    async def _run_calls(self, turn: int, calls: list[JsonObject]) -> None:
        """Whatever stops them, every call gets a result, and finished ones keep theirs."""
        results: list[JsonObject] = []
        failure = None
        try:
            self._check_limits(len(calls))
            self._spend({"tool_calls": len(calls)})
            for position, call in enumerate(calls):
                results.append(await self._run_call(call, turn, position))
        except Unavailable:
            raise
        except UllageError as error:
            failure = error
            stopped = ToolOutput(
                content=f"No result, because the run ended: {error.kind or 'cancelled'}", is_error=True
            )
            results += [stopped.to_wire()] * (len(calls) - len(results))
        if calls:
            await self._step("results", partial(self._actions.record_results, turn, calls, results))
        if failure:
            raise failure

    async def _run_call(self, call: JsonObject, turn: int, position: int) -> Any:
        actions = self._actions

        async def vet() -> str | None:
            if objection := actions.objection(call):
                return objection
            skipped = await actions.hook("PreToolExecution", toolName=call["name"], input=call["arguments"])
            return None if skipped is None else f"Tool call skipped: {skipped}"

        async def result_of(text: str, *, is_error: bool) -> Any:
            return await self._step("result", partial(actions.result_of, ToolOutput(content=text, is_error=is_error)))

        tool_call = actions.tool_call(call, turn, position)
        refusal = await self._step("vet", vet)
        if refusal is None and any(call["name"] in loop._agent.approve for loop in self._chain):
            refusal = await self._refusal(tool_call)
        if refusal is not None:
            return await result_of(refusal, is_error=True)
        try:
            if call["name"] == SPAWN:
                result = await result_of(await self._spawn(tool_call), is_error=False)
            else:
                result = await self._with_retries(
                    "tool", self._agent.tool_options, partial(actions.run_tool, tool_call)
                )
        except (*_ENDS_THE_RUN, Unavailable):
            raise
        except UllageError as error:
            so_far = f"\nIts output so far:\n{printed}" if (printed := actions.printed_by(tool_call)) else ""
            result = await result_of(f"execution failed: {error.message}{so_far}", is_error=True)
        # A step of its own, so that a slow hook or a crash in one never repeats the call.
        await self._step("release", partial(actions.hook, "PostToolExecution", toolName=call["name"], output=result))
        return result

    async def _refusal(self, call: ToolCall) -> str | None:
        """Waits for `agent/signal`. None if the call is approved."""
        await self._step("announce", partial(self._actions.announce, call))
        answer: JsonObject | None = {}
        while answer is not None and answer.get("callId") != call.call_id:
            if await self._step("look", self._actions.is_cancelled):
                raise Cancelled("cancelled")
            answer = await self._context.wait_for_signal("approval", max(0, self._deadline - await self._context.now()))
        await self._step("answered", partial(self._actions.note, waitingFor=None))
        if answer is None:
            return "permission denied: no approval came in time"
        return None if answer["approved"] else f"permission denied: {answer['reason'] or 'it was not approved'}"

    async def _spawn(self, call: ToolCall) -> str:
        child = self._make(Tally(), self, (call.arguments["name"], f"run-{call.call_id}"))
        check_depth(self._depth, child._agent.max_depth)

        async def start() -> None:
            await self._actions.note_spawned(child._actions.session_id)
            with suppress(AlreadyExists):  # a crash came before the step was recorded
                await child._actions.start(call.arguments["message"], self._actions.session_id, {"depth": child._depth})

        await self._step("spawn", start)
        child._deadline = min(self._deadline, await self._context.now() + child._agent.max_seconds)
        result = result_in(await child.run())
        return result.response + (_CUT_OFF if result.cut_off else "")


def result_in(outcome: JsonObject) -> RunResult:
    if "error" in outcome:
        raise errors.from_wire(outcome["error"])
    return RunResult.model_validate(outcome["result"])


def check_depth(spawner_depth: int, max_depth: int) -> None:
    if spawner_depth >= max_depth:
        raise LimitReached(f"max depth exceeded: {max_depth}")
