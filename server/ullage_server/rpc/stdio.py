"""Standard input and output as asyncio streams."""

import asyncio
import os
import socket
import stat
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

CHUNK_BYTES = 1 << 18

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def claim_stdout() -> int:
    """Returns the real stdout. From here on, whatever writes to descriptor 1 reaches stderr."""
    output = os.dup(1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return output


@asynccontextmanager
async def stdio_streams(output: int) -> AsyncIterator[Streams]:
    statuses = [os.fstat(0), os.fstat(output)]
    are_pipes = all(stat.S_ISFIFO(each.st_mode) or stat.S_ISSOCK(each.st_mode) for each in statuses)
    # Pipes are switched to non-blocking, which must not happen to one that stderr shares.
    is_shared = os.path.samestat(*statuses) or os.path.samestat(statuses[1], os.fstat(2))
    direct = os.name == "posix" and are_pipes and not is_shared
    async with (_pipes if direct else _pumped)(output) as streams:
        yield streams


@asynccontextmanager
async def _pipes(output: int) -> AsyncIterator[Streams]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(CHUNK_BYTES)
    source, sink = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(output), "wb", 0)
    reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), source)
    writing, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sink
    )
    try:
        yield reader, asyncio.StreamWriter(writing, protocol, None, loop)
    finally:
        reading.close()
        # The next command in a shell script may inherit these.
        os.set_blocking(0, True)
        os.set_blocking(output, True)


@asynccontextmanager
async def _pumped(output: int) -> AsyncIterator[Streams]:
    """Files, terminals and Windows pipes cannot be polled, so threads copy them through a socket pair."""
    ours, theirs = socket.socketpair()

    def pump_in() -> None:
        with suppress(OSError):
            while chunk := os.read(0, CHUNK_BYTES):
                theirs.sendall(chunk)
        with suppress(OSError):
            theirs.shutdown(socket.SHUT_WR)

    def pump_out() -> None:
        with suppress(OSError), open(output, "wb") as sink:
            while chunk := theirs.recv(CHUNK_BYTES):
                sink.write(chunk)
                sink.flush()
        with suppress(OSError):
            theirs.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=pump_in, daemon=True).start()
    writer = threading.Thread(target=pump_out, daemon=True)
    writer.start()
    yield await asyncio.open_connection(sock=ours, limit=CHUNK_BYTES)
    await asyncio.to_thread(writer.join)
