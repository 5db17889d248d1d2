"""What a run does to the world. A crash may repeat any of these, so each first looks at what the session has."""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio
from pydantic import ValidationError

from ullage_protocol import methods
from ullage_protocol.agents import AgentParams, HookAnswer, HookEvent, ToolCall, ToolOutput, ToolParams
from ullage_protocol.base import JsonObject
from ullage_protocol.errors import Cancelled, ModelError, Terminated, UllageError, Unavailable
from ullage_protocol.fitting import FitParams
from ullage_protocol.guards import Direction
from ullage_protocol.sessions import AppendParams, CreateParams
from ullage_server.engine.counting.tokenizer import count_tokens
from ullage_server.engine.formats import FORMATS, format_of, read_usage
from ullage_server.engine.formats.base import Reply
from ullage_server.engine.messages.loose_json import compact
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.messages.view import Part
from ullage_server.engine.session import commands
from ullage_server.engine.session.events import Event
from ullage_server.engine.session.sections import Section
from ullage_server.engine.session.state import Session
from ullage_server.runtime.agents.spec import SPAWN, RunSpec, Tally
from ullage_server.runtime.core.peer import Peer
from ullage_server.runtime.core.ports import Model, Overflow
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases import fitting, sessions
from ullage_server.runtime.usecases.guards import append_mode, screen
from ullage_server.runtime.usecases.summaries import UNKNOWN_WINDOW

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.2
_REPLY_TOKENS = 4096
_OVERFLOW_BUDGETS = (1, 0.7, 0.45)


def key_of(*parts: object) -> str:
    return hashlib.sha256(compact(parts).encode(errors="surrogatepass")).hexdigest()[:24]


def find_model(workspace: Workspace, agent: AgentParams) -> Model:
    models = workspace.preferences().models
    if agent.model not in models:
        raise ModelError(f"The config has no model {agent.model[:60]!r}. It has: {', '.join(models) or 'none'}.")
    return models[agent.model]


async def note_run(workspace: Workspace, run_id: str, **state: object) -> None:
    await workspace.change(run_id, lambda session: {"type": "runNoted", "state": state})


class Actions:
    """For one agent of a run. `session_id` is its own; the run's state is in the session of the topmost."""

    def __init__(self, workspace: Workspace, spec: RunSpec, peer: Peer | None, name: str, session_id: str) -> None:
        self._workspace, self._spec, self._peer = workspace, spec, peer
        self.agent, self.session_id = spec.agents[name], session_id
        self._guarding: JsonObject = {}
        self._printed = "", bytearray()  # the latest command's call, and its output

    async def _read(self, session_id: str, use: Callable[[Session], T]) -> T:
        return await self._workspace.run(lambda: use(self._workspace.sessions.get(session_id)), session_id)

    async def note(self, **state: object) -> None:
        await note_run(self._workspace, self._spec.run_id, **state)

    async def note_spawned(self, child_id: str) -> None:
        await note_run(self._workspace, self.session_id, **{sessions.SPAWNED + child_id: True})

    async def is_cancelled(self) -> bool:
        return await self._read(self._spec.run_id, lambda session: bool(session.run.get("cancelled")))

    async def _stop_if_cancelled(self) -> None:
        with suppress(Unavailable):  # an outage of the store is no reason to drop a call
            if await self.is_cancelled():
                raise Cancelled("cancelled")

    async def _ask(self, peer: Peer, method: str, params: JsonObject) -> Any:
        """A durable run outlives its client, and waits for the next."""
        try:
            return await peer.ask(method, params)
        except UllageError:
            if not peer.has_left():
                raise
        if not self._spec.durable or await self.is_cancelled():
            raise Cancelled("cancelled, because the client has gone")
        peer.is_missed = True
        raise Unavailable("The client has gone.")

    async def unless_cancelled(self, work: Callable[[], Awaitable[T]], seconds: float) -> T:
        """The request to cancel is in the store, so that it reaches a run in any process."""

        async def watch() -> None:
            while True:
                await anyio.sleep(_SECONDS_BETWEEN_LOOKS)
                await self._stop_if_cancelled()

        with anyio.fail_after(seconds):
            await self._stop_if_cancelled()
            try:
                async with anyio.create_task_group() as group:
                    group.start_soon(watch)
                    result = await work()
                    group.cancel_scope.cancel()
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        return result

    def check_config(self) -> None:
        """A config that is being edited is an outage, to be waited out."""
        try:
            self._workspace.preferences()
        except UllageError as error:
            raise Unavailable(error.message) from None

    def tools(self) -> dict[str, ToolParams]:
        offered = {name: each for name, each in self._spec.agents.items() if each.max_depth > 1} or self._spec.agents
        others = "; ".join(f"{name} ({each.description})" for name, each in offered.items())
        fields = {"name": {"type": "string", "enum": list(offered)}, "message": {"type": "string"}}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        spawn = ToolParams(
            name=SPAWN, description=f"Give a task to an agent, and get its answer: {others}", input_schema=schema
        )
        commands = {name: tool.spec for name, tool in self._workspace.preferences().tools.items()}
        known = {**self._spec.client_tools, **commands, SPAWN: spawn}
        return {name: known[name] for name in self.agent.tools if name in known}

    async def start(self, message: str, parent_id: str | None, state: JsonObject) -> None:
        """The guards see the message before it is stored or sent."""
        model = await self._workspace.run(lambda: find_model(self._workspace, self.agent))
        sections, guarding, cwd = dict[str, Section](), dict[str, Any](), None
        if parent_id is not None:
            sections, guarding, cwd = await self._read(
                parent_id, lambda s: (dict(s.sections.current), s.options.guarding, s.conversation.cwd)
            )
        mode = append_mode(self._workspace.preferences(), guarding)
        window = model.window or UNKNOWN_WINDOW
        reply_tokens, shape = model.max_tokens or min(_REPLY_TOKENS, window // 4), FORMATS[model.api]
        tools = [
            shape.tool_definition(tool.name, tool.description, tool.input_schema) for tool in self.tools().values()
        ]
        params = CreateParams(
            session_id=self.session_id,
            request={
                **model.fields(reply_tokens),
                **(shape.tool_fields(tools) if tools else {}),
                shape.messages_key: [shape.user_message(message)],
            },
            system=self.agent.system_prompt or None,
            format=model.api,
            context_window=window,
            reserve_tokens=reply_tokens,
            compaction_enabled=True,
            cwd=cwd,
            guard_appends="reject" if mode == "off" and self.agent.guardrails else mode,
            guards=guarding.get("guards"),
        )
        more: list[Event] = [
            {"type": "sectionSet", "label": label, "content": each.content, "priority": each.priority}
            for label, each in sections.items()
        ]
        await sessions.create(self._workspace, params, [*more, {"type": "runNoted", "state": state}])

    async def hook(self, event: HookEvent, **payload: object) -> str | None:
        """The reason, if a hook skips a tool. The first answer that has an effect ends the round."""
        if self._peer is None:
            return None
        for name in self._spec.hooks:
            hook = self._peer.hooks.get(name)
            if hook is None or event not in hook.events:
                continue
            call = {"name": name, "event": event, "runId": self._spec.run_id, "payload": payload}
            try:
                with anyio.fail_after(self.agent.tool_options.timeout_seconds):
                    given = await self._ask(self._peer, methods.CLIENT_HOOK.name, call)
                answer = HookAnswer.model_validate(given or {})
            except (Cancelled, Unavailable):
                raise
            except (UllageError, ValidationError, TimeoutError) as error:
                cause = error.message if isinstance(error, UllageError) else type(error).__name__
                raise Terminated(f"terminated by hook: {name} failed ({cause})") from None
            if answer.action == "terminate":
                raise Terminated(f"terminated by hook: {answer.reason}")
            if answer.action == "skip" and event == "PreToolExecution":
                return answer.reason
        return None

    async def reply(self, turn: int, spent: JsonObject) -> JsonObject:
        """Fits, and calls the model. `spent` is filled in even if a guard then stops the reply."""
        if self._peer and self._peer.report:
            self._peer.report(f"{self.agent.name}: turn {turn + 1}", None)
        await self._read_guarding()
        await self.hook("LoopIteration", turn=turn)
        (messages, usage, is_finished, _), sent = await self._call_model()
        # Some servers report nothing, and the limits must hold all the same.
        if counted := read_usage(usage):
            sent, written = counted.prompt, counted.output
        else:
            written = await self._workspace.run(lambda: count_tokens(compact(messages), "o200k_base"))
        spent.update(input_tokens=sent, output_tokens=written, model_calls=1)
        screened = await self._screened(messages, "messages", "input")
        return {"messages": screened, "usage": usage, "cutOff": not is_finished}

    async def accept(self, turn: int, reply: JsonObject) -> JsonObject:
        """Stores a reply that the hooks allow, and gives its text and calls."""
        messages, usage = reply["messages"], reply["usage"]
        await self.hook("PostLlmCall", response=messages, usage=usage)
        await self._append(messages, f"reply-{turn}", usage if read_usage(usage) else None)
        shape = await self._read(self.session_id, lambda session: format_of(session.conversation))
        parts = [part for message in messages for part in shape.entry(message).view.parts]
        calls = [
            {"id": p.call_id, "name": p.name, "arguments": p.arguments if p.text else {}}
            for p in parts
            if p.kind == "call"
        ]
        return {"text": "".join(part.text for part in parts if part.kind == "text"), "calls": calls}

    async def _call_model(self) -> tuple[Reply, int]:
        model, budget = find_model(self._workspace, self.agent), None
        for share in _OVERFLOW_BUDGETS:
            fitted = await fitting.fit(
                self._workspace, FitParams(session_id=self.session_id, budget=budget and int(budget * share))
            )
            await anyio.lowlevel.checkpoint_if_cancelled()  # a fit that has stored something ends in spite of it
            budget = budget or fitted.tokens_after
            if fitted.tokens_after < fitted.tokens_before:
                await self.hook("ContextCompaction", oldTokens=fitted.tokens_before, newTokens=fitted.tokens_after)
            await self.hook("PreLlmCall", request=fitted.request)
            assert isinstance(fitted.request, dict)
            with suppress(Overflow):  # the window in the config is too large
                return await model.send(fitted.request), fitted.tokens_after
        raise ModelError(f"The request overflows {self.agent.model}'s window. Set its context_window in the config.")

    async def _read_guarding(self) -> None:
        """Before a call, so that nothing between its answer and the step's record needs the store."""
        self._guarding = await self._read(self.session_id, lambda session: session.options.guarding)

    async def _screened(self, value: T, name: str, direction: Direction) -> T:
        workspace = self._workspace
        return await workspace.run(lambda: screen(workspace.preferences(), self._guarding, value, name, direction)[0])

    async def _append(self, messages: list[JsonObject], key: str, usage: JsonObject | None = None) -> None:
        if not await self._read(self.session_id, lambda session: key in session.receipts.recent):
            await sessions.append(
                self._workspace,
                AppendParams(session_id=self.session_id, messages=messages, usage=usage, idempotency_key=key),
            )

    def objection(self, call: JsonObject) -> str | None:
        """Why the call cannot be made."""
        import jsonschema
        import referencing

        tool = self.tools().get(call["name"])
        if tool is None:
            return f"tool not found: {call['name']}"
        if call["arguments"] is None:
            return "invalid input: the arguments are not a JSON object"
        # An empty registry, so that no reference is ever fetched.
        validator = jsonschema.Draft202012Validator(tool.input_schema, registry=referencing.Registry())
        try:
            fault = jsonschema.exceptions.best_match(validator.iter_errors(call["arguments"]))
        except Exception:
            return "execution failed: the tool's input schema is unusable"
        return f"invalid input: {fault.json_path}: {fault.message[:300]}" if fault else None

    def tool_call(self, call: JsonObject, turn: int, position: int) -> ToolCall:
        key = key_of(self.session_id, self._spec.deadline, turn, position)  # an id can be used again
        return ToolCall(
            run_id=self._spec.run_id, call_id=key, name=call["name"], arguments=call["arguments"], idempotency_key=key
        )

    async def announce(self, call: ToolCall) -> None:
        await self.note(waitingFor=call.to_wire())
        if self._peer:
            self._peer.notify(methods.AGENT_WAITING.name, call.to_wire())

    async def run_tool(self, call: ToolCall, spent: JsonObject) -> JsonObject:
        await self._read_guarding()
        return await self._screened_result(await self._output(call))

    async def _output(self, call: ToolCall) -> ToolOutput:
        preferences = self._workspace.preferences()
        if command := preferences.tools.get(call.name):
            self._printed = call.call_id, bytearray()
            return await preferences.sandbox.run(command.command, call, self._printed[1])
        if self._peer is None:
            raise UllageError("no client is connected")
        try:
            return ToolOutput.model_validate(await self._ask(self._peer, methods.CLIENT_TOOL.name, call.to_wire()))
        except ValidationError:
            raise UllageError("the client's answer has no `content`") from None

    def printed_by(self, call: ToolCall) -> str:
        """What its command had printed when it was stopped."""
        return self._printed[1].decode(errors="replace") if self._printed[0] == call.call_id else ""

    async def result_of(self, output: ToolOutput) -> JsonObject:
        await self._read_guarding()
        return await self._screened_result(output)

    async def _screened_result(self, output: ToolOutput) -> JsonObject:
        text = output.content if isinstance(output.content, str) else compact(output.content)
        text = await self._screened(text, "content", "toolResult")
        return ToolOutput(content=text, is_error=output.is_error).to_wire()

    async def record_results(self, turn: int, calls: list[JsonObject], results: list[JsonObject]) -> None:
        shape = await self._read(self.session_id, lambda session: format_of(session.conversation))
        parts = [
            Part("result", result["content"] or "(no output)", call_id=call["id"], is_error=result["isError"])
            for call, result in zip(calls, results, strict=True)
        ]
        await self._append(shape.result_messages(parts), f"results-{turn}")

    async def charge(self, parent_id: str, tally: Tally) -> None:
        """To the parent's bill, not to its window."""
        key, spent = key_of(self.session_id, self._spec.deadline), Usage(tally.input_tokens, tally.output_tokens)
        plan = partial(commands.charged, key=key, calls=tally.model_calls, spent=spent)
        await self._workspace.run(lambda: self._workspace.sessions.commit(parent_id, plan, revises=False), parent_id)
