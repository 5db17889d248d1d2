"""Where a conversation's messages stand in the text of its file."""

import json
import re
from functools import cached_property
from typing import Any

from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.requests import Request
from ullage_server.engine.guards.directions import flow_at
from ullage_server.engine.json_places import JsonPlaces, JsonText, Path
from ullage_server.engine.messages.conversation import Conversation, Entry
from ullage_server.engine.transcripts.saved_requests import find_request, with_request

_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


def _path_to(wanted: Any, value: Any) -> Path | None:
    if value is wanted:
        return ()
    for key, item in value.items() if isinstance(value, dict) else ():
        if (path := _path_to(wanted, item)) is not None:
            return (key, *path)
    return None


class MessagePlaces:
    """Finds the message at an offset in a file, and the offset of a message."""

    def __init__(self, text: str, conversation: Conversation) -> None:
        self._places, self._conversation = JsonPlaces(text), conversation
        # A log of requests is read as its last one.
        self._record: JsonText | None = self._places.at(len(text.rstrip()) - 1)
        value = self._record.value if self._record else None
        self._request = find_request(value) if conversation.kind == "request" or conversation.imported else None

    @property
    def is_editable(self) -> bool:
        """Whether the file is one request, which an edited request can replace."""
        return self._request is not None and self._places.whole is not None and self._conversation.kind == "request"

    @property
    def start(self) -> int:
        """Of what was counted."""
        return self._record.start if self._record and self._request is not None and not self._places.whole else 0

    @cached_property
    def _request_path(self) -> Path:
        return (_path_to(self._request, self._record.value) if self._record else None) or ()

    @cached_property
    def _starts(self) -> dict[Path, int]:
        return {token.path: token.start for token in reversed(self._record.tokens)} if self._record else {}

    def _listed(self) -> tuple[Path, int]:
        """The path of the list of messages, and how many it has before the first entry."""
        if not isinstance(self._request, dict):
            return self._request_path, 0
        key = format_of(self._conversation).messages_key
        count = len(self._request[key]) if isinstance(self._request.get(key), list) else 0
        return (*self._request_path, key), max(0, count - len(self._conversation.entries))

    def start_of(self, path_in_request: str, line: int | None) -> int:
        """Of a lint problem."""
        if self._request is not None:
            path = (*self._request_path, *(key or int(index) for key, index in _STEP.findall(path_in_request)))
            return next((self._starts[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self._starts), 0)
        if line is not None and self._places.whole:
            return self._starts.get((line - 1,), 0)  # a transcript as an array
        starts = self._places.line_starts
        return starts[line - 1] if line and self._places.at(starts[line - 1]) else 0

    def entry_at(self, offset: int) -> Entry | None:
        entries, record = self._conversation.entries, self._places.at(offset)
        if record is None:
            return None
        if self._request is not None:
            listed, skipped = self._listed()
            index = self._step_into(listed, offset)
            return entries[index - skipped] if isinstance(index, int) and 0 <= index - skipped < len(entries) else None
        path = record.path_at(offset) if self._places.whole else ()
        index = path[0] if path else None
        line = index + 1 if isinstance(index, int) else self._places.line_of(offset) + 1
        return next((entry for entry in entries if line == entry.line or line in entry.more_lines), None)

    def field_at(self, offset: int) -> str | int | None:
        """The key of the request's own field."""
        return self._step_into(self._request_path, offset) if self._request is not None else None

    def _step_into(self, holder: Path, offset: int) -> str | int | None:
        path = self._record.path_at(offset) if self._record and self._places.at(offset) is self._record else ()
        return path[len(holder)] if len(path) > len(holder) and path[: len(holder)] == holder else None

    def is_signed(self, offset: int) -> bool:
        record = self._places.at(offset)
        token = next(record.tokens_in(offset, record.end), None) if record else None
        flow = flow_at(record.value, token.path) if record and token else None
        return bool(flow and flow.is_signed)

    def text_with(self, request: Request) -> str:
        """The file with `request` in place of its own, laid out as it was."""
        text, value = self._places.text, self._record.value if self._record and self.is_editable else None
        indent = re.search(r"\n([ \t]+)\S", text)

        def replaced(holder: Any, path: Path) -> Any:
            if path:
                return {**holder, path[0]: replaced(holder[path[0]], path[1:])}
            return with_request(holder, request)

        if value is None:
            written = json.dumps(request, indent=indent[1] if indent else 2, ensure_ascii=text.isascii()) + "\n"
        else:
            new = replaced(value, self._request_path)
            written = json.dumps(new, indent=indent[1] if indent else None, ensure_ascii=text.isascii())
            written += "\n" if text.endswith("\n") else ""
        written = written.encode(errors="backslashreplace").decode()  # a lone surrogate stays an escape
        return written.replace("\n", "\r\n") if "\r\n" in text else written
