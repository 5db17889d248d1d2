"""Sessions in memory, kept in step with a store that other daemons also write."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ullage_protocol.errors import Cancelled, UllageError, Unreadable, Unwritable
from ullage_server.engine.formats import format_of
from ullage_server.engine.messages.loose_json import as_object
from ullage_server.engine.session.archive import NeedsWholeHistory
from ullage_server.engine.session.checkpoint import checkpoint_of, restored
from ullage_server.engine.session.events import KINDS, Event, Record, fault_in
from ullage_server.engine.session.indexing import IndexRow, rows_of
from ullage_server.engine.session.state import Session
from ullage_server.runtime.core import followed
from ullage_server.runtime.core.ports import Preferences, Stale, Store, Stored
from ullage_server.runtime.core.stored_messages import StoredMessages
from ullage_server.runtime.core.windows import Windows
from ullage_server.runtime.core.work import mark_committed, report_and_check_cancel

# A checkpoint is due once the records since the last one take this much, and a quarter as much as that checkpoint.
_LEAST_BYTES_BETWEEN_CHECKPOINTS = 256 * 1024


@dataclass
class _Hot:
    session: Session
    # Those since the checkpoint. They share their messages with the session, and can mend a journal that is damaged.
    records: list[Record] = field(default_factory=list)
    cursor: Any = None
    records_size: int = 0
    checkpoint_size: int = 0
    failed_at_size: int = 0  # of the records, when a checkpoint could not be written


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def fold(session: Session, records: Sequence[Record]) -> Session:
    for done, record in enumerate(records):
        report_and_check_cancel("Loading the session", done, len(records))
        kind, where = as_object(record.event).get("type"), f"Event {record.sequence} of session {session.id}"
        if isinstance(kind, str) and kind not in KINDS:
            raise Unreadable(f"{where} is of a kind that this release does not know. Upgrade ullage.")
        try:
            session.apply(record)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = fault_in(record.event) or f"ullage failed on it with {type(error).__name__}; please report that"
            raise Unreadable(f"{where} cannot be read: {cause}. The stored session was left as it is.") from None
    return session


def record_for(session: Session, event: Event, revision: int) -> Record:
    return Record(session.version.sequence + 1, revision, now(), event)


class SessionCache:
    """The sessions used most recently. It blocks, and its callers queue by session, so only the table needs a lock."""

    def __init__(
        self, store: Store, preferences: Callable[[], Preferences], count: Callable[[Session], object], windows: Windows
    ) -> None:
        self._store, self._preferences, self._count = store, preferences, count
        self._windows = windows
        self._hot: OrderedDict[str, _Hot] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._hot)

    def get(self, session_id: str, *, afresh: bool = False) -> Session:
        """`afresh` checks all that is stored, not just what is new."""
        if self._windows.follows(session_id):
            return followed.session_of(self._windows, session_id, needs_messages=True)
        return self._refresh(session_id, afresh=afresh).session

    def read_apart(self, session_id: str) -> Session:
        """A copy of its own, for a caller that has not waited its turn."""
        hot = self._open(session_id, [], is_thorough=False)
        self._checkpoint_if_due(hot)
        return hot.session

    def if_current(self, session_id: str) -> Session | None:
        """Never waits. None unless the session is hot, and nobody has written to it since."""
        hot = self._hot.get(session_id)
        if hot is None or not self._store.is_at_end(session_id, hot.cursor):
            return None
        with self._lock, suppress(KeyError):
            self._hot.move_to_end(session_id)
        return hot.session

    def forget(self, session_id: str) -> None:
        with self._lock:
            self._hot.pop(session_id, None)

    def create(self, session: Session, records: Sequence[Record]) -> None:
        """`session` is `records`, already folded."""
        report_and_check_cancel()
        stored = self._store.create(session.id, records)
        mark_committed()
        hot = _Hot(session, list(records), stored.cursor, stored.size)
        self._checkpoint_if_due(hot)
        self._keep(hot)

    def records_of(self, session_id: str) -> Sequence[Record]:
        return self._store.read(session_id).records

    def save(self, session_id: str) -> str | None:
        """Gives the path of the backup, if the store has one."""
        self._refresh(session_id, afresh=True)
        path = self._store.save(session_id)
        hot = self._refresh(session_id, afresh=True)
        if hot.records and (hot.checkpoint_size or hot.records_size > _LEAST_BYTES_BETWEEN_CHECKPOINTS / 4):
            self._checkpoint(hot)
        return path

    def delete(self, session_id: str) -> None:
        self._store.delete(session_id)
        mark_committed()
        self.forget(session_id)

    def commit(self, session_id: str, plan: Callable[[Session], Event | None], *, revises: bool = True) -> Session:
        """Stores and applies the event, if any, that `plan` makes. It plans again if another daemon wrote meanwhile."""
        if self._windows.follows(session_id):
            return followed.commit(self._windows, session_id, plan)
        while True:
            hot = self._refresh(session_id)
            try:
                event = plan(hot.session)
            except NeedsWholeHistory:
                hot = self._replay(session_id, hot.records)
                event = plan(hot.session)
            if event is None:
                return hot.session
            record = record_for(hot.session, event, hot.session.version.revision + (1 if revises else 0))
            report_and_check_cancel()
            try:
                stored = self._store.append(session_id, hot.cursor, record)
            except Stale:
                continue
            mark_committed()
            return self._advance(hot, [record], stored).session

    def _refresh(self, session_id: str, *, afresh: bool = False) -> _Hot:
        hot = self._hot.get(session_id)
        try:
            if hot and not afresh and (stored := self._store.read_after(session_id, hot.cursor)):
                return self._advance(hot, stored.records, stored)
            hot = self._open(session_id, hot.records if hot else [], is_thorough=True)
        except BaseException:
            self.forget(session_id)
            raise
        self._checkpoint_if_due(hot)
        return self._keep(hot)

    def _open(self, session_id: str, known: Sequence[Record], *, is_thorough: bool) -> _Hot:
        found = self._store.read_checkpoint(session_id, is_thorough=is_thorough)
        if found and (session := restored(session_id, found.state)):
            self._attach(session)
            session.store_problems = list(found.after.problems)
            with suppress(NeedsWholeHistory):
                fold(session, found.after.records)
                return _Hot(session, list(found.after.records), found.after.cursor, found.after.size, found.size)
        return self._replay(session_id, known)

    def _replay(self, session_id: str, known: Sequence[Record]) -> _Hot:
        stored, session = self._store.mend(session_id, known), Session(session_id)
        session.store_problems = list(stored.problems)
        return _Hot(fold(session, stored.records), list(stored.records), stored.cursor, stored.size)

    def _attach(self, session: Session) -> None:
        session.archive.stored = StoredMessages(self._store, session, session.version.sequence)

    def _advance(self, hot: _Hot, records: Sequence[Record], stored: Stored) -> _Hot:
        try:
            fold(hot.session, records)
        except NeedsWholeHistory:
            hot = self._replay(hot.session.id, hot.records)
        except BaseException:
            self.forget(hot.session.id)  # half applied
            raise
        else:
            hot.records += records
            hot.cursor, hot.records_size = stored.cursor, hot.records_size + stored.size
        self._checkpoint_if_due(hot)
        return self._keep(hot)

    def _checkpoint_if_due(self, hot: _Hot) -> None:
        due_at = max(_LEAST_BYTES_BETWEEN_CHECKPOINTS, hot.checkpoint_size / 4, 2 * hot.failed_at_size)
        if hot.records_size > due_at:
            self._checkpoint(hot)

    def _checkpoint(self, hot: _Hot) -> None:
        """The session then starts again from it, and so lets go of all that has left the window."""
        session, records = hot.session, hot.records

        def rows_after(sequence: int) -> Iterable[IndexRow]:
            if sequence + 1 < records[0].sequence:
                raise Unwritable("The index has been lost meanwhile.")
            return rows_of(records[sequence + 1 - records[0].sequence :], format_of(session.conversation))

        try:
            index = self._store.index(session.id)
            # If the index is further behind than this, the next recall catches up.
            if index.covers() + 1 >= records[0].sequence:
                index.add(hot.cursor, rows_after)
            self._count(session)
            state = checkpoint_of(session)
            size = self._store.write_checkpoint(session.id, hot.cursor, state)
        except Cancelled:
            raise
        except UllageError:
            size = 0  # the journal has everything, so a full or read-only disk must not fail the request
        if size and (lighter := restored(session.id, state)):
            self._attach(lighter)
            lighter.store_problems = session.store_problems
            lighter.linted.take_over(session.linted, session.conversation, lighter.conversation)
            hot.session, hot.records, hot.records_size, hot.checkpoint_size = lighter, [], 0, size
        hot.failed_at_size = hot.records_size

    def _keep(self, hot: _Hot) -> _Hot:
        limits = self._preferences()
        with self._lock:
            self._hot[hot.session.id] = hot
            self._hot.move_to_end(hot.session.id)
            while len(self._hot) > 1 and (
                len(self._hot) > limits.max_hot_sessions
                or sum(each.records_size + each.checkpoint_size for each in self._hot.values()) > limits.max_hot_bytes
            ):
                self._hot.popitem(last=False)
        return hot
