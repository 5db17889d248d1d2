"""One session's recall index, in SQLite's FTS5. It holds no text, and is made again from the journal if it is lost."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ullage_protocol.errors import Unwritable
from ullage_server.engine.session.indexing import IndexRow

_SCHEMA = """
CREATE TABLE IF NOT EXISTS messages (serial INTEGER PRIMARY KEY, sequence INTEGER, is_original INTEGER);
CREATE VIRTUAL TABLE IF NOT EXISTS terms USING fts5(words, content='', detail=none, columnsize=0, tokenize='ascii');
"""
_SIGNS_OF_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_CONSTRAINT")


class SqliteIndex:
    def __init__(self, path: Path, while_current: Callable[[Any], AbstractContextManager[bool]]) -> None:
        """`while_current` locks the session, and says whether a cursor still points into its journal."""
        self._path, self._while_current = path, while_current

    @contextmanager
    def _open(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode={mode}", uri=True, timeout=60)) as db:
                yield db
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote the damaged bytes
            cause = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
            if cause.startswith(_SIGNS_OF_DAMAGE):
                with suppress(OSError):
                    self._path.unlink()
            raise Unwritable(f"Cannot use the recall index {self._path} ({cause}). Try again.") from None

    def covers(self) -> int:
        try:
            with self._open("rw") as db:
                return int(db.execute("PRAGMA user_version").fetchone()[0])
        except Unwritable:
            return 0

    def add(self, cursor: Any, rows_after: Callable[[int], Iterable[IndexRow]]) -> None:
        with self._while_current(cursor) as is_current:
            if is_current and (covered := self.covers()) < cursor.sequence:
                os.close(os.open(self._path, os.O_CREAT, 0o600))
                with self._open("rw") as db:
                    db.executescript(f"{_SCHEMA} BEGIN;")
                    for serial, sequence, terms in rows_after(covered):
                        db.execute("INSERT INTO messages VALUES (?, ?, ?)", (serial, sequence, terms is not None))
                        if terms:
                            db.execute("INSERT INTO terms (rowid, words) VALUES (?, ?)", (serial, " ".join(terms)))
                    db.execute(f"PRAGMA user_version = {cursor.sequence:d}")
                    db.commit()

    def between(self, first: int, last: int, most: int, *, originals_only: bool) -> list[tuple[int, int]]:
        query = "SELECT serial, sequence FROM messages WHERE serial BETWEEN ? AND ? AND is_original >= ? LIMIT ?"
        with self._open("rw") as db:
            return db.execute(query, (first, last, originals_only, most)).fetchall()

    def search(self, terms: list[str], most: int) -> list[tuple[int, int]]:
        wanted = " AND ".join(f'"{term[:-1]}"*' if term.endswith("*") else f'"{term}"' for term in terms)
        latest = "SELECT rowid FROM terms WHERE terms MATCH ? ORDER BY rowid DESC LIMIT ?"
        with self._open("rw") as db:
            return db.execute(
                f"SELECT serial, sequence FROM messages WHERE serial IN ({latest})", (wanted, most)
            ).fetchall()
