"""Sessions as files: a journal for each, and a snapshot once it has been saved."""

import errno
import os
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from ullage_protocol.base import Problem
from ullage_protocol.errors import Conflict, LimitReached, Unreadable, Unwritable
from ullage_protocol.settings import check_session_id
from ullage_server.adapters.private_files import make_folder, sync_folder, temporary_prefix, write_atomically
from ullage_server.adapters.stores import journal
from ullage_server.adapters.stores.file_locks import locked
from ullage_server.adapters.stores.journal import Cursor
from ullage_server.engine.session.events import Record
from ullage_server.runtime.core.ports import Stale, Stored, id_is_taken, no_such_session

# Shared by sessions, because a lock file cannot safely be deleted with its session.
_LOCK_FILES = 251
_LOCK_SECONDS = 120
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STORED_NAME = re.compile(r"([a-z0-9_+][a-z0-9._+-]*)\.jsonl?")


@lru_cache(maxsize=1024)
def _path_in(folder: str, session_id: str, suffix: str) -> Path:
    # Capitals are marked, so that "A" and "a" stay apart on a file system that ignores case.
    return Path(folder, re.sub("[A-Z]", lambda c: f"+{c[0].lower()}", check_session_id(session_id)) + suffix)


class FileStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks = folder / ".locks"
        self._kept = folder / "kept"
        self.location = str(folder)

    def _path(self, session_id: str, suffix: str = ".jsonl") -> Path:
        return _path_in(self.location, session_id, suffix)

    def _exists(self, session_id: str) -> bool:
        return self._path(session_id).exists() or self._path(session_id, ".json").exists()

    def _mark(self, session_id: str) -> Path:
        return _path_in(str(self._locks), session_id, ".last")

    def _set_mark(self, session_id: str, sequence: int) -> None:
        """Only this shows that a journal was cut between two lines. It may lag, so it is not synced."""
        with suppress(OSError):
            descriptor = os.open(self._mark(session_id), os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, b"%012d" % sequence)
            finally:
                os.close(descriptor)

    def _marked(self, session_id: str) -> int:
        try:
            return int(self._mark(session_id).read_bytes())
        except (OSError, ValueError):
            return 0

    def _require(self, session_id: str) -> None:
        if not self._exists(session_id):
            raise no_such_session(session_id)

    @contextmanager
    def _locked(self, session_id: str, *, writing: bool) -> Iterator[None]:
        lock = os.path.join(self._locks, str(zlib.crc32(session_id.encode()) % _LOCK_FILES))
        try:
            with ExitStack() as held:
                try:
                    make_folder(self._locks)
                    held.enter_context(locked(lock, _LOCK_SECONDS))
                except OSError:
                    if writing:  # A store that cannot be written has no writers for a reader to wait for.
                        raise
                yield
        except TimeoutError:
            raise Conflict(f"Another process has held {lock} for {_LOCK_SECONDS} s. Stop it, then try again.") from None
        except OSError as error:
            cause = f"session {session_id} in {self._folder}: {error.strerror}"
            if not writing:
                raise Unreadable(f"Cannot read {cause}.") from None
            failure = LimitReached if error.errno in _OUT_OF_SPACE else Unwritable
            raise failure(f"Cannot write {cause}. Nothing was changed; put that right, then try again.") from None

    def create(self, session_id: str, records: Sequence[Record]) -> Stored:
        lines, cursor = journal.encode_all(records)
        with self._locked(session_id, writing=True):
            if self._exists(session_id):
                raise id_is_taken(session_id)
            self._mark(session_id).unlink(missing_ok=True)
            write_atomically(self._path(session_id), lines)
            self._set_mark(session_id, cursor.sequence)
        return Stored([], cursor, cursor.end, from_start=False)

    def append(self, session_id: str, cursor: Cursor, record: Record) -> Stored:
        line = journal.encode(record)
        with self._locked(session_id, writing=True):
            if not self._path(session_id).exists():
                self._read_all(session_id, must_repair=True)
                raise Stale
            with self._path(session_id).open("r+b", buffering=0) as file:
                if not _is_at(file, cursor):
                    self._read_all(session_id, must_repair=True)
                    raise Stale
                if tail := file.read():
                    if b"\n" in tail or journal.unseal(tail) or journal.unseal(tail[:-1]):
                        raise Stale
                    self._set_aside(session_id, "torn", tail)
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
            self._set_mark(session_id, record.sequence)
        cursor = cursor.past(line, record.sequence)
        return Stored([], cursor, cursor.end, from_start=False)

    def is_at_end(self, session_id: str, cursor: Cursor) -> bool:
        try:
            with open(self._path(session_id), "rb", buffering=0) as file:
                return _is_at(file, cursor) and not file.read(1)
        except OSError:
            return False

    def read(self, session_id: str, cursor: Cursor | None = None) -> Stored:
        if cursor is not None and self.is_at_end(session_id, cursor):
            return Stored([], cursor, cursor.end, from_start=False)
        with self._locked(session_id, writing=False):
            if cursor is not None:
                with suppress(FileNotFoundError), self._path(session_id).open("rb") as file:
                    if _is_at(file, cursor) and (found := journal.scan(file, cursor, 0)).is_whole:
                        return Stored(found.records, found.cursor, found.cursor.end, from_start=False)
            return self._read_all(session_id, seen=cursor.sequence if cursor else 0)

    def mend(self, session_id: str, known: Sequence[Record]) -> Stored:
        with self._locked(session_id, writing=False):
            return self._read_all(session_id, known=known)

    def salvage(self, session_id: str) -> Stored:
        with self._locked(session_id, writing=False):
            records, losses = self._gather(session_id, self._snapshot(session_id)[0])
        return Stored(records, None, 0, from_start=True, problems=losses)

    def _snapshot(self, session_id: str) -> tuple[list[Record], Cursor, int]:
        try:
            return journal.decode_snapshot(self._path(session_id, ".json").read_bytes()) or ([], Cursor(), 0)
        except FileNotFoundError:
            return [], Cursor(), 0

    def _read_all(
        self, session_id: str, *, must_repair: bool = False, known: Sequence[Record] = (), seen: int = 0
    ) -> Stored:
        self._require(session_id)
        path = self._path(session_id)
        saved, cursor, crc = self._snapshot(session_id)
        problems = self._kept_damage(session_id)
        if not saved and (snapshot := self._path(session_id, ".json")).exists():
            message = "The snapshot is damaged, so the journal was used. session/save writes a new one."
            problems.append(_problem(message, snapshot, session_id))
        with suppress(FileNotFoundError), path.open("rb") as file:
            if zlib.crc32(file.read(cursor.end)) == crc:
                found = journal.scan(file, cursor, path.stat().st_size)
                records = [*saved, *found.records]
                was_cut = len(records) < len(known) and records[:1] == list(known[:1])
                # A reader that has seen more will mend the journal with what it holds.
                was_cut |= seen <= len(records) < self._marked(session_id)
                if found.is_whole and records and not was_cut:
                    if found.tail:
                        message = "The journal ends in an unfinished write, which was left out."
                        problems.append(_problem(message, path, session_id))
                    return Stored(records, found.cursor, found.cursor.end, True, problems)
        if not saved and not path.exists():
            raise Unreadable(
                f"{snapshot} is damaged, or is not ullage's. To import a file, give session/create its path."
            )
        records, losses = self._gather(session_id, saved)
        # `known` may be of an earlier session with this id.
        if known and all(known[record.sequence - 1] == record for record in records if record.sequence <= len(known)):
            records, losses = self._gather(session_id, max(saved, list(known), key=len))
        if losses:
            raise Unreadable(
                f"Session {session_id} is damaged, and {path} was left as it is. {losses[0].message} "
                "To copy what is readable, call session/create with forkOf and salvage.",
                line=losses[0].line,
            )
        return self._repair(session_id, records, must_repair=must_repair)

    def _gather(self, session_id: str, saved: list[Record]) -> tuple[list[Record], list[Problem]]:
        """Every record that the snapshot or the journal still has, and what neither has."""
        self._require(session_id)
        path, found = self._path(session_id), journal.Scan(Cursor())
        with suppress(FileNotFoundError), path.open("rb") as file:
            found = journal.scan(file, Cursor(), path.stat().st_size)
        by_sequence = {record.sequence: record for record in [*found.records, *saved]}
        last = max(1, found.cursor.sequence + found.lost_at_end, *by_sequence)
        losses = [
            _problem(f"Line {number} of the journal is damaged or missing.", path, session_id, line=number)
            for number in range(1, last + 1)
            if number not in by_sequence
        ]
        return [by_sequence[number] for number in sorted(by_sequence)], losses

    def _repair(self, session_id: str, records: list[Record], *, must_repair: bool) -> Stored:
        """Nothing was lost, so the journal is written anew. The damaged one is kept beside it."""
        path, (lines, cursor) = self._path(session_id), journal.encode_all(records)
        try:
            damaged = path.read_bytes() if path.exists() else b""
            self._set_aside(session_id, "damaged", damaged)
            write_atomically(path, lines)
            self._set_mark(session_id, cursor.sequence)
        except OSError:
            if must_repair:
                raise
        unrepaired = _problem("The journal is damaged, and could not be repaired.", path, session_id)
        return Stored(records, cursor, cursor.end, True, self._kept_damage(session_id) or [unrepaired])

    def _set_aside(self, session_id: str, kind: str, data: bytes) -> None:
        make_folder(self._kept)
        write_atomically(self._kept / self._path(session_id, f"~{kind}-{time.time_ns()}").name, [data])

    def _kept_damage(self, session_id: str) -> list[Problem]:
        message = (
            "A damaged file was replaced; anything that followed its last readable record is gone. "
            "Its bytes are kept here until you delete them."
        )
        kept = self._kept.glob(self._path(session_id, "~damaged-*").name)
        return [_problem(message, path, session_id) for path in sorted(kept)]

    def save(self, session_id: str) -> str:
        path = self._path(session_id, ".json")
        with self._locked(session_id, writing=True):
            stored = self._read_all(session_id, must_repair=True)
            with self._path(session_id).open("rb") as file:
                crc = zlib.crc32(file.read(stored.cursor.end))
            if any(problem.path == str(path) for problem in stored.problems):
                self._set_aside(session_id, "damaged", path.read_bytes())
            write_atomically(path, [journal.encode_snapshot(session_id, stored.records, stored.cursor, crc)])
        return str(path)

    def written_at(self, session_id: str) -> float:
        try:
            return self._path(session_id).stat().st_mtime
        except OSError:
            raise no_such_session(session_id) from None

    def ids(self) -> list[str]:
        try:
            names = {found[1] for name in os.listdir(self._folder) if (found := _STORED_NAME.fullmatch(name))}
        except FileNotFoundError:
            return []
        except OSError as error:
            raise Unreadable(f"Cannot list {self._folder}: {error.strerror}.") from None
        ids = []
        for name in sorted(names):
            with suppress(ValueError):
                ids.append(check_session_id(re.sub(r"\+([a-z])", lambda c: c[1].upper(), name)))
        return ids

    def delete(self, session_id: str) -> None:
        with self._locked(session_id, writing=True):
            self._require(session_id)
            files = [self._path(session_id, ".json"), self._path(session_id)]
            leftovers = [*self._kept.glob(self._path(session_id, "~*").name)]
            leftovers += [each for file in files for each in self._folder.glob(f"{temporary_prefix(file)}*")]
            # The journal goes last: after a crash the session is either whole or gone.
            for file in [*leftovers, self._mark(session_id), *files]:
                file.unlink(missing_ok=True)
            sync_folder(self._folder)


def _problem(message: str, path: Path, session_id: str, line: int | None = None) -> Problem:
    return Problem(message=message, path=str(path), line=line, session_id=session_id)


def _is_at(file: BinaryIO, cursor: Cursor) -> bool:
    """Whether the cursor's last record is still in place. Leaves the file at the cursor."""
    file.seek(cursor.start)
    if file.read(len(cursor.seal)) != cursor.seal:
        return False
    file.seek(cursor.end - 1)
    return file.read(1) == b"\n"
