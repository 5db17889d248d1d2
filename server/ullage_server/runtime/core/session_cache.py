"""Sessions in memory, kept in step with a store that other daemons also write."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ullage_protocol.errors import AlreadyExists, Unreadable
from ullage_server.engine.messages.loose_json import as_object
from ullage_server.engine.session.events import KINDS, Event, Record, fault_in
from ullage_server.engine.session.reconcile import changes_the_request
from ullage_server.engine.session.state import Session
from ullage_server.runtime.core.ports import Preferences, Stale, Store, Stored, id_is_taken
from ullage_server.runtime.core.work import mark_committed, report_and_check_cancel

_NOT_STORED = Stored([], None, 0, from_start=False)


@dataclass
class _Hot:
    session: Session
    # They share their messages with the session, and can rebuild a journal that is damaged while it is hot.
    records: list[Record] = field(default_factory=list)
    cursor: Any = None
    size: int = 0
    is_stored: bool = True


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

    def __init__(self, store: Store, preferences: Callable[[], Preferences]) -> None:
        self._store = store
        self._preferences = preferences
        self._hot: OrderedDict[str, _Hot] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._hot)

    def get(self, session_id: str, *, afresh: bool = False) -> Session:
        """`afresh` reads and checks all that is stored, not just what is new."""
        return self._refresh(session_id, afresh=afresh).session

    def if_current(self, session_id: str) -> Session | None:
        """Never waits. None unless the session is hot, and nobody has written to it since."""
        hot = self._hot.get(session_id)
        if hot is None or not hot.is_stored or not self._store.is_at_end(session_id, hot.cursor):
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
        self._keep(_Hot(session, list(records)), stored)

    def hold(self, session: Session, records: Sequence[Record]) -> None:
        """As `create`, but it is stored only once it matters, so that a one-off request leaves nothing behind."""
        with self._lock:
            if session.id in self._hot and not self._hot[session.id].is_stored:
                raise id_is_taken(session.id)
        self._keep(_Hot(session, list(records), is_stored=False), _NOT_STORED)

    def held(self) -> list[Session]:
        with self._lock:
            return [hot.session for hot in self._hot.values() if not hot.is_stored]

    def ids(self) -> list[str]:
        return [*self._store.ids(), *(session.id for session in self.held())]

    def records_of(self, session_id: str) -> Sequence[Record]:
        hot = self._hot.get(session_id)
        return list(hot.records) if hot and not hot.is_stored else self._store.read(session_id).records

    def delete(self, session_id: str) -> None:
        if (hot := self._hot.get(session_id)) is None or hot.is_stored:
            self._store.delete(session_id)
        mark_committed()
        self.forget(session_id)

    def commit(self, session_id: str, plan: Callable[[Session], Event | None], *, revises: bool = True) -> Session:
        """Stores and applies the event, if any, that `plan` makes. It plans again if another daemon wrote meanwhile."""
        while True:
            hot = self._refresh(session_id)
            session = hot.session
            event = plan(session)
            if event is None:
                return session
            record = record_for(session, event, session.version.revision + (1 if revises else 0))
            report_and_check_cancel()
            try:
                stored = self._store.append(session_id, hot.cursor, record) if hot.is_stored else self._add(hot, record)
            except Stale:
                continue
            mark_committed()
            self._advance(hot, [record], stored)
            return session

    def _add(self, hot: _Hot, record: Record) -> Stored:
        """To a session that is only held. It is stored at its second call, or at anything that a restart would lose."""
        event = record.event
        is_first_call = event["type"] == "prepared" and not (hot.session.given.calls and event["hashes"])
        is_routine = is_first_call or event["type"] in ("observed", "delivered")
        if (is_routine and not changes_the_request(event)) or not self._preferences().keep_days:
            return _NOT_STORED
        try:
            stored = self._store.create(hot.session.id, [*hot.records, record])
        except AlreadyExists:
            self.forget(hot.session.id)
            raise Stale from None
        hot.is_stored = True
        return stored

    def _refresh(self, session_id: str, *, afresh: bool = False) -> _Hot:
        hot = self._hot.get(session_id)
        if hot and not hot.is_stored:
            self._keep(hot, _NOT_STORED)
            return hot
        try:
            stored = None
            if hot and not afresh:
                with suppress(Unreadable):
                    stored = self._store.read(session_id, hot.cursor)
            if stored is None or (hot and stored.from_start and len(stored.records) < len(hot.records)):
                stored = self._store.mend(session_id, hot.records if hot else [])
        except Exception:
            self.forget(session_id)
            raise
        if hot is None or stored.from_start:
            hot = _Hot(Session(session_id))
            hot.session.store_problems = list(stored.problems)
        self._advance(hot, stored.records, stored)
        return hot

    def _advance(self, hot: _Hot, records: Sequence[Record], stored: Stored) -> None:
        try:
            fold(hot.session, records)
        except BaseException:
            self.forget(hot.session.id)  # half applied
            raise
        hot.records += records
        self._keep(hot, stored)

    def _keep(self, hot: _Hot, stored: Stored) -> None:
        hot.cursor, hot.size = stored.cursor, stored.size
        limits = self._preferences()
        with self._lock:
            self._hot[hot.session.id] = hot
            self._hot.move_to_end(hot.session.id)
            while len(self._hot) > 1 and (
                len(self._hot) > limits.max_hot_sessions
                or sum(each.size for each in self._hot.values()) > limits.max_hot_bytes
            ):
                self._hot.popitem(last=False)
