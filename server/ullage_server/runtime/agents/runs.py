"""Registers agents, and starts, stops and resumes their runs."""

import asyncio
import secrets
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace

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
from ullage_protocol.errors import Conflict, InvalidParams, NotFound, UllageError
from ullage_server.runtime.agents.actions import Actions, find_model
from ullage_server.runtime.agents.loop import Loop, check_depth
from ullage_server.runtime.agents.registry import SPAWN, Host, Job, Tally, current_host
from ullage_server.runtime.ports import DurableContext, Engine
from ullage_server.runtime.work import reporter
from ullage_server.runtime.workspace import Workspace

_MOST_AT_ONCE = 8


class Runs:
    def __init__(self, workspace: Workspace, engine: Engine) -> None:
        self._workspace, self.engine = workspace, engine
        self._agents: dict[str, AgentParams] = {}
        self._hosts: dict[str, Host] = {}  # by run
        engine.serve(self._execute)

    async def _execute(self, context: DurableContext, job: JsonObject, tally: JsonObject) -> JsonObject:
        parsed = Job.model_validate(job)
        host = self._hosts.get(parsed.run_id)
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
            deadline=time.time() + agent.max_seconds,
            agents=agents,
            client_tools=tools,
            hooks=list(host.hooks),
        )
        await self.engine.ready(queue=params.queue)
        actions = Actions(workspace, job, host, agent.name, run_id)
        await actions.start(params.message, params.session_id, job.depth)
        await actions.note(needs={"tools": list(tools), "hooks": job.hooks}, queue=job.queue)
        return await self._attend(run_id, self.engine.run(run_id, job.model_dump(), queue=params.queue))

    async def run_many(self, params: RunManyParams) -> Outcomes:
        room = asyncio.Semaphore(_MOST_AT_ONCE)

        async def outcome(run: Run) -> Outcome:
            try:
                async with room:
                    return Outcome(result=await self.run(run), error=None)
            except UllageError as error:
                return Outcome(result=None, error=error.to_wire())

        return Outcomes(outcomes=await asyncio.gather(*map(outcome, params.runs)))

    async def resume(self, params: RunIdParams) -> RunResult:
        state, host = await self._state(params.run_id), current_host.get()
        if "outcome" in state:
            return _result(state["outcome"])
        needs = state.get("needs", {})
        absent = [name for name in needs.get("tools", ()) if name not in host.tools]
        if absent := absent + [name for name in needs.get("hooks", ()) if name not in host.hooks]:
            raise NotFound(f"The run uses tools or hooks that this client has not registered: {', '.join(absent)}.")
        if params.run_id in self._hosts and not state.get("queue"):
            raise Conflict("This server is still running it. Cancel it, or wait for it.")
        return await self._attend(params.run_id, self.engine.resume(params.run_id, queue=bool(state.get("queue"))))

    async def _attend(self, run_id: str, running: Awaitable[JsonObject]) -> RunResult:
        """Cancelling the request cancels the run, and waits for it, so that its calls are answered and it is billed."""
        self._hosts[run_id] = replace(current_host.get(), report=reporter.get())
        task = asyncio.ensure_future(running)
        try:
            while not task.done():
                try:
                    await asyncio.wait([task])
                except asyncio.CancelledError:
                    await self.cancel(RunIdParams(run_id=run_id))
        finally:
            self._hosts.pop(run_id, None)
        return _result(task.result())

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
                await self.engine.signal(params.run_id, "approval", {})  # wakes it, if it is waiting
        return await self.status(params)

    async def signal(self, params: SignalParams) -> RunStatus:
        status = await self.status(params)
        if (status.waiting_for or {}).get("callId") != params.call_id:
            raise Conflict("The run is not waiting for that call. agent/status says what it is doing.")
        await self.engine.signal(
            params.run_id, "approval", {"callId": params.call_id, "approved": params.approved, "reason": params.reason}
        )
        return status


def _result(outcome: JsonObject) -> RunResult:
    if "error" in outcome:
        raise errors.from_wire(outcome["error"])
    return RunResult.model_validate(outcome["result"])
