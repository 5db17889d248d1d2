"""The table of `context/prepare`'s records, in SQL that SQLite and PostgreSQL both take."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

from ullage_server.runtime.core.ports import Row, RowStore

SCHEMA = """
CREATE TABLE IF NOT EXISTS ullage_cuts (
    session text NOT NULL,
    name text NOT NULL,
    key text,
    loose_key text,
    at double precision NOT NULL,
    data text NOT NULL,
    PRIMARY KEY (session, name)
);
CREATE INDEX IF NOT EXISTS ullage_cuts_by_key ON ullage_cuts (key) WHERE key IS NOT NULL;
CREATE INDEX IF NOT EXISTS ullage_cuts_by_loose_key ON ullage_cuts (loose_key) WHERE loose_key IS NOT NULL;
"""
_SELECT = "SELECT session, name, key, loose_key, at, data FROM ullage_cuts WHERE"
_INSERT = "INSERT INTO ullage_cuts VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (session, name) DO"
_OVERWRITE = "UPDATE SET key = excluded.key, loose_key = excluded.loose_key, at = excluded.at, data = excluded.data"
_MOST_FOUND = 256  # the latest, where very many conversations have opened alike

Statement = tuple[str, Sequence[object]]


class SqlRows(RowStore, ABC):
    _salt: str | None = None

    @abstractmethod
    def _run(self, *statements: Statement, erases: bool = False) -> list[Any]:
        """In one transaction. Gives the rows of the last."""

    def _select(self, condition: str, *values: object) -> list[Row]:
        return list(map(Row._make, self._run((f"{_SELECT} {condition}", values))))

    def exists(self) -> bool:
        return True

    def salt(self, proposal: str) -> str:
        if self._salt is None:
            if not self.get("", "salt"):
                self._run((f"{_INSERT} NOTHING", ("", "salt", None, None, 0, proposal)))
            self._salt = self.get("", "salt")[0].data
        return self._salt

    def find(self, keys: Collection[str]) -> list[Row]:
        places = ", ".join("?" * len(keys))
        return self._select(
            f"key IN ({places}) OR loose_key IN ({places}) ORDER BY at DESC LIMIT {_MOST_FOUND}", *keys, *keys
        )

    def get(self, session_id: str, name: str) -> list[Row]:
        return self._select("session = ? AND name = ?", session_id, name)

    def named(self, name: str) -> list[Row]:
        return self._select("name = ?", name)

    def put(self, rows: Sequence[Row]) -> None:
        self._run(*((f"{_INSERT} {_OVERWRITE}", row) for row in rows))

    def delete(self, session_id: str) -> None:
        self._run(("DELETE FROM ullage_cuts WHERE session = ?", [session_id]), erases=True)

    def expire(self, before: float) -> None:
        idle = "SELECT session FROM ullage_cuts WHERE session <> '' GROUP BY session HAVING max(at) < ?"
        old_calls = "DELETE FROM ullage_cuts WHERE key IS NOT NULL AND at < ? AND session IN"
        in_use = "SELECT session FROM ullage_cuts WHERE key IS NOT NULL AND at >= ?"
        self._run(
            (f"{old_calls} ({in_use})", [before, before]),
            (f"DELETE FROM ullage_cuts WHERE session IN ({idle})", [before]),
            erases=True,
        )
