"""Keys that travel in a request's body, such as the token of an MCP server that the provider is to call."""

import re
from collections.abc import Callable
from typing import Any

from ullage_protocol.base import JsonObject

_HOLDS_KEYS = re.compile(r"(authorization(_?token)?|authentication|(api|access)_?key|headers)$", re.IGNORECASE)
# In a schema, the names under these are a tool's arguments.
_SCHEMA_NAMES = ("properties", "$defs", "definitions")


class BodyKeys:
    """Takes the keys out of one request's fields, so that they are not stored, and puts them back for sending."""

    def __init__(self) -> None:
        self._by_placeholder: dict[str, str] = {}
        self._field_names: list[str] = []

    def take_from(self, fields: JsonObject) -> JsonObject:
        hidden = {name: _map_keys(name, value, self._hide) for name, value in fields.items()}
        self._field_names = [name for name in fields if hidden[name] != fields[name]] if self._by_placeholder else []
        return hidden

    def put_into(self, request: JsonObject) -> JsonObject:
        names = (name for name in self._field_names if name in request)
        return request | {name: _map_keys(name, request[name], self._show) for name in names}

    def _hide(self, key: str) -> str:
        placeholder = f"[key {len(self._by_placeholder) + 1}, not stored]"
        self._by_placeholder[placeholder] = key
        return placeholder

    def _show(self, placeholder: str) -> str:
        return self._by_placeholder.get(placeholder, placeholder)


def _map_keys(name: str, value: Any, change: Callable[[str], str], is_key: bool = False) -> Any:
    is_key = is_key or _HOLDS_KEYS.search(name) is not None
    if isinstance(value, list):
        return [_map_keys(name, item, change, is_key) for item in value]
    if isinstance(value, dict) and name not in _SCHEMA_NAMES:
        return {inner: _map_keys(inner, item, change, is_key) for inner, item in value.items()}
    return change(value) if is_key and isinstance(value, str) else value
