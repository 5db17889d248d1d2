"""A Python function as a tool for sub-agents."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, create_model
from pydantic_core import to_jsonable_python

from ullage_client.connection import Json

# A parameter of this name gets the call's key, and is not shown to the model.
_KEY = "idempotency_key"


class Tool:
    """Its name, docstring and annotations describe it to the model."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        parameters = dict(inspect.signature(function, eval_str=True).parameters)
        self._takes_key = parameters.pop(_KEY, None) is not None
        fields: dict[str, Any] = {
            name: (
                Any if each.annotation is each.empty else each.annotation,
                ... if each.default is each.empty else each.default,
            )
            for name, each in parameters.items()
        }
        self._arguments = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)

    @property
    def registration(self) -> Json:
        schema = self._arguments.model_json_schema()
        return {
            "name": self.function.__name__,
            "description": inspect.getdoc(self.function) or "",
            "inputSchema": schema,
        }

    def arguments(self, call: Json) -> Json:
        key = {_KEY: call["idempotencyKey"]} if self._takes_key else {}
        return {**dict(self._arguments.model_validate(call["arguments"])), **key}


def answer(value: object) -> Json:
    """An exception is the model's to read, since it may be able to do better."""
    if isinstance(value, Exception):
        return {"content": f"execution failed: {type(value).__name__}: {value}", "isError": True}
    return {"content": value if isinstance(value, str) else to_jsonable_python(value, fallback=str)}
