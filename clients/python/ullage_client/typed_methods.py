"""One typed attribute for each entry of the method table, shared by both clients."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, Self, overload

from pydantic import ValidationError

from ullage_protocol import methods
from ullage_protocol.base import JsonObject, explain
from ullage_protocol.errors import InvalidParams
from ullage_protocol.methods import Method, P, R

if TYPE_CHECKING:
    from ullage_client.async_client import AsyncClient
    from ullage_client.sync_client import Client


class Typed(Generic[P, R]):
    """Takes the keyword arguments of a method's params model, and gives its result model."""

    def __init__(self, method: Method[P, R]) -> None:
        self.method = method

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...
    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: "TypedMethods | None", owner: type) -> object:
        if client is None:
            return self

        def call(**arguments: object) -> object:
            return client._call_typed(self.method, self._params(arguments))

        call.__doc__ = self.method.summary
        return call

    def _params(self, arguments: JsonObject) -> JsonObject:
        try:
            return self.method.params_model(**arguments).to_wire()
        except ValidationError as error:
            raise InvalidParams(f"{self.method.name}: {explain(error)}") from None


class TypedMethods(ABC):
    @abstractmethod
    def _call_typed(self, method: Method[..., R], params: JsonObject) -> R | Coroutine[Any, Any, R]: ...

    agent_register = Typed(methods.AGENT_REGISTER)
    agent_list = Typed(methods.AGENT_LIST)
    agent_run = Typed(methods.AGENT_RUN)
    agent_run_many = Typed(methods.AGENT_RUN_MANY)
    agent_status = Typed(methods.AGENT_STATUS)
    agent_signal = Typed(methods.AGENT_SIGNAL)
    agent_cancel = Typed(methods.AGENT_CANCEL)
    agent_resume = Typed(methods.AGENT_RESUME)
    tool_register = Typed(methods.TOOL_REGISTER)
    hook_register = Typed(methods.HOOK_REGISTER)
    session_copy = Typed(methods.SESSION_COPY)
    context_count = Typed(methods.CONTEXT_COUNT)
    context_snapshot = Typed(methods.CONTEXT_SNAPSHOT)
    context_report = Typed(methods.CONTEXT_REPORT)
    context_subscribe = Typed(methods.CONTEXT_SUBSCRIBE)
    context_unsubscribe = Typed(methods.CONTEXT_UNSUBSCRIBE)
    context_prepare = Typed(methods.CONTEXT_PREPARE)
    context_observe = Typed(methods.CONTEXT_OBSERVE)
    context_unfitted = Typed(methods.CONTEXT_UNFITTED)
    context_seen = Typed(methods.CONTEXT_SEEN)
    context_replay = Typed(methods.CONTEXT_REPLAY)
    recall_tool = Typed(methods.RECALL_TOOL)
    recall_answer = Typed(methods.RECALL_ANSWER)
    context_digest = Typed(methods.CONTEXT_DIGEST)
    context_lint = Typed(methods.CONTEXT_LINT)
    context_fit = Typed(methods.CONTEXT_FIT)
    context_compact = Typed(methods.CONTEXT_COMPACT)
    context_pin = Typed(methods.CONTEXT_PIN)
    context_recall = Typed(methods.CONTEXT_RECALL)
    daemon_status = Typed(methods.DAEMON_STATUS)
    daemon_stop = Typed(methods.DAEMON_STOP)
    guard_check = Typed(methods.GUARD_CHECK)
    inject_add = Typed(methods.INJECT_ADD)
    inject_check = Typed(methods.INJECT_CHECK)
    inject_remove = Typed(methods.INJECT_REMOVE)
    section_set = Typed(methods.SECTION_SET)
    section_render = Typed(methods.SECTION_RENDER)
    section_remove = Typed(methods.SECTION_REMOVE)
    session_create = Typed(methods.SESSION_CREATE)
    session_append = Typed(methods.SESSION_APPEND)
    session_get = Typed(methods.SESSION_GET)
    session_update = Typed(methods.SESSION_UPDATE)
    session_save = Typed(methods.SESSION_SAVE)
    session_load = Typed(methods.SESSION_LOAD)
    session_list = Typed(methods.SESSION_LIST)
    session_undo = Typed(methods.SESSION_UNDO)
    session_delete = Typed(methods.SESSION_DELETE)
