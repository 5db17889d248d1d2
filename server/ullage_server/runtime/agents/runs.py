"""Registers agents, and starts, stops and resumes their runs."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from ullage_protocol import errors
from ullage_protocol.agents import (
    AgentInfo,
    AgentList,
    AgentParams,
    HookParams,
    Outcome,
    Outcomes,
    Registered,
    Run,
    RunIdParams,
    RunManyParams,
    RunResult,
    RunStatus,
    SignalParams,
    ToolParams,
)
from ullage_protocol.base import JsonObject, Params
from ullage_protocol.errors import Cancelled, Conflict, InvalidParams, NotFound, UllageError, Unavailable
from ullage_server.runtime.agents.actions import Actions, find_model
from ullage_server.runtime.agents.loop import Loop, check_depth
from ullage_server.runtime.agents.registry import SPAWN, Host, Job, Tally, current_host
from ullage_server.runtime.ports import WAKE, DurableContext, Engine
from ullage_server.runtime.work import reporter
from ullage_server.runtime.workspace import Workspace

_MOST_AT_ONCE = 8
_SECONDS_BETWEEN_LOOKS = 0.3
_SECONDS_TO_WAIT_OUT_AN_OUTAGE = 15


@dataclass
class _Live:
    host: Host
    task: asyncio.Future[JsonObject]
    is_attended: bool = True


class Runs:
    def __init__(self, workspace: Workspace, engine: Engine) -> None:
        self._workspace, self.engine = workspace, engine
        self._agents: dict[str, AgentParams] = {}
        self._live: dict[str, _Live] = {}  # by run
        engine.serve(self._execute)

    async def _execute(self, context: DurableContext, job: JsonObject, tally: JsonObject) -> JsonObject:
        parsed = Job.model_validate(job)
        host = live.host if (live := self._live.get(parsed.run_id)) else None
        outcome = await Loop(self._workspace, context, parsed, host, Tally.model_validate(tally)).run()
        if "continue" not in outcome:
            note = Actions(self._workspace, parsed, host, parsed.name, parsed.run_id).note

            async def finish() -> JsonObject:
                with suppress(NotFound):
                    await note(outcome=outcome, waitingFor=None)
                return {}

            await context.step("finish", finish)
        return outcome

    async def register(self, params: AgentParams) -> Registered:
        find_model(self._workspace, params)
        self._check_tools(params)
        self._agents[params.name] = params
        return Registered(name=params.name)

    def _check_tools(self, agent: AgentParams) -> None:
        known = [SPAWN, *current_host.get().tools, *self._workspace.preferences().tools]
        if unknown := [name for name in (*agent.tools, *agent.approve) if name not in known]:
            raise NotFound(
                f"{agent.name} names the tool {unknown[0]}, which is not registered. There are: {', '.join(known)}."
            )

    async def register_tool(self, params: ToolParams) -> Registered:
        if params.name == SPAWN or params.name in self._workspace.preferences().tools:
            raise InvalidParams(f"The name {params.name} belongs to a built-in tool or one in the config.")
        current_host.get().tools[params.name] = params
        return Registered(name=params.name)

    async def register_hook(self, params: HookParams) -> Registered:
        hooks = current_host.get().hooks
        hooks[params.name] = params
        if not params.events:
            del hooks[params.name]
        return Registered(name=params.name)

    async def list_agents(self, params: Params) -> AgentList:
        agents = self._agents.values()
        return AgentList(
            agents=[AgentInfo(name=a.name, model=a.model, description=a.description, tools=a.tools) for a in agents]
        )

    async def run(self, params: Run) -> RunResult:
        workspace, host = self._workspace, current_host.get()
        if params.name not in self._agents:
            raise NotFound(f"sub-agent not found: {params.name}. There are: {', '.join(self._agents) or 'none'}.")
        agent = self._agents[params.name]
        agents = dict(self._agents) if SPAWN in agent.tools else {agent.name: agent}
        self._check_tools(agent)
        used = {name for each in agents.values() for name in each.tools}
        tools = {name: tool for name, tool in host.tools.items() if name in used}
        if params.queue and (tools or host.hooks):
            raise InvalidParams(
                "A worker cannot call this client's tools or hooks. Use command tools, or do not queue."
            )
        if used & workspace.preferences().tools.keys() and not params.queue:
            await workspace.preferences().sandbox.check()
        run_id = params.run_id or f"run-{secrets.token_hex(8)}"
        depth = (await self._state(params.session_id, of_run=False)).get("depth", 0) if params.session_id else 0
        check_depth(depth, agent.max_depth)
        job = Job(
            run_id=run_id,
            name=agent.name,
            parent=params.session_id,
            depth=depth + 1,
            queue=params.queue,
            durable=self.engine.is_durable,
            deadline=time.time() + agent.max_seconds,
            agents=agents,
            client_tools=tools,
            hooks=list(host.hooks),
        )
        await self.engine.ready(queue=params.queue)
        actions = Actions(workspace, job, host, agent.name, run_id)
        await actions.start(params.message, params.session_id, job.depth)
        await actions.note(needs={"tools": list(tools), "hooks": job.hooks}, queue=job.queue)
        return await self._attend(run_id, lambda: self.engine.run(run_id, job.model_dump(), queue=job.queue))

    async def run_many(self, params: RunManyParams) -> Outcomes:
        room = asyncio.Semaphore(_MOST_AT_ONCE)

        async def outcome(run: Run) -> Outcome:
            try:
                async with room:
                    return Outcome(result=await self.run(run), error=None)
            except UllageError as error:
                return Outcome(result=None, error=error.to_wire())

        tasks = [asyncio.ensure_future(outcome(run)) for run in params.runs]
        with suppress(asyncio.CancelledError):  # each run is cancelled, and those that finished keep their results
            await asyncio.gather(*tasks, return_exceptions=True)
        unstarted = Outcome(result=None, error=Cancelled("cancelled").to_wire())
        return Outcomes(outcomes=[unstarted if task.cancelled() else task.result() for task in tasks])

    async def resume(self, params: RunIdParams) -> RunResult:
        state, host = await self._state(params.run_id), current_host.get()
        if "outcome" in state:
            return _result(state["outcome"])
        needs = state.get("needs", {})
        absent = [name for name in needs.get("tools", ()) if name not in host.tools]
        if absent := absent + [name for name in needs.get("hooks", ()) if name not in host.hooks]:
            raise NotFound(f"The run uses tools or hooks that this client has not registered: {', '.join(absent)}.")
        live, queue = self._live.get(params.run_id), bool(state.get("queue"))
        if live and not live.task.done() and not queue:
            if live.is_attended and not live.host.has_left():
                raise Conflict("This server is still running it. Cancel it, or wait for it.")
            vars(live.host).update(vars(replace(host, report=reporter.get())))  # the run holds this object
            return await self._wait(params.run_id, live)
        return await self._attend(params.run_id, lambda: self.engine.resume(params.run_id, queue=queue))

    async def _attend(self, run_id: str, start: Callable[[], Awaitable[JsonObject]]) -> RunResult:
        live = self._live[run_id] = _Live(
            replace(current_host.get(), report=reporter.get()), asyncio.ensure_future(start())
        )
        live.task.add_done_callback(lambda task: self._live.get(run_id) is live and self._live.pop(run_id))
        return await self._wait(run_id, live)

    async def _wait(self, run_id: str, live: _Live) -> RunResult:
        """Cancelling the request cancels the run, and waits for it, so that its calls are answered and it is billed."""
        live.is_attended, last_seen, must_cancel = True, time.monotonic(), False
        try:
            while not live.task.done():
                try:
                    if (await asyncio.wait([live.task], timeout=_SECONDS_BETWEEN_LOOKS))[0]:
                        break
                    if must_cancel:
                        await self.cancel(RunIdParams(run_id=run_id))
                    state, last_seen, must_cancel = await self._state(run_id), time.monotonic(), False
                except asyncio.CancelledError:
                    must_cancel = True
                    continue
                except UllageError as error:
                    if self.engine.is_durable and time.monotonic() - last_seen > _SECONDS_TO_WAIT_OUT_AN_OUTAGE:
                        raise _left_pending(run_id, error.message) from None
                    continue
                host, is_queued = live.host, state.get("queue")
                if is_queued and "outcome" in state:
                    return _result(state["outcome"])
                if (
                    host.is_missed
                    or (host.has_left() and state.get("waitingFor"))
                    or (host.is_dismissed() and is_queued)
                ):
                    if self.engine.is_durable:
                        raise _left_pending(run_id, "The connection is closing.")
                    must_cancel = True
        finally:
            live.is_attended = False
        return _result(live.task.result())

    async def _state(self, session_id: str, *, of_run: bool = True) -> JsonObject:
        state = await self._workspace.run(lambda: self._workspace.sessions.get(session_id).run, session_id)
        if of_run and "needs" not in state:
            raise NotFound(f"{session_id} is a session, but not a run.")
        return state

    async def status(self, params: RunIdParams) -> RunStatus:
        state = await self._state(params.run_id)
        status = RunStatus(run_id=params.run_id, status="running", waiting_for=state.get("waitingFor"))
        if "outcome" in state:
            status.status = "failed" if "error" in state["outcome"] else "finished"
        elif state.get("cancelled") or status.waiting_for:
            status.status = "cancelling" if state.get("cancelled") else "waiting"
        return status

    async def cancel(self, params: RunIdParams) -> RunStatus:
        if "outcome" not in await self._state(params.run_id):
            await self._workspace.change(
                params.run_id, lambda session: {"type": "runNoted", "state": {"cancelled": True}}
            )
            with suppress(NotFound):
                for name in ("approval", WAKE):  # whichever it is waiting for
                    await self.engine.signal(params.run_id, name, {})
            state = await self._state(params.run_id)
            if state.get("queue") and not state.get("started"):  # there may be no worker to end it
                usage = {"inputTokens": 0, "outputTokens": 0}
                error = Cancelled("cancelled", runId=params.run_id, sessionId=params.run_id, usage=usage, turns=0)
                noted = {"type": "runNoted", "state": {"outcome": {"error": error.to_wire()}}}
                await self._workspace.change(params.run_id, lambda session: noted)
        return await self.status(params)

    async def signal(self, params: SignalParams) -> RunStatus:
        status = await self.status(params)
        if (status.waiting_for or {}).get("callId") != params.call_id:
            raise Conflict("The run is not waiting for that call. agent/status says what it is doing.")
        await self.engine.signal(
            params.run_id, "approval", {"callId": params.call_id, "approved": params.approved, "reason": params.reason}
        )
        return status


def _left_pending(run_id: str, cause: str) -> Unavailable:
    return Unavailable(f"{cause} The run is kept; agent/resume takes it up again.", runId=run_id)


def _result(outcome: JsonObject) -> RunResult:
    if "error" in outcome:
        raise errors.from_wire(outcome["error"])
    return RunResult.model_validate(outcome["result"])
