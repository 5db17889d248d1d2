"""Durable runs on DBOS, over SQLite or PostgreSQL. The only importer of dbos, which is an extra."""

import asyncio
import json
import logging
import math
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dbos import DBOS, Serializer, SetWorkflowID
from sqlalchemy.exc import SQLAlchemyError

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import NotFound, UllageError, Unavailable
from ullage_server.adapters.durable.local_backend import despite_outages
from ullage_server.adapters.private_files import make_folder
from ullage_server.runtime.core.ports import Workflow
from ullage_server.runtime.core.tasks import Task

# DBOS would hash the source, and leave every run pending after an upgrade. Change it only if the steps' order changes.
_APPLICATION_VERSION = "ullage-1"
_WORKERS_QUEUE = "ullage-workers"
_RUNS_FOR_EACH_WORKER = 8
_POLL_SECONDS = 0.1
_STEPS_BEFORE_STARTING_ANEW = 200  # keeps a replay short
_SQLITE = "sqlite:///"


class _Json(Serializer):
    """In place of pickle, with which anyone who can write to the database could run code here."""

    def serialize(self, data: object) -> str:
        return json.dumps({"failure": type(data).__name__} if isinstance(data, BaseException) else {"value": data})

    def deserialize(self, serialized_data: str) -> object:
        stored = json.loads(serialized_data)
        return stored["value"] if "value" in stored else UllageError(f"The run failed with {stored['failure']}.")

    def name(self) -> str:
        return "ullage-json"


class _Context:
    """Records each step of a run, so that a replay skips it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._steps = loop, 0

    async def step(self, name: str, work: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        async def patiently() -> Any:
            # DBOS would record an exception as the step's outcome, for good.
            return await Task(lambda: despite_outages(work, math.inf)).result()

        async def on_our_loop() -> JsonObject:
            # DBOS runs workflows on a loop of its own, and cancels them in asyncio's way when it stops.
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(patiently(), self._loop))

        self._steps += 1
        return await DBOS.run_step_async({"name": name}, on_our_loop)

    async def wait_for_signal(self, name: str, seconds: float) -> JsonObject | None:
        value: JsonObject | None = await DBOS.recv_async(name, seconds)
        return value

    async def now(self) -> float:
        return await DBOS.run_step_async({"name": "now"}, time.time)

    def should_continue_as_new(self) -> bool:
        return self._steps >= _STEPS_BEFORE_STARTING_ANEW


class DbosBackend:
    is_durable = True

    def __init__(self, url: str, *, is_worker: bool) -> None:
        self._url, self._is_worker = url, is_worker
        # An id of its own, so that starting a process never takes over another's runs. `resume` does that.
        self._executor = f"ullage-{secrets.token_hex(6)}"
        self._launched: asyncio.Future[None] | None = None

    def serve(self, workflow: Workflow) -> None:
        @DBOS.workflow(name="agent")
        async def agent(run_id: str, spec: JsonObject, tally: JsonObject, generation: int) -> JsonObject:
            outcome = await workflow(_Context(self._loop), spec, tally)
            if "continue" in outcome:
                with SetWorkflowID(_workflow_id(run_id, generation + 1)):
                    await DBOS.start_workflow_async(agent, run_id, spec, outcome["continue"], generation + 1)
            return outcome

        self._agent = agent

    async def ready(self, *, queue: bool = False) -> None:
        self._loop = asyncio.get_running_loop()
        if self._launched is None or (self._launched.done() and self._launched.exception()):
            self._launched = asyncio.ensure_future(asyncio.to_thread(self._launch))
        await asyncio.shield(self._launched)  # a cancelled request leaves at once, and the launch goes on

    def _launch(self) -> None:
        if self._url.startswith(_SQLITE):
            path = Path(self._url.removeprefix(_SQLITE))
            make_folder(path.parent)
            os.close(os.open(path, os.O_CREAT, 0o600))
        DBOS.destroy()
        try:
            DBOS(
                config={
                    "name": "ullage",
                    "system_database_url": self._url,
                    "application_version": _APPLICATION_VERSION,
                    "executor_id": self._executor,
                    "serializer": _Json(),
                    "log_level": "CRITICAL",
                    "notification_listener_polling_interval_sec": _POLL_SECONDS,
                }
            )
            logging.getLogger("dbos").disabled = True  # its tracebacks quote queries, and so users' text
            DBOS.listen_queues([self._executor, *([_WORKERS_QUEUE] if self._is_worker else [])])
            DBOS.launch()
            DBOS.register_queue(self._executor, polling_interval_sec=2 * _POLL_SECONDS)
            DBOS.register_queue(
                _WORKERS_QUEUE, worker_concurrency=_RUNS_FOR_EACH_WORKER, polling_interval_sec=2 * _POLL_SECONDS
            )
        except Exception as error:
            raise Unavailable(
                f"Cannot use the database for durable runs ({type(error).__name__}). Check that it is up."
            ) from None

    async def run(self, run_id: str, spec: JsonObject, *, queue: bool) -> JsonObject:
        await self.forget(run_id)  # an earlier run with this id would answer in this one's place
        with _reaching_the_database(), SetWorkflowID(_workflow_id(run_id, 0)):
            if queue:
                await DBOS.enqueue_workflow_async(_WORKERS_QUEUE, self._agent, run_id, spec, {}, 0)
            else:
                await DBOS.start_workflow_async(self._agent, run_id, spec, {}, 0)
        return await self._outcome(run_id, 0)

    async def resume(self, run_id: str, *, queue: bool, wait_only: bool) -> JsonObject:
        generation = await self._generation(run_id)
        if not wait_only:
            with _reaching_the_database():
                await DBOS.resume_workflow_async(
                    _workflow_id(run_id, generation), queue_name=_WORKERS_QUEUE if queue else self._executor
                )
        return await self._outcome(run_id, generation)

    async def signal(self, run_id: str, name: str, value: JsonObject) -> None:
        generation = await self._generation(run_id)
        with _reaching_the_database():
            await DBOS.send_async(_workflow_id(run_id, generation), value, name)

    async def forget(self, run_id: str) -> None:
        await self.ready()
        with _reaching_the_database():
            if workflows := await _workflows_of(run_id):
                await DBOS.delete_workflows_async(workflows)

    async def _generation(self, run_id: str) -> int:
        await self.ready()
        with _reaching_the_database():
            found = await _workflows_of(run_id)
        if not found:
            raise NotFound("The database for durable runs does not have this run.")
        return max(int(each.rpartition("#")[2]) for each in found)

    async def _outcome(self, run_id: str, generation: int) -> JsonObject:
        while True:
            with _reaching_the_database():
                handle = await DBOS.retrieve_workflow_async(_workflow_id(run_id, generation))  # type: ignore[var-annotated]
                outcome: JsonObject = await handle.get_result(polling_interval_sec=_POLL_SECONDS)
            if "continue" not in outcome:
                return outcome
            generation += 1

    async def close(self) -> None:
        if self._launched and self._launched.done() and not self._launched.exception():
            with suppress(Exception):
                await asyncio.wait_for(DBOS.delete_queue_async(self._executor), 5)
            await asyncio.to_thread(DBOS.destroy)


def _workflow_id(run_id: str, generation: int) -> str:
    return f"{run_id}#{generation}"


async def _workflows_of(run_id: str) -> list[str]:
    found = await DBOS.list_workflows_async(workflow_id_prefix=f"{run_id}#", load_input=False, load_output=False)
    # SQLite's match ignores case.
    return [each.workflow_id for each in found if each.workflow_id.startswith(f"{run_id}#")]


@contextmanager
def _reaching_the_database() -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        raise Unavailable(
            f"The database for durable runs failed ({type(error).__name__}). When it is back, see agent/status."
        ) from None
