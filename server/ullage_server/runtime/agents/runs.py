"""Registers agents, and starts, stops and resumes their runs."""

import asyncio
import secrets
import time
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace

import anyio

from ullage_protocol import methods
from ullage_protocol.agents import (
    AgentInfo,
    AgentList,
    AgentParams,
    HookParams,
    Outcome,
    Outcomes,
    Registered,
    ResumeParams,
    Run,
    RunIdParams,
    RunManyParams,
    RunResult,
    RunStatus,
    SignalParams,
    ToolParams,
)
from ullage_protocol.base import JsonObject, Params
from ullage_protocol.errors import Cancelled, Conflict, InvalidParams, NotFound, UllageError, Unavailable, Unreadable
from ullage_protocol.sessions import Summary
from ullage_protocol.settings import SessionParams
from ullage_server.runtime.agents.actions import Actions, find_model, note_run
from ullage_server.runtime.agents.loop import Loop, check_depth, result_in
from ullage_server.runtime.agents.spec import SPAWN, RunSpec, Tally
from ullage_server.runtime.core.peer import Peer, current_peer
from ullage_server.runtime.core.ports import WAKE, DurableContext, RunBackend
from ullage_server.runtime.core.work import in_thread, reporter
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases import sessions

_MOST_AT_ONCE = 8
_SECONDS_FOR_A_RUN_TO_END = 10
_SECONDS_BETWEEN_LOOKS = 0.3
_SECONDS_TO_WAIT_OUT_AN_OUTAGE = 15


@dataclass
class _Live:
    """A run that this process executes or waits for, and the client that serves it."""

    peer: Peer
    task: asyncio.Future[JsonObject]
    is_elsewhere: bool  # another process is running it, or will
    is_attended: bool = True


class Runs:
    """Answers the methods about agents, tools and hooks, for all connections."""

    def __init__(self, workspace: Workspace, backend: RunBackend) -> None:
        self._workspace, self.backend = workspace, backend
        self._agents: dict[str, AgentParams] = {}
        self._live: dict[str, _Live] = {}  # by run
        backend.serve(self._execute)

    async def _execute(self, context: DurableContext, spec: JsonObject, tally: JsonObject) -> JsonObject:
        parsed = RunSpec.model_validate(spec)
        peer = live.peer if (live := self._live.get(parsed.run_id)) else None
        outcome = await Loop(self._workspace, context, parsed, peer, Tally.model_validate(tally)).run()
        if "continue" not in outcome:

            async def finish() -> JsonObject:
                with suppress(NotFound):
                    await note_run(self._workspace, parsed.run_id, outcome=outcome, waitingFor=None)
                return {}

            await context.step("finish", finish)
        return outcome

    async def prepare_to_work(self) -> None:
        if self._workspace.preferences().tools:
            await self._workspace.preferences().sandbox.check()
        await self.backend.ready(queue=True)

    def _in_order(self, run_id: str) -> AbstractAsyncContextManager[None]:
        """So that a request about a run never overtakes the one that starts it."""
        return self._workspace.queues.take(("run", run_id))

    async def register(self, params: AgentParams) -> Registered:
        find_model(self._workspace, params)
        self._check_tools(params)
        self._agents[params.name] = params
        return Registered(name=params.name)

    def _check_tools(self, agent: AgentParams) -> None:
        known = [SPAWN, *current_peer.get().tools, *self._workspace.preferences().tools]
        if unknown := [name for name in (*agent.tools, *agent.approve) if name not in known]:
            raise NotFound(
                f"{agent.name} names the tool {unknown[0]}, which is not registered. There are: {', '.join(known)}."
            )

    async def register_tool(self, params: ToolParams) -> Registered:
        if params.name == SPAWN or params.name in self._workspace.preferences().tools:
            raise InvalidParams(f"The name {params.name} belongs to a built-in tool or one in the config.")
        current_peer.get().tools[params.name] = params
        return Registered(name=params.name)

    async def register_hook(self, params: HookParams) -> Registered:
        hooks = current_peer.get().hooks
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
        run_id = params.run_id or f"run-{secrets.token_hex(8)}"
        async with self._in_order(run_id):
            spec = await self._open(run_id, params)
        return await self._attend(run_id, self.backend.run(run_id, spec.model_dump(), queue=spec.queue), spec.queue)

    async def _open(self, run_id: str, params: Run) -> RunSpec:
        workspace, peer = self._workspace, current_peer.get()
        if params.name not in self._agents:
            raise NotFound(f"sub-agent not found: {params.name}. There are: {', '.join(self._agents) or 'none'}.")
        agent = self._agents[params.name]
        agents = dict(self._agents) if SPAWN in agent.tools else {agent.name: agent}
        self._check_tools(agent)
        used = {name for each in agents.values() for name in each.tools}
        tools = {name: tool for name, tool in peer.tools.items() if name in used}
        if params.queue and (tools or peer.hooks):
            raise InvalidParams(
                "A worker cannot call this client's tools or hooks. Use command tools, or do not queue."
            )
        needs_sandbox = bool(used & workspace.preferences().tools.keys()) and not params.queue
        if needs_sandbox:
            await workspace.preferences().sandbox.check()
        depth = (await self._state(params.session_id, of_run=False)).get("depth", 0) if params.session_id else 0
        check_depth(depth, agent.max_depth)
        spec = RunSpec(
            run_id=run_id,
            name=agent.name,
            parent=params.session_id,
            depth=depth + 1,
            queue=params.queue,
            durable=self.backend.is_durable,
            deadline=time.time() + agent.max_seconds,
            agents=agents,
            client_tools=tools,
            hooks=list(peer.hooks),
        )
        await self.backend.ready(queue=params.queue)
        needs = {"tools": list(tools), "hooks": spec.hooks, "sandbox": needs_sandbox}
        state = {"depth": spec.depth, "needs": needs, "queue": spec.queue}
        await Actions(workspace, spec, peer, agent.name, run_id).start(params.message, params.session_id, state)
        return spec

    async def run_many(self, params: RunManyParams) -> Outcomes:
        room, faults = anyio.Semaphore(_MOST_AT_ONCE, fast_acquire=True), list[Exception]()
        outcomes = [Outcome(result=None, error=Cancelled("cancelled").to_wire())] * len(params.runs)

        async def run_one(position: int, run: Run) -> None:
            try:
                async with room:
                    outcomes[position] = Outcome(result=await self.run(run), error=None)
            except UllageError as error:
                outcomes[position] = Outcome(result=None, error=error.to_wire())
            except Exception as error:  # raised here, it would cancel the other runs
                faults.append(error)

        with suppress(asyncio.CancelledError):  # each run is cancelled, and those that finished keep their results
            async with anyio.create_task_group() as group:
                for position, run in enumerate(params.runs):
                    group.start_soon(run_one, position, run)
        if faults:
            raise faults[0]
        return Outcomes(outcomes=outcomes)

    async def resume(self, params: ResumeParams) -> RunResult:
        run_id, peer = params.run_id, current_peer.get()
        async with self._in_order(run_id):
            state = await self._state(run_id)
        if "outcome" in state:
            return result_in(state["outcome"])
        queue = bool(state.get("queue"))
        if not params.wait_only:
            await self._check_needs(state["needs"])
        if (call := state.get("waitingFor")) and state.get("answer", {}).get("callId") != call["callId"]:
            peer.notify(methods.AGENT_WAITING.name, call)
        if (live := self._live.get(run_id)) and not live.task.done() and not live.is_elsewhere:
            if live.is_attended and not live.peer.has_left():
                if params.wait_only:
                    return result_in(await asyncio.shield(live.task))
                raise Conflict("This server is still running it. Cancel it, or wait for it with waitOnly.")
            if params.wait_only:  # its client has gone, so this one has to serve it after all
                await self._check_needs(state["needs"])
            vars(live.peer).update(vars(replace(peer, report=reporter.get())))  # the run holds this object
            return await self._wait(run_id, live)
        work = self.backend.resume(run_id, queue=queue, wait_only=params.wait_only)
        return await self._attend(run_id, work, queue or params.wait_only)

    async def _check_needs(self, needs: JsonObject) -> None:
        peer = current_peer.get()
        absent = [name for name in needs.get("tools", ()) if name not in peer.tools]
        absent += [name for name in needs.get("hooks", ()) if name not in peer.hooks]
        if absent:
            raise NotFound(f"The run uses tools or hooks that this client has not registered: {', '.join(absent)}.")
        if needs.get("sandbox"):
            await self._workspace.preferences().sandbox.check()

    async def _attend(self, run_id: str, work: Awaitable[JsonObject], is_elsewhere: bool) -> RunResult:
        peer = replace(current_peer.get(), report=reporter.get())
        # In no task group or scope, because a run outlives its request and its connection.
        live = self._live[run_id] = _Live(peer, asyncio.ensure_future(work), is_elsewhere)
        live.task.add_done_callback(lambda task: self._live.get(run_id) is live and self._live.pop(run_id))
        return await self._wait(run_id, live)

    async def _wait(self, run_id: str, live: _Live) -> RunResult:
        """Cancelling the request cancels the run, and waits for it, so that its calls are answered and it is billed."""
        live.is_attended = True
        try:
            outcome = await self._follow(run_id, live, must_cancel=False)
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                outcome = await self._follow(run_id, live, must_cancel=True)
        finally:
            live.is_attended = False
        return result_in(outcome)

    async def _follow(self, run_id: str, live: _Live, *, must_cancel: bool) -> JsonObject:
        last_seen = time.monotonic()
        while not live.task.done():
            try:
                if must_cancel:
                    await self.cancel(RunIdParams(run_id=run_id))
                    must_cancel = False
                state, last_seen = await self._state(run_id), time.monotonic()
            except NotFound:
                await self._wake(run_id)  # so that it finds its session gone, and ends
                if live.is_elsewhere:
                    raise NotFound("The run's session has been deleted, which ends the run.") from None
            except UllageError as error:
                if self.backend.is_durable and time.monotonic() - last_seen > _SECONDS_TO_WAIT_OUT_AN_OUTAGE:
                    raise _left_pending(run_id, live, error.message) from None
            else:
                if live.is_elsewhere and "outcome" in state:
                    return dict(state["outcome"])
                if _is_abandoned(live, state):
                    if self.backend.is_durable:
                        raise _left_pending(run_id, live, "The connection is closing.")
                    must_cancel = True
            await asyncio.wait([live.task], timeout=_SECONDS_BETWEEN_LOOKS)
        return live.task.result()

    async def delete_session(self, params: SessionParams) -> Summary:
        """A run's record in the durable database holds its messages too, so that goes with its session."""
        run_id, workspace = params.session_id, self._workspace

        def may_be_a_run() -> bool:
            try:
                return bool(workspace.sessions.get(run_id).run)
            except NotFound:
                return False
            except Unreadable:
                return True

        # In one turn, so that a later request about this id never comes between the steps.
        async with workspace.queues.take(run_id):
            is_run = self.backend.is_durable and await in_thread(may_be_a_run)
            live = self._live.get(run_id)
            if is_run and not live:
                await self.backend.forget(run_id)  # first, so that a failure leaves a session to delete again
            summary = await in_thread(lambda: sessions.delete(workspace, run_id))
        if is_run and live:
            with anyio.CancelScope(shield=True):
                await self._wake(run_id)
                await asyncio.wait([live.task], timeout=_SECONDS_FOR_A_RUN_TO_END)
                await self.backend.forget(run_id)
        return summary

    async def _wake(self, run_id: str) -> None:
        with suppress(NotFound):
            for name in ("approval", WAKE):  # whichever it is waiting for
                await self.backend.signal(run_id, name, {})

    async def _state(self, session_id: str, *, of_run: bool = True) -> JsonObject:
        state = await self._workspace.run(lambda: self._workspace.sessions.get(session_id).run, session_id)
        if of_run and "needs" not in state:
            raise NotFound(f"{session_id} is a session, but not a run.")
        return state

    async def status(self, params: RunIdParams) -> RunStatus:
        async with self._in_order(params.run_id):
            return _status(params.run_id, await self._state(params.run_id))

    async def cancel(self, params: RunIdParams) -> RunStatus:
        run_id = params.run_id
        async with self._in_order(run_id):
            state = await self._state(run_id)
            if "outcome" not in state:
                await note_run(self._workspace, run_id, cancelled=True)
                with anyio.CancelScope(shield=True):  # something is stored, so the rest must follow
                    await self._wake(run_id)
                    state = await self._state(run_id)
                    if state.get("queue") and not state.get("started"):  # there may be no worker to end it
                        usage = {"inputTokens": 0, "outputTokens": 0}
                        error = Cancelled("cancelled", runId=run_id, sessionId=run_id, usage=usage, turns=0)
                        await note_run(self._workspace, run_id, outcome={"error": error.to_wire()})
                        state = await self._state(run_id)
            return _status(run_id, state)

    async def signal(self, params: SignalParams) -> RunStatus:
        run_id, answer = params.run_id, {"callId": params.call_id, "approved": params.approved}
        async with self._in_order(run_id):
            state = await self._state(run_id)
            if (state.get("waitingFor") or {}).get("callId") != params.call_id:
                raise Conflict("The run is not waiting for that call. agent/status says what it is doing.")
            if state.get("answer") == answer | {"approved": not params.approved}:
                raise Conflict("That call has had the opposite answer, which stands. agent/cancel ends the run.")
            await self.backend.signal(run_id, "approval", answer | {"reason": params.reason})
            with anyio.CancelScope(shield=True):  # the run has its answer
                await note_run(self._workspace, run_id, answer=answer)
            return _status(run_id, state)


def _status(run_id: str, state: JsonObject) -> RunStatus:
    status = RunStatus(run_id=run_id, status="running", waiting_for=state.get("waitingFor"))
    if "outcome" in state:
        status.status = "failed" if "error" in state["outcome"] else "finished"
    elif state.get("cancelled") or status.waiting_for:
        status.status = "cancelling" if state.get("cancelled") else "waiting"
    return status


def _is_abandoned(live: _Live, state: JsonObject) -> bool:
    """Whether the wait could outlast a connection that is closing."""
    peer = live.peer
    return (
        peer.is_missed
        or (peer.has_left() and bool(state.get("waitingFor")))
        or (peer.is_dismissed() and live.is_elsewhere)
    )


def _left_pending(run_id: str, live: _Live, cause: str) -> Unavailable:
    advice = (
        "goes on in its own process; agent/resume with waitOnly waits for it"
        if live.is_elsewhere
        else "is kept; agent/resume takes it up again"
    )
    return Unavailable(f"{cause} The run {advice}.", runId=run_id)
