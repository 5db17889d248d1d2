"""Where each session's files are, and who may write them. docs/sessions.md lists them."""

import errno
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path

from ullage_protocol.errors import Conflict, LimitReached, UllageError, Unreadable, Unwritable
from ullage_protocol.settings import check_session_id
from ullage_server.adapters.private_files import make_folder, sync_folder, temporary_prefix, write_atomically
from ullage_server.adapters.stores import journal
from ullage_server.adapters.stores.file_locks import locked
from ullage_server.adapters.stores.file_marks import Mark, write_mark
from ullage_server.adapters.stores.file_media import read_media, write_media
from ullage_server.adapters.stores.journal import Cursor
from ullage_server.runtime.core.ports import no_such_session

# Shared by sessions, because a lock file cannot safely be deleted with its session.
_LOCK_FILES = 251
_LOCK_SECONDS = 120
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DERIVED = (".checkpoint", ".index", ".index-journal")
_STEM = r"([a-z0-9_+][a-z0-9._+-]*)"
_STORED_NAME = re.compile(rf"{_STEM}\.jsonl?")
# A journal has a temporary name while its session is being made or deleted.
_TEMPORARY_JOURNAL = re.compile(rf"\.{_STEM}\.jsonl~.*")


@lru_cache(maxsize=1024)
def _path_in(folder: str, session_id: str, suffix: str) -> Path:
    # Capitals are marked, so that "A" and "a" stay apart on a file system that ignores case.
    return Path(folder, re.sub("[A-Z]", lambda c: f"+{c[0].lower()}", check_session_id(session_id)) + suffix)


class SessionFolder:
    def __init__(self, folder: Path) -> None:
        self.root = folder
        self._locks = folder / ".locks"
        self.kept = folder / "kept"
        self.location = str(folder)

    def path(self, session_id: str, suffix: str = ".jsonl") -> Path:
        return _path_in(self.location, session_id, suffix)

    def exists(self, session_id: str) -> bool:
        return self.path(session_id).exists() or self.path(session_id, ".json").exists()

    def mark(self, session_id: str) -> Path:
        return _path_in(str(self._locks), session_id, ".last")

    def set_mark(self, session_id: str, sequence: int, *, is_checked: bool = True) -> None:
        with suppress(OSError):
            changed_at = self.path(session_id).stat().st_ctime_ns if is_checked else 0
            write_mark(self.mark(session_id), Mark(sequence, changed_at))

    def media(self, session_id: str) -> journal.ReadMedia:
        return partial(read_media, self.path(session_id, ".media"))

    def write_all(self, session_id: str, lines: list[journal.Line], cursor: Cursor) -> None:
        def after_their_media() -> Iterator[bytes]:
            for line in lines:
                write_media(self.path(session_id, ".media"), line.media)
                yield line.data

        for suffix in _DERIVED:
            self.path(session_id, suffix).unlink(missing_ok=True)
        write_atomically(self.path(session_id), after_their_media())
        self.set_mark(session_id, cursor.sequence)

    def require(self, session_id: str) -> None:
        if not self.exists(session_id):
            raise no_such_session(session_id)

    @contextmanager
    def locked(self, session_id: str, *, writing: bool) -> Iterator[None]:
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
            cause = f"session {session_id} in {self.root}: {error.strerror}"
            if not writing:
                raise Unreadable(f"Cannot read {cause}.") from None
            failure = LimitReached if error.errno in _OUT_OF_SPACE else Unwritable
            raise failure(f"Cannot write {cause}. Nothing was changed; put that right, then try again.") from None

    def set_aside(self, session_id: str, kind: str, data: bytes) -> None:
        make_folder(self.kept)
        write_atomically(self.kept / self.path(session_id, f"~{kind}-{time.time_ns()}").name, [data])

    def ids(self) -> list[str]:
        try:
            listed = os.listdir(self.root)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise Unreadable(f"Cannot list {self.root}: {error.strerror}.") from None
        ids = _ids_among(listed, _STORED_NAME)
        # Media without a journal is no sign of a crash: someone may be copying the folder, or mending the journal.
        for session_id in _ids_among(listed, _TEMPORARY_JOURNAL) - ids:
            with suppress(UllageError), self.locked(session_id, writing=True):
                if not self.exists(session_id):
                    self._remove_remains(session_id)
        return sorted(ids)

    def delete(self, session_id: str) -> None:
        with self.locked(session_id, writing=True):
            self.require(session_id)
            files = [self.path(session_id, suffix) for suffix in (*_DERIVED, ".json")]
            kept = self.path(session_id, "~*").name
            leftovers = [*self.kept.glob(kept), *self.kept.glob(f".{kept}")]
            leftovers += [each for file in files for each in self.root.glob(f"{temporary_prefix(file)}*")]
            for file in [*leftovers, self.mark(session_id), *files]:
                file.unlink(missing_ok=True)
            # The session is whole until this step, and gone after it. After a crash, the next listing does the rest.
            path = self.path(session_id)
            with suppress(FileNotFoundError):
                path.replace(self.root / f"{temporary_prefix(path)}deleted")
            sync_folder(self.root)
            self._remove_remains(session_id)

    def _remove_remains(self, session_id: str) -> None:
        shutil.rmtree(self.path(session_id, ".media"), ignore_errors=True)
        for temporary in self.root.glob(f"{temporary_prefix(self.path(session_id))}*"):
            temporary.unlink()


def _ids_among(names: list[str], pattern: re.Pattern[str]) -> set[str]:
    return set(filter(None, (_id_of(found[1]) for name in names if (found := pattern.fullmatch(name)))))


def _id_of(name: str) -> str | None:
    with suppress(ValueError):
        return check_session_id(re.sub(r"\+([a-z])", lambda letter: letter[1].upper(), name))
    return None
