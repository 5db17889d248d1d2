"""Sessions that last as long as the process."""

import threading
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import Unavailable
from ullage_server.engine.session.events import Record
from ullage_server.runtime.core.ports import Index, Stale, Store, Stored, id_is_taken, no_such_session


class _Cursor(NamedTuple):
    """How many records a reader has seen."""

    records: list[Record]  # by identity: a session made again under the same id has another list
    length: int


class MemoryStore(Store):
    location = "memory"

    def __init__(self) -> None:
        self._sessions: dict[str, list[Record]] = {}
        self._lock = threading.Lock()

    def _records(self, session_id: str) -> list[Record]:
        if session_id not in self._sessions:
            raise no_such_session(session_id)
        return self._sessions[session_id]

    def create(self, session_id: str, records: Sequence[Record]) -> Stored:
        with self._lock:
            if session_id in self._sessions:
                raise id_is_taken(session_id)
            held = self._sessions[session_id] = list(records)
            return Stored([], _Cursor(held, len(held)), 0, from_start=False)

    def append(self, session_id: str, cursor: _Cursor, record: Record) -> Stored:
        with self._lock:
            held = self._records(session_id)
            if cursor.records is not held or cursor.length != len(held):
                raise Stale
            held.append(record)
            return Stored([], _Cursor(held, len(held)), 0, from_start=False)

    def read(self, session_id: str) -> Stored:
        with self._lock:
            held = self._records(session_id)
            return Stored(list(held), _Cursor(held, len(held)), 0, from_start=True)

    def read_after(self, session_id: str, cursor: _Cursor) -> Stored | None:
        with self._lock:
            held = self._records(session_id)
            return Stored(held[cursor.length :], _Cursor(held, len(held)), 0, False) if cursor.records is held else None

    def read_checkpoint(self, session_id: str, *, is_thorough: bool) -> None:
        """Its records have no size, so no checkpoint is ever due."""

    def is_at_end(self, session_id: str, cursor: _Cursor) -> bool:
        return self._sessions.get(session_id) is cursor.records and len(cursor.records) == cursor.length

    def salvage(self, session_id: str) -> Stored:
        return self.read(session_id)

    def record(self, session_id: str, sequence: int) -> Record:
        return self._records(session_id)[sequence - 1]

    def write_checkpoint(self, session_id: str, cursor: _Cursor, state: JsonObject) -> int:
        return 0

    def index(self, session_id: str) -> Index:
        raise Unavailable("A store in memory has no index.")

    def save(self, session_id: str) -> None:
        self._records(session_id)

    def written_at(self, session_id: str) -> float:
        return datetime.fromisoformat(self._records(session_id)[-1].at).timestamp()

    def ids(self) -> list[str]:
        with self._lock:
            return sorted(self._sessions)

    def delete(self, session_id: str) -> None:
        with self._lock:
            self._records(session_id)
            del self._sessions[session_id]
