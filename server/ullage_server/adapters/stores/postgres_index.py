"""One session's recall index, in PostgreSQL's text search."""

from collections.abc import Callable, Iterable
from typing import Any

import psycopg

from ullage_server.engine.session.indexing import IndexRow

Connection = psycopg.Connection[tuple[Any, ...]]

SCHEMA = """
ALTER TABLE ullage_sessions ADD COLUMN IF NOT EXISTS indexed bigint NOT NULL DEFAULT 0;
CREATE TABLE IF NOT EXISTS ullage_index (
    session bigint REFERENCES ullage_sessions ON DELETE CASCADE,
    serial bigint,
    sequence bigint NOT NULL,
    terms tsvector,
    PRIMARY KEY (session, serial)
);
CREATE INDEX IF NOT EXISTS ullage_index_terms ON ullage_index USING gin (terms) WITH (fastupdate = off)
"""
_OF_SESSION = (
    "SELECT serial, sequence FROM ullage_index WHERE session = (SELECT key FROM ullage_sessions WHERE id = %s)"
)
_INSERT = "INSERT INTO ullage_index VALUES (%s, %s, %s, array_to_tsvector(%s::text[])) ON CONFLICT DO NOTHING"
_MOST_TERMS = 20_000  # a tsvector takes at most 1 MB
_LATEST = 500


class PostgresIndex:
    def __init__(self, session_id: str, use: Callable[[Callable[[Connection], Any]], Any]) -> None:
        self._id, self._use = session_id, use

    def _rows(self, query: str, *values: object) -> list[Any]:
        return list(self._use(lambda db: db.execute(query, (self._id, *values), prepare=False).fetchall()))

    def covers(self) -> int:
        has_rows = "EXISTS (SELECT FROM ullage_index WHERE session = key)"
        query = f"SELECT indexed FROM ullage_sessions WHERE id = %s AND {has_rows}"
        return next((int(indexed) for (indexed,) in self._rows(query)), 0)

    def add(self, cursor: Any, rows_after: Callable[[int], Iterable[IndexRow]]) -> None:
        def insert(db: Connection) -> None:
            with db.transaction(), db.cursor() as rows:
                locked = rows.execute("SELECT 1 FROM ullage_sessions WHERE key = %s FOR NO KEY UPDATE", [cursor.key])
                if locked.fetchone() and (covered := self.covers()) < cursor.sequence:
                    rows.executemany(
                        _INSERT,
                        (
                            (cursor.key, serial, sequence, None if terms is None else sorted(terms)[:_MOST_TERMS])
                            for serial, sequence, terms in rows_after(covered)
                        ),
                    )
                    rows.execute(
                        "UPDATE ullage_sessions SET indexed = %s WHERE key = %s", [cursor.sequence, cursor.key]
                    )

        self._use(insert)

    def between(self, first: int, last: int, most: int, *, originals_only: bool) -> list[tuple[int, int]]:
        query = f"{_OF_SESSION} AND serial BETWEEN %s AND %s AND (terms IS NOT NULL OR NOT %s) ORDER BY serial LIMIT %s"
        return self._rows(query, first, last, originals_only, most)

    def search(self, terms: list[str], most: int) -> list[tuple[int, int]]:
        wanted = " & ".join(f"'{term[:-1]}':*" if term.endswith("*") else f"'{term}'" for term in terms)
        # A common term is soon found among the latest messages. The inverted index is only quick for a rare one.
        latest = _OF_SESSION.replace("sequence", "sequence, terms") + f" ORDER BY serial DESC LIMIT {_LATEST}"
        found = self._rows(
            f"SELECT serial, sequence FROM ({latest}) AS latest WHERE terms @@ %s::tsquery LIMIT %s", wanted, most
        )
        if len(found) == most:
            return found
        return self._rows(f"{_OF_SESSION} AND terms @@ %s::tsquery ORDER BY serial + 0 DESC LIMIT %s", wanted, most)
