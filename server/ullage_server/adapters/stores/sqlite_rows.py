"""`context/prepare`'s records in a file."""

import os
import sqlite3
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from ullage_protocol.errors import Unwritable
from ullage_server.adapters.private_files import make_folder
from ullage_server.adapters.stores.sql_rows import SCHEMA, SqlRows, Statement
from ullage_server.runtime.core.ports import Row

# Small pages and a short log, because most rows are small. What is deleted is overwritten, since a summary is text.
_SETTINGS = """
PRAGMA page_size = 1024; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 48; PRAGMA journal_size_limit = 65536; PRAGMA secure_delete = ON;
"""
_SECONDS_FOR_A_LOCK = 2


class SqliteRows(SqlRows):
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def _forget_a_replaced_file(self) -> None:
        try:
            inode = os.stat(self._path).st_ino
        except OSError:
            inode = None
        if inode != self._inode:
            self._close()

    def _close(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
        self._connection = self._inode = self._salt = None

    def _open(self) -> sqlite3.Connection:
        if not self._path.exists():
            make_folder(self._path.parent)
            self._path.touch(mode=0o600)
        connection = sqlite3.connect(self._path, _SECONDS_FOR_A_LOCK, check_same_thread=False)
        self._connection, self._inode = connection, os.stat(self._path).st_ino
        connection.executescript(_SETTINGS + SCHEMA)
        return connection

    def _run(self, *statements: Statement, erases: bool = False) -> list[Any]:
        with self._lock:
            self._forget_a_replaced_file()
            is_new = self._connection is None
            try:
                with self._connection or self._open() as connection:
                    rows = [connection.execute(*statement).fetchall() for statement in statements][-1]
                if erases:
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                return rows
            except (sqlite3.Error, OSError) as error:
                if is_new:
                    self._close()
                cause = error.strerror if isinstance(error, OSError) else error
                raise Unwritable(f"Cannot use {self._path}: {cause}.") from None

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def salt(self, proposal: str) -> str:
        with self._lock:
            self._forget_a_replaced_file()
            return super().salt(proposal)

    def named(self, name: str) -> list[Row]:
        return super().named(name) if self.exists() else []

    def expire(self, before: float) -> None:
        if self.exists():
            super().expire(before)
