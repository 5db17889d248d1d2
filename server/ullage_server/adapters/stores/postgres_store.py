"""Sessions in PostgreSQL, one row for each line that a journal would have. The only importer of psycopg, an extra."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from datetime import datetime
from queue import Empty, LifoQueue
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.errors import LimitReached, Unavailable, Unreadable, Unwritable
from ullage_server.adapters.stores import journal, postgres_index, sql_rows
from ullage_server.engine.session.events import Record
from ullage_server.runtime.core.ports import Checkpoint, Stale, Store, Stored, id_is_taken, no_such_session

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
);
CREATE TABLE IF NOT EXISTS ullage_media (
    session bigint REFERENCES ullage_sessions ON DELETE CASCADE,
    name text,
    data bytea NOT NULL,
    PRIMARY KEY (session, name)
);
CREATE TABLE IF NOT EXISTS ullage_checkpoints (
    session bigint PRIMARY KEY REFERENCES ullage_sessions ON DELETE CASCADE,
    line bytea NOT NULL
);
"""
_KEY = "(SELECT key FROM ullage_sessions WHERE id = %s)"
_READ = (
    f"SELECT session, sequence, line FROM ullage_records WHERE session = {_KEY} AND sequence >= %s ORDER BY sequence"
)
# A session of up to this many records is checked whole whenever it is opened.
_SHORT_JOURNAL = 1000
_MOST_IDLE_CONNECTIONS = 4
_DEFAULTS: dict[str, Any] = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 20_000}


class _Cursor(NamedTuple):
    """The last record that a reader has seen."""

    key: int  # differs for a session made again under the same id
    sequence: int


class _Rows(sql_rows.SqlRows):
    is_shared = True

    def __init__(self, use: Callable[[Callable[[_Connection], list[Any]]], list[Any]]) -> None:
        self._use = use

    def _run(self, *statements: sql_rows.Statement, erases: bool = False) -> list[Any]:
        def work(connection: _Connection) -> list[Any]:
            with connection.transaction() if len(statements) > 1 else nullcontext():
                cursors = [
                    connection.execute(query.replace("?", "%s").encode(), values) for query, values in statements
                ]
            return cursors[-1].fetchall() if cursors[-1].description else []

        return self._use(work)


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
        self.rows = _Rows(self._use)

    def _connect(self) -> _Connection:
        connection = psycopg.connect(autocommit=True, **self._options)
        if connection.execute("SELECT to_regclass('ullage_cuts')").fetchall() == [(None,)]:
            with connection.transaction():
                connection.execute(_SCHEMA + sql_rows.SCHEMA + postgres_index.SCHEMA)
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
        lines, _ = journal.encode_all(records)

        def insert(connection: _Connection) -> Stored:
            with connection.transaction(), connection.cursor() as rows:
                made = rows.execute(
                    "INSERT INTO ullage_sessions (id) VALUES (%s) ON CONFLICT DO NOTHING RETURNING key", [session_id]
                ).fetchone()
                if made is None:
                    raise id_is_taken(session_id)
                rows.executemany(
                    "INSERT INTO ullage_records VALUES (%s, %s, %s)",
                    [(made[0], n, line.data) for n, line in enumerate(lines, 1)],
                )
                _insert_media(connection, made[0], {name: data for line in lines for name, data in line.media.items()})
            return Stored([], _Cursor(made[0], len(lines)), sum(line.size for line in lines), from_start=False)

        return self._use(insert)

    def append(self, session_id: str, cursor: _Cursor, record: Record) -> Stored:
        line, media, size = journal.encode(record)
        row = (cursor.key, record.sequence, line)

        def insert(connection: _Connection) -> None:
            try:
                _insert_media(connection, cursor.key, media)
                connection.execute("INSERT INTO ullage_records VALUES (%s, %s, %s)", row)
            except psycopg.IntegrityError:
                # It may be this very record, stored just before a connection broke.
                query = "SELECT 1 FROM ullage_records WHERE session = %s AND sequence = %s AND line = %s"
                if not connection.execute(query, row).fetchone():
                    raise Stale from None

        self._use(insert)
        return Stored([], _Cursor(cursor.key, record.sequence), size, from_start=False)

    def read(self, session_id: str) -> Stored:
        stored = self.salvage(session_id)
        if stored.problems:
            raise Unreadable(
                f"Session {session_id} is damaged. {stored.problems[0].message} "
                "To copy what is readable, call session/create with forkOf and salvage."
            )
        return stored

    def read_after(self, session_id: str, cursor: _Cursor) -> Stored | None:
        rows = self._rows(_READ, session_id, cursor.sequence)
        if not rows or rows[0][:2] != cursor:
            return None  # it was replaced, or the database has gone back to an earlier state
        stored = self._decoded(session_id, cursor, rows[1:])
        return None if stored.problems else stored

    def _decoded(self, session_id: str, after: _Cursor, rows: list[tuple[Any, ...]]) -> Stored:
        found = {number: each for _, number, line in rows if (each := journal.decode(line, self._media(session_id)))}
        last = rows[-1][1] if rows else after.sequence or 1
        problems = [
            Problem(message=f"Record {number} is damaged or missing.", line=number, session_id=session_id)
            for number in range(after.sequence + 1, last + 1)
            if number not in found
        ]
        records, size = [record for record, _ in found.values()], sum(size for _, size in found.values())
        return Stored(records, _Cursor(after.key, last), size, not after.sequence, problems)

    def _media(self, session_id: str) -> journal.ReadMedia:
        query = f"SELECT data FROM ullage_media WHERE session = {_KEY} AND name = %s"
        return lambda name: next((data for (data,) in self._rows(query, session_id, name)), None)

    def record(self, session_id: str, sequence: int) -> Record:
        for _, number, line in self._rows(f"{_READ} LIMIT 1", session_id, sequence):
            if number == sequence and (found := journal.decode(line, self._media(session_id))):
                return found[0]
        return self.read(session_id).records[sequence - 1]  # which reports the damage

    def read_checkpoint(self, session_id: str, *, is_thorough: bool) -> Checkpoint | None:
        for key, line in self._rows(f"SELECT session, line FROM ullage_checkpoints WHERE session = {_KEY}", session_id):
            if decoded := journal.decode_checkpoint(line, self._media(session_id)):
                fields, state, size = decoded
                if is_thorough and fields["sequence"] <= _SHORT_JOURNAL:
                    self.read(session_id)
                if after := self.read_after(session_id, _Cursor(key, fields["sequence"])):
                    return Checkpoint(state, size, after)
        return None

    def write_checkpoint(self, session_id: str, cursor: _Cursor, state: JsonObject) -> int:
        line = journal.encode_checkpoint(cursor.sequence, {}, state)

        def upsert(connection: _Connection) -> int:
            query = "INSERT INTO ullage_checkpoints VALUES (%s, %s) ON CONFLICT (session) DO UPDATE SET line = %s"
            with suppress(psycopg.IntegrityError):  # the session has been deleted
                _insert_media(connection, cursor.key, line.media)
                connection.execute(query, (cursor.key, line.data, line.data))
                return line.size
            return 0

        return self._use(upsert)

    def index(self, session_id: str) -> postgres_index.PostgresIndex:
        return postgres_index.PostgresIndex(session_id, self._use)

    def is_at_end(self, session_id: str, cursor: _Cursor) -> bool:
        return False

    def salvage(self, session_id: str) -> Stored:
        for (key,) in self._rows("SELECT key FROM ullage_sessions WHERE id = %s", session_id):
            return self._decoded(session_id, _Cursor(key, 0), self._rows(_READ, session_id, 0))
        raise no_such_session(session_id)

    def save(self, session_id: str) -> None:
        """The database keeps its own copies."""

    def written_at(self, session_id: str) -> float:
        query = "SELECT line FROM ullage_records JOIN ullage_sessions ON session = key WHERE id = %s"
        for (line,) in self._rows(f"{query} ORDER BY sequence DESC LIMIT 1", session_id):
            if fields := journal.unseal(line):
                return datetime.fromisoformat(fields["at"]).timestamp()
        raise no_such_session(session_id)

    def ids(self) -> list[str]:
        return [session_id for (session_id,) in self._rows("SELECT id FROM ullage_sessions ORDER BY id")]

    def delete(self, session_id: str) -> None:
        if not self._rows("DELETE FROM ullage_sessions WHERE id = %s RETURNING key", session_id):
            raise no_such_session(session_id)


def _insert_media(connection: _Connection, key: int, media: journal.Media) -> None:
    """Before the record that names it. Only what the database lacks is sent."""
    if media:
        query = "SELECT name FROM ullage_media WHERE session = %s AND name = ANY(%s)"
        for name in media.keys() - {name for (name,) in connection.execute(query, (key, list(media)))}:
            connection.execute(
                "INSERT INTO ullage_media VALUES (%s, %s, %s) ON CONFLICT DO NOTHING", (key, name, media[name])
            )
