"""Asks a local model server for a model's window. The twin of the TypeScript client's windows.ts."""

import json
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from ullage_protocol import routes as table
from ullage_protocol.base import JsonObject
from ullage_protocol.settings import MAX_TOKENS

_MAX_REMEMBERED = 1000
_KEEP_AWAY = (401, 429)
_STARTING = 503


class Probe(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    body: JsonObject | None
    seconds: float


# Blocks for the status and the body. Raises `TimeoutError` if the server is slow, and anything else if it is down.
SendProbe = Callable[[Probe], tuple[int, bytes]]


@dataclass
class _Memory:
    window: int | None = None
    source: JsonObject | None = None
    expiry: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def lifetime(self) -> float:
        return table.MEMORY_SECONDS["answered" if self.source else "none"]


class Windows:
    """Remembers what each server said of each model. Threads may share it."""

    def __init__(self, send: SendProbe) -> None:
        self._send = send
        self._memories: dict[tuple[str, str, str], _Memory] = {}

    def find(self, url: str, headers: Mapping[str, str], request: JsonObject, *, afresh: bool) -> int | None:
        """The window for this call. It may block, and never fails."""
        root, model = _root_of(url), request.get("model") or ""
        # A request with no messages tells Ollama to load or unload a model.
        if root is None or not isinstance(model, str) or request.get("messages") == []:
            return None
        if len(self._memories) >= _MAX_REMEMBERED:
            self._memories.clear()
        chosen = _pick(request, f"{table.LOAD_OPTIONS}.{table.WINDOW_OPTION}")
        memory = self._memories.setdefault((root, model, str(chosen)), _Memory())
        with memory.lock:
            if afresh or time.monotonic() >= memory.expiry:
                inquiry = _Inquiry(self._send, root, headers, model, request)
                try:
                    seconds = inquiry.update(memory)
                except Exception as error:
                    is_down = not inquiry.has_heard and not isinstance(error, TimeoutError)
                    seconds = table.MEMORY_SECONDS["down"] if is_down else memory.lifetime
                memory.expiry = time.monotonic() + seconds
            return memory.window


def _root_of(url: str) -> str | None:
    parts = urlsplit(url)
    host, match = f".{parts.hostname}".rstrip("."), re.search(table.LOCAL_PATH, parts.path)
    if not match or any(host.endswith(f".{domain}") for domain in table.HOSTED_DOMAINS):
        return None
    return f"{parts.scheme}://{parts.netloc}{parts.path[: match.start()]}"


class _Inquiry:
    """One round of questions to one server."""

    def __init__(self, send: SendProbe, root: str, headers: Mapping[str, str], model: str, request: JsonObject) -> None:
        self._send, self._root, self._model, self._request = send, root, model, request
        self._headers = {name: value for name, value in headers.items() if not re.search(table.BODY_HEADER, name)}
        self._answers: dict[str, Any] = {}
        self._is_unwelcome = self.has_heard = False

    def update(self, memory: _Memory) -> float:
        """Gives the seconds for which the memory now holds."""
        for source in sorted(table.WINDOW_SOURCES, key=lambda each: each is not memory.source):
            window, is_new = self._window(source), source is not memory.source
            answer = self._get(source["path"])
            has_list = isinstance(answer, dict) and isinstance(answer.get(source["entries"].split(".")[0]), list)
            if not window and not (source["onDemand"] and has_list):
                continue
            memory.source, memory.window = source, None if is_new else memory.window
            # Even a loaded model is loaded if its window is news, because another program may have chosen that.
            if source["load"] and (is_new or (memory.window and window != memory.window)):
                window = self._load(source)
            memory.window = window or memory.window
            # This call will load the model, so the next can learn its window.
            return 0 if is_new and not window else memory.lifetime
        memory.window = None
        return memory.lifetime

    def _window(self, source: JsonObject) -> int | None:
        names = (self._model.lower(), self._model.lower() + table.DEFAULT_TAG)
        for entry in _pick(self._get(source["path"]), source["entries"]):
            if not source["name"] or any(str(name).lower() in names for name in _pick(entry, source["name"])):
                for figure in _pick(entry, source["figure"]):
                    if type(figure) is int and 0 < figure <= MAX_TOKENS:
                        return figure
        return None

    def _load(self, source: JsonObject) -> int | None:
        """Loads the model as the call itself is about to. No text goes with it, because no guard has run yet."""
        given = self._request.get(table.LOAD_OPTIONS)
        items = given.items() if isinstance(given, dict) else ()
        options = {name: value for name, value in items if isinstance(value, int | float)}
        body = {"model": self._model, table.LOAD_OPTIONS: options}
        self._send(Probe("POST", self._root + source["load"], self._headers, body, table.PROBE_SECONDS["load"]))
        self._answers.clear()
        return self._window(source)

    def _get(self, path: str) -> Any:
        if path not in self._answers and not self._is_unwelcome:
            url = self._root + path.replace("{model}", quote(self._model, safe=""))
            status, body = self._send(Probe("GET", url, self._headers, None, table.PROBE_SECONDS["ask"]))
            if status == _STARTING:
                raise ConnectionError
            self.has_heard, self._is_unwelcome = True, status in _KEEP_AWAY
            try:
                self._answers[path] = json.loads(body) if status == 200 else None
            except ValueError:
                self._answers[path] = None
        return self._answers.get(path)


def _pick(value: Any, keys: str) -> list[Any]:
    found = [value]
    for key in filter(None, keys.split(".")):
        children = [each[key] for each in found if isinstance(each, dict) and key in each]
        found = [item for child in children for item in (child if isinstance(child, list) else [child])]
    return found
