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

from ullage_protocol import databases
from ullage_protocol.errors import InvalidParams, NotFound, TooLarge, UllageError, Unreadable
from ullage_protocol.report import SubAgents
from ullage_server.adapters.transcripts.followed_database import FollowedDatabase
from ullage_server.adapters.transcripts.followed_file import FollowedFile
from ullage_server.engine.counting.count_cache import CountCache
from ullage_server.engine.messages.conversation import Conversation, SubAgent
from ullage_server.engine.transcripts import READERS
from ullage_server.engine.transcripts.base import SubAgentFiles, as_sub_agent, spend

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

    def sub_agents(self, path: str, counts: CountCache) -> SubAgents | None:
        conversation = counts.conversation
        found = [conversation.sub_agents] if conversation.sub_agents else []
        count = sum(each.count for each in found)
        for file, files in _sub_agent_files(Path(self.key(path)), conversation):
            with suppress(OSError, UllageError):
                status = file.stat()
                calls = _sub_agent_in(str(file), status.st_size, status.st_mtime_ns).calls
                found += filter(None, [spend(1, [call.usage for call in calls])])
                count += 0 if files.are_counted else 1
        if not found:
            return None
        return SubAgents(
            count=count,
            calls=sum(each.calls for each in found),
            input_tokens=sum(each.input_tokens for each in found),
            output_tokens=sum(each.output_tokens for each in found),
        )

    def sub_agent_calls(self, path: str, counts: CountCache) -> dict[str, SubAgent]:
        """A sub-agent's own file takes the place of what the transcript copied from it."""
        found = dict(counts.conversation.sub_agent_calls)
        for file, _ in _sub_agent_files(Path(self.key(path)), counts.conversation):
            with suppress(OSError, UllageError):
                status = file.stat()
                found[file.stem] = _sub_agent_in(str(file), status.st_size, status.st_mtime_ns)
        return found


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


def _sub_agent_files(path: Path, conversation: Conversation) -> Iterator[tuple[Path, SubAgentFiles]]:
    reader = READERS.get(conversation.kind)
    seen = {path.resolve()}
    for files in reader.sub_agent_files(path.stem, conversation) if reader else ():
        named = (
            each for each in path.parent.glob(files.pattern) if any(part in each.name for part in files.name_holds)
        )
        for found in filter(Path.is_file, named):
            with suppress(OSError), found.open("rb") as file:
                if found.resolve() not in seen and os.fsencode(files.first_line_holds) in file.readline(4096):
                    seen.add(found.resolve())
                    yield found, files


@lru_cache(maxsize=1024)
def _sub_agent_in(path: str, size: int, changed_at: int) -> SubAgent:
    conversation = _update(FollowedFile(None), path)
    return as_sub_agent(conversation) if conversation else SubAgent()
