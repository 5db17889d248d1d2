"""Runs one request: checks its parameters, reports its progress, and keeps users' text out of failures."""

import asyncio
import difflib
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from ullage_protocol import errors
from ullage_protocol.base import JsonObject, Params, explain
from ullage_protocol.errors import InvalidParams, UllageError
from ullage_protocol.methods import Method
from ullage_server.runtime.core.work import reporter

Handler = Callable[[Any], Awaitable[Any]]
Notify = Callable[[str, JsonObject], None]

CANCELLED: JsonObject = {
    "error": {"code": errors.CANCELLED, "message": "The request was cancelled, and changed nothing."}
}


async def outcome_of(method: Method[..., Any], handler: Handler, raw: Any, notify: Notify) -> JsonObject:
    """The `result` or `error` member of the reply."""
    try:
        params = _validated(method, raw)
        with _progress(params.work_done_token, method.name, notify):
            return {"result": await handler(params)}
    except UllageError as error:
        return {"error": error.to_wire()}
    except Exception as error:
        return {"error": internal_error(method.name, error).to_wire()}


def _validated(method: Method[..., Any], raw: Any) -> Params:
    if raw is None or raw == []:
        raw = {}
    if not isinstance(raw, dict):
        raise InvalidParams(f"{method.name} takes its parameters by name, in an object.")
    try:
        return method.params_model.model_validate(raw, by_name=False)
    except ValidationError as error:
        known = [field.alias or name for name, field in method.params_model.model_fields.items()]
        unknown = [key[:60] for key in list(raw)[:20] if key not in known]
        close = [match for key in unknown for match in difflib.get_close_matches(key, known, 1)]
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InvalidParams(f"Invalid parameters for {method.name}: {explain(error)}.{hint}") from None


def internal_error(method_name: str, error: BaseException) -> UllageError:
    """Says where the fault is, for a bug report, but not what the exception says, which may quote a user."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "ullage_" in frame.filename] or frames
    place = f" at {own[-1].filename.rpartition('ullage_')[2]}:{own[-1].lineno}" if own else ""
    message = f"Internal error in {method_name}: {type(error).__name__}{place}. Please report it."
    print(f"ullage: {message}", file=sys.stderr, flush=True)
    return UllageError(message)


@contextmanager
def _progress(token: int | str | None, title: str, notify: Notify) -> Iterator[None]:
    if token is None:
        yield
        return
    loop = asyncio.get_running_loop()

    def send(value: JsonObject) -> None:
        notify("$/progress", {"token": token, "value": value})

    def report(message: str, percentage: int | None) -> None:
        share = {} if percentage is None else {"percentage": percentage}
        loop.call_soon_threadsafe(send, {"kind": "report", "message": message, **share})

    reporter.set(report)
    send({"kind": "begin", "title": title, "cancellable": True})
    try:
        yield
    finally:
        send({"kind": "end"})
