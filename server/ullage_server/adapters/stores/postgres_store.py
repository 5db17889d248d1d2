"""Sessions in PostgreSQL, one row for each line that a journal would have. The only importer of psycopg, an extra."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from queue import Empty, LifoQueue
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ullage_protocol.base import Problem
from ullage_protocol.errors import LimitReached, Unavailable, Unreadable, Unwritable
from ullage_server.adapters.stores import journal
from ullage_server.engine.session.events import Record
from ullage_server.runtime.core.ports import Stale, Store, Stored, id_is_taken, no_such_session

T = TypeVar("T")
_Connection = psycopg.Connection[tuple[Any, ...]]

_SCHEMA = """
SELECT pg_advisory_xact_lock(hashtext('ullage'));
CREATE TABLE IF NOT EXISTS ullage_sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text UNIQUE NOT NULL
);
CREATE TABLE IF NOT EXISTS ullage_records (
    session bigint REFERENCES ullage_sessions ON DELETE CASCADE,
    sequence bigint,
    line bytea NOT NULL,
    PRIMARY KEY (session, sequence)
)
"""
_READ = """
SELECT key, sequence, line FROM ullage_sessions
LEFT JOIN ullage_records ON session = key AND sequence >= CASE WHEN key = %s THEN %s ELSE 0 END
WHERE id = %s ORDER BY sequence
"""
_MOST_IDLE_CONNECTIONS = 4
_DEFAULTS: dict[str, Any] = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 20_000}


class _Cursor(NamedTuple):
    """The last record that a reader has seen."""

    key: int  # differs for a session made again under the same id
    sequence: int
    size: int


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            raise Unavailable("`url` under [store] is not a PostgreSQL URL.") from None
        # Without the password, since it is shown.
        host, port, database = (self._options.get(key, "") for key in ("host", "port", "dbname"))
        if "@" in f"{host}{database}" or str(port).strip("0123456789,"):
            raise Unavailable("`url` under [store] is not a PostgreSQL URL. Percent-encode any / or @ in its password.")
        self.location = f"postgresql://{host}:{port or 5432}/{database}"
        self._idle: LifoQueue[_Connection] = LifoQueue()

    def _connect(self) -> _Connection:
        connection = psycopg.connect(autocommit=True, **self._options)
        if connection.execute("SELECT to_regclass('ullage_records')").fetchall() == [(None,)]:
            with connection.transaction():
                connection.execute(_SCHEMA)
        return connection

    def _use(self, work: Callable[[_Connection], T]) -> T:
        """An idle connection may have died with a restart, so `work` must be safe to try again."""
        while True:
            idle = connection = None
            with suppress(Empty):
                idle = self._idle.get_nowait()
            try:
                connection = idle or self._connect()
                return work(connection)
            except psycopg.errors.DiskFull:
                raise LimitReached(f"{self.location} is out of disk space. Nothing was changed.") from None
            except psycopg.OperationalError:
                if idle is None:
                    raise Unavailable(
                        f"Cannot reach the session store at {self.location}, or it refused the login. Try again when "
                        "it is back; an idempotencyKey makes that safe for an append."
                    ) from None
                idle.close()
            except psycopg.Error as error:
                raise Unwritable(f"{self.location} refused the request ({type(error).__name__}).") from None
            finally:
                if connection and not connection.closed and self._idle.qsize() < _MOST_IDLE_CONNECTIONS:
                    self._idle.put(connection)
                elif connection:
                    connection.close()

    def _rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        return self._use(lambda connection: connection.execute(query, values, binary=True).fetchall())

    def create(self, session_id: str, records: Sequence[Record]) -> Stored:
        lines, end = journal.encode_all(records)

        def insert(connection: _Connection) -> Stored:
            with connection.transaction(), connection.cursor() as rows:
                made = rows.execute(
                    "INSERT INTO ullage_sessions (id) VALUES (%s) ON CONFLICT DO NOTHING RETURNING key", [session_id]
                ).fetchone()
                if made is None:
                    raise id_is_taken(session_id)
                rows.executemany(
                    "INSERT INTO ullage_records VALUES (%s, %s, %s)",
                    [(made[0], n, line) for n, line in enumerate(lines, 1)],
                )
            return Stored([], _Cursor(made[0], len(lines), end.end), end.end, from_start=False)

        return self._use(insert)

    def append(self, session_id: str, cursor: _Cursor, record: Record) -> Stored:
        line = journal.encode(record)
        row = (cursor.key, record.sequence, line)

        def insert(connection: _Connection) -> None:
            try:
                connection.execute("INSERT INTO ullage_records VALUES (%s, %s, %s)", row)
            except psycopg.IntegrityError:
                # It may be this very record, stored just before a connection broke.
                query = "SELECT 1 FROM ullage_records WHERE session = %s AND sequence = %s AND line = %s"
                if not connection.execute(query, row).fetchone():
                    raise Stale from None

        self._use(insert)
        size = cursor.size + len(line)
        return Stored([], _Cursor(cursor.key, record.sequence, size), size, from_start=False)

    def read(self, session_id: str, cursor: _Cursor | None = None) -> Stored:
        stored = self._read(session_id, cursor)
        if stored.problems:
            raise Unreadable(
                f"Session {session_id} is damaged. {stored.problems[0].message} "
                "To copy what is readable, call session/create with forkOf and salvage."
            )
        return stored

    def _read(self, session_id: str, cursor: _Cursor | None) -> Stored:
        after = cursor or _Cursor(0, 0, 0)
        rows = self._rows(_READ, after.key, after.sequence, session_id)
        if not rows:
            raise no_such_session(session_id)
        from_start = rows[0][0] != after.key
        if not from_start and rows[0][1] != after.sequence:
            return self._read(session_id, None)  # the database has gone back to an earlier state
        after, new = (_Cursor(rows[0][0], 0, 0), rows) if from_start else (after, rows[1:])
        records = {number: record for _, number, line in new if line and (record := journal.decode(line))}
        last, size = rows[-1][1] or 1, after.size + sum(len(line or b"") for _, _, line in new)
        missing = (number for number in range(after.sequence + 1, last + 1) if number not in records)
        problems = [
            Problem(message=f"Record {number} is damaged or missing.", line=number, session_id=session_id)
            for number in missing
        ]
        return Stored(list(records.values()), _Cursor(after.key, last, size), size, from_start, problems)

    def is_at_end(self, session_id: str, cursor: _Cursor) -> bool:
        return False

    def salvage(self, session_id: str) -> Stored:
        return self._read(session_id, None)

    def save(self, session_id: str) -> None:
        """The database keeps its own copies."""

    def written_at(self, session_id: str) -> float:
        query = "SELECT line FROM ullage_records JOIN ullage_sessions ON session = key WHERE id = %s"
        for (line,) in self._rows(f"{query} ORDER BY sequence DESC LIMIT 1", session_id):
            if record := journal.decode(line):
                return datetime.fromisoformat(record.at).timestamp()
        raise no_such_session(session_id)

    def ids(self) -> list[str]:
        return [session_id for (session_id,) in self._rows("SELECT id FROM ullage_sessions ORDER BY id")]

    def delete(self, session_id: str) -> None:
        if not self._rows("DELETE FROM ullage_sessions WHERE id = %s RETURNING key", session_id):
            raise no_such_session(session_id)
