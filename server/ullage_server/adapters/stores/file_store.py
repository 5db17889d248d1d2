"""Sessions as files: a journal for each, with its checkpoint, index, media and backup beside it."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ullage_protocol.base import JsonObject
from ullage_server.adapters.private_files import temporary_prefix, write_atomically
from ullage_server.adapters.stores import journal
from ullage_server.adapters.stores.file_marks import read_mark
from ullage_server.adapters.stores.file_media import write_media
from ullage_server.adapters.stores.file_recovery import Recovery, unfinished
from ullage_server.adapters.stores.journal import Cursor
from ullage_server.adapters.stores.session_folder import SessionFolder
from ullage_server.adapters.stores.sqlite_index import SqliteIndex
from ullage_server.engine.session.events import Record
from ullage_server.runtime.core.ports import Checkpoint, Stale, Stored, id_is_taken, no_such_session

# A journal up to this long is checked whole whenever its session is opened. That takes a few milliseconds.
_SHORT_JOURNAL = 16 * 1024 * 1024


class FileStore:
    def __init__(self, root: Path) -> None:
        self._folder = SessionFolder(root)
        self._recovery = Recovery(self._folder)
        self.location = self._folder.location

    def create(self, session_id: str, records: Sequence[Record]) -> Stored:
        lines, cursor = journal.encode_all(records)
        with self._folder.locked(session_id, writing=True):
            if self._folder.exists(session_id):
                raise id_is_taken(session_id)
            self._folder.mark(session_id).unlink(missing_ok=True)
            try:
                self._folder.write_all(session_id, lines, cursor)
            except OSError:
                shutil.rmtree(self._folder.path(session_id, ".media"), ignore_errors=True)
                raise
        return Stored([], cursor, sum(line.size for line in lines), from_start=False)

    def append(self, session_id: str, cursor: Cursor, record: Record) -> Stored:
        line, media, size = journal.encode(record)
        with self._folder.locked(session_id, writing=True):
            if not self._folder.path(session_id).exists():
                self._recovery.read_all(session_id, must_repair=True)
                raise Stale
            with self._folder.path(session_id).open("r+b", buffering=0) as file:
                if not _is_at(file, cursor):
                    self._recovery.read_all(session_id, must_repair=True)
                    raise Stale
                if tail := file.read():
                    if b"\n" in tail or journal.unseal(tail) or journal.unseal(tail[:-1]):
                        raise Stale
                    self._folder.set_aside(session_id, "torn", tail)
                is_checked = read_mark(self._folder.mark(session_id)).changed_at == os.fstat(file.fileno()).st_ctime_ns
                write_media(self._folder.path(session_id, ".media"), media)
                try:
                    if tail:
                        file.truncate(file.seek(cursor.end))
                    rest = memoryview(line)
                    while rest:
                        rest = rest[file.write(rest) :]
                    os.fsync(file.fileno())
                except OSError:
                    file.truncate(cursor.end)
                    raise
            self._folder.set_mark(session_id, record.sequence, is_checked=is_checked)
        return Stored([], cursor.past(line, record.sequence), size, from_start=False)

    def is_at_end(self, session_id: str, cursor: Cursor) -> bool:
        try:
            with open(self._folder.path(session_id), "rb", buffering=0) as file:
                return _is_at(file, cursor) and not file.read(1)
        except OSError:
            return False

    def read(self, session_id: str) -> Stored:
        return self.mend(session_id, [])

    def read_after(self, session_id: str, cursor: Cursor) -> Stored | None:
        if self.is_at_end(session_id, cursor):
            return Stored([], cursor, 0, from_start=False)
        with (
            self._folder.locked(session_id, writing=False),
            suppress(FileNotFoundError),
            self._folder.path(session_id).open("rb") as file,
        ):
            if (
                _is_at(file, cursor)
                and (found := journal.scan(file, cursor, 0, self._folder.media(session_id))).is_whole
            ):
                return Stored(found.records, found.cursor, found.size, from_start=False)
        return None

    def record(self, session_id: str, sequence: int) -> Record:
        with suppress(OSError), self._folder.path(session_id).open("rb") as file:
            found = journal.decode(journal.find(file, sequence), self._folder.media(session_id))
            if found and found[0].sequence == sequence:
                return found[0]
        return self.read(session_id).records[sequence - 1]  # which mends the damage, or reports it

    def read_checkpoint(self, session_id: str, *, is_thorough: bool) -> Checkpoint | None:
        path, media = self._folder.path(session_id), self._folder.media(session_id)
        with self._folder.locked(session_id, writing=False), suppress(FileNotFoundError), path.open("rb") as file:
            decoded = journal.decode_checkpoint(self._folder.path(session_id, ".checkpoint").read_bytes(), media)
            if decoded is None:
                return None
            fields, state, size = decoded
            cursor = journal.cursor_at(fields["sequence"], fields["journal"])
            mark = read_mark(self._folder.mark(session_id))
            was_touched = mark.changed_at != os.fstat(file.fileno()).st_ctime_ns
            is_short = is_thorough and cursor.end < _SHORT_JOURNAL
            has_changed = (was_touched or is_short) and journal.checksum(file, cursor.end) != cursor.crc
            if has_changed or not _is_at(file, cursor):
                # It may be a whole journal from elsewhere, which needs no repair but has other messages.
                with suppress(OSError):
                    self._folder.path(session_id, ".index").unlink()
                return None
            found = journal.scan(file, cursor, 0, media)
            if not found.is_whole or found.cursor.sequence < mark.sequence:
                return None
            if was_touched:
                self._folder.set_mark(session_id, found.cursor.sequence)
            problems = self._recovery.kept_damage(session_id) + unfinished(found, path, session_id)
            problems += self._recovery.backup(session_id)[1] if is_short else []
            return Checkpoint(state, size, Stored(found.records, found.cursor, found.size, False, problems))
        return None

    @contextmanager
    def _while_current(self, session_id: str, cursor: Cursor) -> Iterator[bool]:
        """So that nothing is written for a session that has been deleted or replaced meanwhile."""
        with self._folder.locked(session_id, writing=True):
            is_current = False
            with suppress(FileNotFoundError), self._folder.path(session_id).open("rb") as file:
                is_current = _is_at(file, cursor)
            yield is_current

    def write_checkpoint(self, session_id: str, cursor: Cursor, state: JsonObject) -> int:
        line = journal.encode_checkpoint(cursor.sequence, cursor.to_json(), state)
        path = self._folder.path(session_id, ".checkpoint")
        with self._while_current(session_id, cursor) as is_current:
            if not is_current:
                return 0
            for leftover in self._folder.root.glob(f"{temporary_prefix(path)}*"):  # of a writer that was killed
                leftover.unlink()
            write_media(self._folder.path(session_id, ".media"), line.media)
            write_atomically(path, [line.data])
        return line.size

    def index(self, session_id: str) -> SqliteIndex:
        return SqliteIndex(self._folder.path(session_id, ".index"), partial(self._while_current, session_id))

    def mend(self, session_id: str, known: Sequence[Record]) -> Stored:
        with self._folder.locked(session_id, writing=False):
            return self._recovery.read_all(session_id, known=known)

    def salvage(self, session_id: str) -> Stored:
        with self._folder.locked(session_id, writing=False):
            records, losses = self._recovery.gather(session_id, self._recovery.backed_up(session_id))
        return Stored(records, None, 0, from_start=True, problems=losses)

    def save(self, session_id: str) -> str:
        path = self._folder.path(session_id, ".json")
        for is_checked in (False, True):
            checkpoint = None if is_checked else self.read_checkpoint(session_id, is_thorough=False)
            with self._folder.locked(session_id, writing=True):
                cursor = (
                    checkpoint.after if checkpoint else self._recovery.read_all(session_id, must_repair=True)
                ).cursor
                with self._folder.path(session_id).open("rb") as file:
                    # A backup of damage would replace the one that can mend it.
                    if journal.checksum(file, cursor.end) != cursor.crc:
                        continue
                    file.seek(cursor.start)
                    backup = journal.encode_backup(
                        session_id, file, cursor, journal.unseal(file.readline())["revision"]
                    )
                if self._recovery.backup(session_id)[1]:
                    self._folder.set_aside(session_id, "damaged", path.read_bytes())
                write_atomically(path, [backup])
                break
        return str(path)

    def written_at(self, session_id: str) -> float:
        try:
            return self._folder.path(session_id).stat().st_mtime
        except OSError:
            raise no_such_session(session_id) from None

    def ids(self) -> list[str]:
        return self._folder.ids()

    def delete(self, session_id: str) -> None:
        self._folder.delete(session_id)


def _is_at(file: BinaryIO, cursor: Cursor) -> bool:
    """Whether the cursor's last record is still in place. Leaves the file at the cursor."""
    file.seek(cursor.start)
    if file.read(len(cursor.seal)) != cursor.seal:
        return False
    file.seek(cursor.end - 1)
    return file.read(1) == b"\n"
