"""From a FILE argument to text, or to a source that the server can open."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, BinaryIO

from ullage_client.cli import terminal
from ullage_client.cli.server import Server
from ullage_client.connection import Json
from ullage_client.status import UsageError
from ullage_protocol import databases, textfiles
from ullage_protocol.errors import UllageError
from ullage_protocol.framing import MAX_MESSAGE_BYTES

if TYPE_CHECKING:
    from ullage_client.discovery import Transcript

STDIN = "-"
_CHUNK_BYTES = 1 << 20
# Stops an endless pipe from filling the disk.
_MAX_SPOOL_BYTES = 4 * MAX_MESSAGE_BYTES


def display_name(file: str) -> str:
    return "stdin" if file == STDIN else file


@contextmanager
def _opened(file: str) -> Iterator[BinaryIO]:
    try:
        opened = nullcontext(sys.stdin.buffer) if file == STDIN else open(file, "rb")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    with opened as stream:
        yield stream


def _chunks(stream: BinaryIO, name: str, limit: int) -> Iterator[bytes]:
    size = 0
    while chunk := stream.read(_CHUNK_BYTES):
        size += len(chunk)
        if size > limit:
            raise UsageError(f"{name} is over the limit of {limit >> 20} MiB.")
        yield chunk
        if len(chunk) < _CHUNK_BYTES:  # On a terminal, one more read would wait for a second Ctrl-D.
            return


def read_bytes(file: str) -> bytes:
    with _opened(file) as stream:
        return b"".join(_chunks(stream, display_name(file), MAX_MESSAGE_BYTES))


def decode(data: bytes, file: str) -> str:
    try:
        return textfiles.decode(data)
    except UnicodeDecodeError:
        raise UsageError(f"{display_name(file)} is not UTF-8, UTF-16 or UTF-32 text.") from None


class Source:
    """A stored session or a file, as the parameters that name it."""

    def __init__(self, params: Json, spooled_from: str | None = None) -> None:
        self.params = params
        self._spooled_from = spooled_from

    def ask(self, server: Server, method: str, params: Json) -> Json:
        """Calls a method on this source. Errors and problems name what the user gave, not a temporary file."""
        try:
            result = server.call(method, {**params, **self.params})
        except UllageError as error:
            error.message = self._renamed(error.message)
            error.args = (error.message,)
            raise
        for problem in result.get("problems", ()):
            problem.update({key: self._renamed(value) for key, value in problem.items() if isinstance(value, str)})
        return result

    def _renamed(self, text: str) -> str:
        if self._spooled_from is None:
            return text
        path = self.params["path"]
        return text.replace(path, self._spooled_from).replace(os.path.basename(path), self._spooled_from)


@contextmanager
def open_source(args: Namespace, default: str | None = None, *, lasting: bool = False) -> Iterator[Source]:
    """Without a FILE, a session or a `default`, the source is the newest transcript for the current folder.

    A `lasting` source is read again as it changes, so a copy of a pipe will not do.
    """
    if args.session is not None:
        if args.file is not None:
            raise UsageError("Give FILE or --session, not both.")
        yield Source({"sessionId": args.session})
        return
    file = args.file if args.file is not None else default or _announce_newest()
    file, session_id = databases.split_path(file)
    # /dev/stdin and /dev/fd/N would name the server's descriptors, not ours.
    if file != STDIN and os.path.isfile(path := os.path.realpath(file)) and not path.startswith("/dev/fd/"):
        yield Source({"path": f"{path}#{session_id}" if session_id else path})
    elif lasting:
        raise UsageError(f"Cannot follow {display_name(file)}: there is no such regular file.")
    else:
        name = display_name(file)
        with _opened(file) as stream, spooled(_chunks(stream, name, _MAX_SPOOL_BYTES), name) as source:
            yield source


@contextmanager
def spooled(chunks: Iterable[bytes], name: str) -> Iterator[Source]:
    import signal
    import tempfile

    # By default these signals skip `finally`, which would leave the conversation in the temporary folder.
    for ending in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, ending) and signal.getsignal(getattr(signal, ending)) == signal.SIG_DFL:
            signal.signal(getattr(signal, ending), lambda number, frame: sys.exit(128 + number))
    descriptor, path = tempfile.mkstemp(prefix="ullage-")
    try:
        with open(descriptor, "wb") as spool:
            spool.writelines(chunks)
        yield Source({"path": os.path.realpath(path)}, spooled_from=name)
    finally:
        os.unlink(path)


def newest_transcript(remedy: str = "") -> "Transcript":
    from ullage_client import discovery

    folder = os.getcwd()
    transcript = discovery.newest_transcript(folder)
    if transcript is None:
        raise UsageError(f"No transcript for {folder} in {', '.join(discovery.places_searched())}. {remedy}".rstrip())
    return transcript


def _announce_newest() -> str:
    transcript = newest_transcript(remedy="Give a FILE, - for stdin, or --session ID. `ullage sessions` lists the IDs.")
    terminal.tell(f"Reading the newest {transcript.agent} transcript for this folder: {transcript.path}")
    return transcript.path
