"""Sessions as files: a journal for each, with its checkpoint, index, media and backup beside it."""

import errno
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import BinaryIO

from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.errors import Conflict, LimitReached, UllageError, Unreadable, Unwritable
from ullage_protocol.settings import check_session_id
from ullage_server.adapters.private_files import make_folder, sync_folder, temporary_prefix, write_atomically
from ullage_server.adapters.stores import journal
from ullage_server.adapters.stores.file_locks import locked
from ullage_server.adapters.stores.file_marks import Mark, read_mark, write_mark
from ullage_server.adapters.stores.file_media import read_media, write_media
from ullage_server.adapters.stores.journal import Cursor
from ullage_server.adapters.stores.sqlite_index import SqliteIndex
from ullage_server.engine.session.events import Record
from ullage_server.runtime.core.ports import Checkpoint, Stale, Stored, id_is_taken, no_such_session

# Shared by sessions, because a lock file cannot safely be deleted with its session.
_LOCK_FILES = 251
_LOCK_SECONDS = 120
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A journal up to this long is checked whole whenever its session is opened. That takes a few milliseconds.
_SHORT_JOURNAL = 16 * 1024 * 1024
_DERIVED = (".checkpoint", ".index", ".index-journal")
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

    def _set_mark(self, session_id: str, sequence: int, *, is_checked: bool = True) -> None:
        with suppress(OSError):
            changed_at = self._path(session_id).stat().st_ctime_ns if is_checked else 0
            write_mark(self._mark(session_id), Mark(sequence, changed_at))

    def _media(self, session_id: str) -> journal.ReadMedia:
        return partial(read_media, self._path(session_id, ".media"))

    def _write_all(self, session_id: str, lines: list[journal.Line], cursor: Cursor) -> None:
        for suffix in _DERIVED:
            self._path(session_id, suffix).unlink(missing_ok=True)
        for line in lines:
            write_media(self._path(session_id, ".media"), line.media, again=True)
        write_atomically(self._path(session_id), (line.data for line in lines))
        self._set_mark(session_id, cursor.sequence)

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
            try:
                self._write_all(session_id, lines, cursor)
            except OSError:
                shutil.rmtree(self._path(session_id, ".media"), ignore_errors=True)
                raise
        return Stored([], cursor, sum(line.size for line in lines), from_start=False)

    def append(self, session_id: str, cursor: Cursor, record: Record) -> Stored:
        line, media, size = journal.encode(record)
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
                is_checked = read_mark(self._mark(session_id)).changed_at == os.fstat(file.fileno()).st_ctime_ns
                write_media(self._path(session_id, ".media"), media)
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
            self._set_mark(session_id, record.sequence, is_checked=is_checked)
        return Stored([], cursor.past(line, record.sequence), size, from_start=False)

    def is_at_end(self, session_id: str, cursor: Cursor) -> bool:
        try:
            with open(self._path(session_id), "rb", buffering=0) as file:
                return _is_at(file, cursor) and not file.read(1)
        except OSError:
            return False

    def read(self, session_id: str) -> Stored:
        return self.mend(session_id, [])

    def read_after(self, session_id: str, cursor: Cursor) -> Stored | None:
        if self.is_at_end(session_id, cursor):
            return Stored([], cursor, 0, from_start=False)
        with (
            self._locked(session_id, writing=False),
            suppress(FileNotFoundError),
            self._path(session_id).open("rb") as file,
        ):
            if _is_at(file, cursor) and (found := journal.scan(file, cursor, 0, self._media(session_id))).is_whole:
                return Stored(found.records, found.cursor, found.size, from_start=False)
        return None

    def record(self, session_id: str, sequence: int) -> Record:
        with suppress(OSError), self._path(session_id).open("rb") as file:
            found = journal.decode(journal.find(file, sequence), self._media(session_id))
            if found and found[0].sequence == sequence:
                return found[0]
        return self.read(session_id).records[sequence - 1]  # which mends the damage, or reports it

    def read_checkpoint(self, session_id: str, *, is_thorough: bool) -> Checkpoint | None:
        path, media = self._path(session_id), self._media(session_id)
        with self._locked(session_id, writing=False), suppress(FileNotFoundError), path.open("rb") as file:
            decoded = journal.decode_checkpoint(self._path(session_id, ".checkpoint").read_bytes(), media)
            if decoded is None:
                return None
            fields, state, size = decoded
            cursor, mark = journal.cursor_at(fields["sequence"], fields["journal"]), read_mark(self._mark(session_id))
            was_touched, is_short = (
                mark.changed_at != os.fstat(file.fileno()).st_ctime_ns,
                is_thorough and cursor.end < _SHORT_JOURNAL,
            )
            if (was_touched or is_short) and journal.checksum(file, cursor.end) != cursor.crc:
                return None
            found = journal.scan(file, cursor, 0, media) if _is_at(file, cursor) else None
            if found is None or not found.is_whole or found.cursor.sequence < mark.sequence:
                return None
            if was_touched:
                self._set_mark(session_id, found.cursor.sequence)
            problems = self._kept_damage(session_id) + _unfinished(found, path, session_id)
            problems += self._backup(session_id)[1] if is_short else []
            return Checkpoint(state, size, Stored(found.records, found.cursor, found.size, False, problems))
        return None

    @contextmanager
    def _while_current(self, session_id: str, cursor: Cursor) -> Iterator[bool]:
        """So that nothing is written for a session that has been deleted or replaced meanwhile."""
        with self._locked(session_id, writing=True):
            is_current = False
            with suppress(FileNotFoundError), self._path(session_id).open("rb") as file:
                is_current = _is_at(file, cursor)
            yield is_current

    def write_checkpoint(self, session_id: str, cursor: Cursor, state: JsonObject) -> int:
        line, path = (
            journal.encode_checkpoint(cursor.sequence, cursor.to_json(), state),
            self._path(session_id, ".checkpoint"),
        )
        with self._while_current(session_id, cursor) as is_current:
            if not is_current:
                return 0
            for leftover in self._folder.glob(f"{temporary_prefix(path)}*"):  # of a writer that was killed
                leftover.unlink()
            write_media(self._path(session_id, ".media"), line.media)
            write_atomically(path, [line.data])
        return line.size

    def index(self, session_id: str) -> SqliteIndex:
        return SqliteIndex(self._path(session_id, ".index"), partial(self._while_current, session_id))

    def mend(self, session_id: str, known: Sequence[Record]) -> Stored:
        with self._locked(session_id, writing=False):
            return self._read_all(session_id, known=known)

    def salvage(self, session_id: str) -> Stored:
        with self._locked(session_id, writing=False):
            records, losses = self._gather(session_id, self._backed_up(session_id))
        return Stored(records, None, 0, from_start=True, problems=losses)

    def _backup(self, session_id: str) -> tuple[JsonObject | None, list[Problem]]:
        path = self._path(session_id, ".json")
        with suppress(FileNotFoundError):
            message = "The snapshot is damaged, so the journal was used. session/save writes a new one."
            fields = journal.unseal(path.read_bytes())
            return fields, [] if fields else [_problem(message, path, session_id)]
        return None, []

    def _backed_up(self, session_id: str) -> list[Record]:
        fields, _ = self._backup(session_id)
        return journal.records_in_backup(fields, self._media(session_id)) if fields else []

    def _read_all(self, session_id: str, *, must_repair: bool = False, known: Sequence[Record] = ()) -> Stored:
        """`known` is the latest records, as a reader holds them."""
        self._require(session_id)
        path, (backup, problems) = self._path(session_id), self._backup(session_id)
        with suppress(FileNotFoundError), path.open("rb") as file:
            found = journal.scan(file, Cursor(), path.stat().st_size, self._media(session_id))
            records = found.records
            was_cut = bool(known) and len(records) < known[-1].sequence and _agree(known, records)
            was_cut |= len(records) < read_mark(self._mark(session_id)).sequence
            was_cut |= backup is not None and bool(records) and records[-1].revision < backup["revision"]
            if found.is_whole and records and not was_cut:
                self._set_mark(session_id, found.cursor.sequence)
                problems = [*self._kept_damage(session_id), *problems, *_unfinished(found, path, session_id)]
                return Stored(records, found.cursor, found.size, True, problems)
        if not backup and not path.exists():
            raise Unreadable(
                f"{self._path(session_id, '.json')} is damaged, or is not ullage's. "
                "To import a file, give session/create its path."
            )
        saved = self._backed_up(session_id)
        records, losses = self._gather(session_id, saved)
        if known and _agree(known, records):
            records, losses = self._gather(session_id, [*saved, *known])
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
            found = journal.scan(file, Cursor(), path.stat().st_size, self._media(session_id))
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
            self._write_all(session_id, lines, cursor)
        except OSError:
            if must_repair:
                raise
        unrepaired = _problem("The journal is damaged, and could not be repaired.", path, session_id)
        return Stored(
            records, cursor, sum(line.size for line in lines), True, self._kept_damage(session_id) or [unrepaired]
        )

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
        for is_checked in (False, True):
            checkpoint = None if is_checked else self.read_checkpoint(session_id, is_thorough=False)
            with self._locked(session_id, writing=True):
                cursor = (checkpoint.after if checkpoint else self._read_all(session_id, must_repair=True)).cursor
                with self._path(session_id).open("rb") as file:
                    # A backup of damage would replace the one that can mend it.
                    if journal.checksum(file, cursor.end) != cursor.crc:
                        continue
                    file.seek(cursor.start)
                    backup = journal.encode_backup(
                        session_id, file, cursor, journal.unseal(file.readline())["revision"]
                    )
                if self._backup(session_id)[1]:
                    self._set_aside(session_id, "damaged", path.read_bytes())
                write_atomically(path, [backup])
                break
        return str(path)

    def written_at(self, session_id: str) -> float:
        try:
            return self._path(session_id).stat().st_mtime
        except OSError:
            raise no_such_session(session_id) from None

    def ids(self) -> list[str]:
        try:
            listed = os.listdir(self._folder)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise Unreadable(f"Cannot list {self._folder}: {error.strerror}.") from None
        ids = sorted(filter(None, {_id_of(found[1]) for name in listed if (found := _STORED_NAME.fullmatch(name))}))
        with_media = {_id_of(name.removesuffix(".media")) for name in listed if name.endswith(".media")}
        for orphan in filter(None, with_media.difference(ids)):
            with suppress(UllageError), self._locked(orphan, writing=True):
                if not self._exists(orphan):
                    shutil.rmtree(self._path(orphan, ".media"), ignore_errors=True)
        return ids

    def delete(self, session_id: str) -> None:
        with self._locked(session_id, writing=True):
            self._require(session_id)
            files = [self._path(session_id, suffix) for suffix in (*_DERIVED, ".json", ".jsonl")]
            leftovers = [*self._kept.glob(self._path(session_id, "~*").name)]
            leftovers += [each for file in files for each in self._folder.glob(f"{temporary_prefix(file)}*")]
            # The journal goes last: after a crash the session is either whole or gone.
            for file in [*leftovers, self._mark(session_id), *files]:
                file.unlink(missing_ok=True)
            # After the journal that names it. If a crash leaves it behind, the next listing removes it.
            shutil.rmtree(self._path(session_id, ".media"), ignore_errors=True)
            sync_folder(self._folder)


def _id_of(name: str) -> str | None:
    with suppress(ValueError):
        return check_session_id(re.sub(r"\+([a-z])", lambda letter: letter[1].upper(), name))
    return None


def _agree(known: Sequence[Record], records: Sequence[Record]) -> bool:
    """False if `known` is of an earlier session with this id."""
    by_sequence = {record.sequence: record for record in known}
    is_older = bool(records) and records[0].sequence < known[0].sequence and records[0].at > known[0].at
    return not is_older and all(by_sequence.get(record.sequence, record) == record for record in records)


def _unfinished(found: journal.Scan, path: Path, session_id: str) -> list[Problem]:
    message = "The journal ends in an unfinished write, which was left out."
    return [_problem(message, path, session_id)] if found.tail else []


def _problem(message: str, path: Path, session_id: str, line: int | None = None) -> Problem:
    return Problem(message=message, path=str(path), line=line, session_id=session_id)


def _is_at(file: BinaryIO, cursor: Cursor) -> bool:
    """Whether the cursor's last record is still in place. Leaves the file at the cursor."""
    file.seek(cursor.start)
    if file.read(len(cursor.seal)) != cursor.seal:
        return False
    file.seek(cursor.end - 1)
    return file.read(1) == b"\n"
