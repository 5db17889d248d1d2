"""The rows in which `context/prepare` keeps its records. A store that fails costs nothing until the daemon ends."""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from ullage_protocol.errors import UllageError
from ullage_server.runtime.core.ports import Row, RowStore

T = TypeVar("T")
_Id = tuple[str, str]  # a session, and a row's name in it

_MOST_BYTES = 32 * 1024 * 1024
_BYTES_OF_A_ROW = 600  # beside its data
# A store that takes this long to fail is left alone for a while, so that it does not hold up every call.
_SLOW_SECONDS, _PAUSE_SECONDS = 1, 30


class Rows:
    """Holds the latest rows in memory too. Those that are stored are read from there only while the store fails."""

    def __init__(self, store: Callable[[], RowStore | None]) -> None:
        self._store, self._lock = store, threading.Lock()
        self._rows: OrderedDict[_Id, Row] = OrderedDict()
        self._by_key: dict[str, set[_Id]] = {}
        self._unsaved: dict[str, set[str]] = {}  # names, by session
        self._size, self._paused_until = 0, 0.0
        self._salt = secrets.token_hex(16)
        self.failure: str | None = None  # why the latest write, or a read since then, did not reach the store

    def _try(self, work: Callable[[RowStore], T]) -> T | None:
        if (store := self._store()) is None or (start := time.monotonic()) < self._paused_until:
            return None
        try:
            return work(store)
        except UllageError as error:
            self.failure = error.message
            self._paused_until = time.monotonic() + _PAUSE_SECONDS * (time.monotonic() - start > _SLOW_SECONDS)
            return None

    def salt(self) -> str:
        """The store's own, so that nobody can test a guess against its hashes elsewhere."""
        self._salt = self._try(lambda store: store.salt(self._salt)) or self._salt
        return self._salt

    def may_have_any(self) -> bool:
        """Ask before a search that must not make a store where there is none."""
        return bool(self._rows) or bool((store := self._store()) and store.exists())

    def find(self, keys: Collection[str]) -> list[Row]:
        stored = self._try(lambda store: store.find(keys))
        with self._lock:
            ids = {each for key in keys for each in self._by_key.get(key, ())}
            # The store may have a later tip for a session, under another key.
            tips = [each for each in ids if each[1] in self._unsaved.get(each[0], ())] if stored is not None else []
        for session_id, name in tips:
            self.get(session_id, name)
        return [row for row in self._merged(stored, ids) if row.key in keys or row.loose_key in keys]

    def get(self, session_id: str, name: str) -> Row | None:
        stored = self._try(lambda store: store.get(session_id, name))
        return next(iter(self._merged(stored, [(session_id, name)])), None)

    def named(self, name: str) -> list[Row]:
        """Of every session. It fails if the store does, since a partial list would mislead."""
        store = self._store()
        with self._lock:
            ids = [each for each in self._rows if each[1] == name]
        return self._merged(store.named(name) if store else None, ids)

    def _merged(self, stored: list[Row] | None, ids: Iterable[_Id]) -> list[Row]:
        with self._lock:
            own = (each for each in ids if stored is None or each[1] in self._unsaved.get(each[0], ()))
            rows = {each: self._rows[each] for each in own if each in self._rows}
            for row in stored or ():
                if (mine := rows.get(row[:2])) is None or mine.at < row.at:
                    rows[row[:2]] = row
                    self._unsaved.get(row.session_id, set()).discard(row.name)
            for row in rows.values():
                self._keep(row)
        return list(rows.values())

    def put(self, rows: list[Row], *, is_lasting: bool = True) -> None:
        """Rows of one session. Without `is_lasting` they stay in memory, until a later write takes them along."""
        session_id = rows[0].session_id
        with self._lock:
            for row in rows:
                self._keep(row)
                self._unsaved.setdefault(session_id, set()).add(row.name)
            waiting = [self._rows[session_id, name] for name in self._unsaved[session_id]]

        def write(store: RowStore) -> bool:
            store.put(waiting)
            return True

        if is_lasting and self._try(write):
            with self._lock:
                self.failure = None
                for row in (each for each in waiting if self._rows.get(each[:2]) is each):
                    self._unsaved.get(session_id, set()).discard(row.name)
                if not self._unsaved.get(session_id):
                    self._unsaved.pop(session_id, None)

    def delete(self, session_id: str) -> None:
        if store := self._store():
            store.delete(session_id)
        with self._lock:
            for each in [each for each in self._rows if each[0] == session_id]:
                self._drop(each)

    def _keep(self, row: Row) -> None:
        self._unindex(self._rows.pop(row[:2], None))
        self._rows[row[:2]] = row
        self._size += len(row.data) + _BYTES_OF_A_ROW
        for key in filter(None, (row.key, row.loose_key)):
            self._by_key.setdefault(key, set()).add(row[:2])
        while self._size > _MOST_BYTES and len(self._rows) > 1:
            self._drop(next(iter(self._rows)))

    def _drop(self, each: _Id) -> None:
        self._unindex(self._rows.pop(each))
        self._unsaved.get(each[0], set()).discard(each[1])
        if not self._unsaved.get(each[0]):
            self._unsaved.pop(each[0], None)

    def _unindex(self, row: Row | None) -> None:
        if row:
            self._size -= len(row.data) + _BYTES_OF_A_ROW
            for key in filter(None, {row.key, row.loose_key}):
                self._by_key[key].discard(row[:2])
                if not self._by_key[key]:
                    del self._by_key[key]
