"""Transcripts and saved requests on disk. They are read, and never written."""

import io
import os
import stat
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ullage_protocol import databases
from ullage_protocol.errors import InvalidParams, NotFound, TooLarge, UllageError, Unreadable
from ullage_server.adapters.transcripts.followed_database import FollowedDatabase
from ullage_server.adapters.transcripts.followed_file import FollowedFile
from ullage_server.engine.counting.count_cache import CountCache
from ullage_server.engine.messages.conversation import Conversation, SubAgent
from ullage_server.engine.transcripts import READERS
from ullage_server.engine.transcripts.base import SubAgentFiles, as_sub_agent, without_inherited_calls

_MAX_FOLLOWED = 16
_MAX_FOLLOWED_BYTES = 256 * 1024 * 1024


class TranscriptFiles:
    def __init__(self) -> None:
        self._followed: OrderedDict[str, tuple[FollowedFile | FollowedDatabase, CountCache]] = OrderedDict()
        self._lock = threading.Lock()

    def key(self, path: str) -> str:
        try:
            os.fsencode(path)
            if path and "\0" not in path:
                return os.path.abspath(os.path.expanduser(path))
        except UnicodeEncodeError:
            pass
        raise InvalidParams("path is empty, or holds a character that no file name can.")

    def read(self, path: str, format_name: str | None) -> CountCache:
        path = self.key(path)
        with self._lock:
            # Taken out while it is read, so that a failure or a cancellation leaves nothing half done.
            followed, counts = self._followed.pop(path, (None, None))
        with _naming(path):
            if followed is None or followed.format_name != format_name:
                followed, counts = _follow(path, format_name), None
            conversation = _update(followed, path)
        if conversation:
            for problem in conversation.problems:
                problem.path = path
            counts = counts or CountCache(conversation)
            counts.conversation = conversation
        assert counts is not None
        with self._lock:
            self._followed[path] = followed, counts
            while len(self._followed) > 1 and (
                len(self._followed) > _MAX_FOLLOWED
                or sum(each.size for each, _ in self._followed.values()) > _MAX_FOLLOWED_BYTES
            ):
                self._followed.popitem(last=False)
        return counts

    def read_text(self, text: str) -> Conversation:
        data = text.encode(errors="replace")
        return FollowedFile(None).read_anew(io.BytesIO(data), len(data))

    def sub_agent_calls(self, path: str, counts: CountCache) -> dict[str, SubAgent]:
        """A sub-agent's own file takes the place of what the transcript copied from it."""
        file, conversation = Path(self.key(path)), counts.conversation
        return conversation.sub_agent_calls | _descendants(file, _Log.of(file, conversation))


def _follow(path: str, format_name: str | None) -> FollowedFile | FollowedDatabase:
    file, session_id = databases.split_path(path)
    return FollowedDatabase(file, session_id, format_name) if databases.is_database(file) else FollowedFile(format_name)


def _update(followed: FollowedFile | FollowedDatabase, path: str) -> Conversation | None:
    if isinstance(followed, FollowedDatabase):
        return followed.update()
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise Unreadable("This is not a regular file.")
    with open(path, "rb") as file:
        return followed.update(file)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Makes each error say which file it is about."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"There is no file {path}.") from None
    except OSError as error:
        raise Unreadable(f"Cannot read {path}: {error.strerror}.") from None
    except (Unreadable, TooLarge) as error:
        error.message = f"{path}: {error.message}"
        raise


class _Log(NamedTuple):
    """What the bill needs from a transcript."""

    agent: SubAgent
    children: list[SubAgentFiles]

    @classmethod
    def of(cls, path: Path, conversation: Conversation) -> "_Log":
        reader = READERS.get(conversation.kind)
        return cls(as_sub_agent(conversation), reader.sub_agent_files(path.stem, conversation) if reader else [])


def _descendants(path: Path, log: _Log) -> dict[str, SubAgent]:
    """The sub-agents that have files of their own, and those that they started in turn."""
    found: dict[str, SubAgent] = {}
    seen, parents = {path.resolve()}, [(path, log)]
    while parents:
        path, parent = parents.pop()
        for file in _matching(path.parent, parent.children):
            with suppress(OSError, UllageError):
                if file.resolve() not in seen:
                    seen.add(file.resolve())
                    status = file.stat()
                    child = _log_in(file, status.st_size, status.st_mtime_ns)
                    found[file.stem] = without_inherited_calls(child.agent, parent.agent)
                    parents.append((file, child))
    return found


def _matching(folder: Path, wanted: list[SubAgentFiles]) -> Iterator[Path]:
    for files in wanted:
        named = (each for each in folder.glob(files.pattern) if any(part in each.name for part in files.name_holds))
        for found in sorted(filter(Path.is_file, named)):
            with suppress(OSError), found.open("rb") as file:
                if os.fsencode(files.first_line_holds) in file.readline(4096):
                    yield found


@lru_cache(maxsize=1024)
def _log_in(path: Path, size: int, changed_at: int) -> _Log:
    conversation = _update(FollowedFile(None), str(path))
    return _Log.of(path, conversation) if conversation else _Log(SubAgent(), [])
