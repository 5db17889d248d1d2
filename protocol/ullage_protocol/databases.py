"""A transcript inside an SQLite file. Its path is the file's, then `#` and the id of a session."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import sqlite3

_SIGNATURE = b"SQLite format 3\0"
_MODE_OFFSET, _WRITE_AHEAD = 18, b"\2"


def _header(path: str) -> bytes:
    if not os.path.isfile(path):  # opening a pipe would wait
        return b""
    with open(path, "rb") as file:
        return file.read(_MODE_OFFSET + 1)


def is_database(path: str) -> bool:
    return _header(path).startswith(_SIGNATURE)


def split_path(path: str) -> tuple[str, str | None]:
    """The file, and the session if the path names one. A file's own name may hold a `#`."""
    file, _, session_id = path.rpartition("#")
    names_a_session = session_id.isascii() and not os.path.lexists(path) and is_database(file)
    return (file, session_id) if names_a_session else (path, None)


@contextmanager
def read_only(path: str) -> "Iterator[sqlite3.Connection]":
    import sqlite3  # late, because the status line loads this module and must start quickly
    from pathlib import Path

    # Even a reader would leave two files beside a write-ahead database that no other program has open.
    real = Path(path).resolve()
    is_closed = _header(path)[_MODE_OFFSET:] == _WRITE_AHEAD and not os.path.exists(f"{real}-wal")
    with closing(sqlite3.connect(f"{real.as_uri()}?mode=ro&immutable={int(is_closed)}", uri=True)) as database:
        database.row_factory = sqlite3.Row
        database.text_factory = lambda data: data.decode(errors="replace")
        yield database
