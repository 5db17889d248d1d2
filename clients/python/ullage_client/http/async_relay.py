"""Passes a response's body on as it arrives, and records it. For asyncio."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator

import anyio
import httpx2

from ullage_client.http.model_call import ModelCall
from ullage_client.http.recording import HOLD_SECONDS, Recording


class AsyncRelay(httpx2.AsyncByteStream):
    """The twin of `Relay`."""

    def __init__(self, call: ModelCall, status: int, source: httpx2.AsyncByteStream) -> None:
        self._call, self._status, self._source, self._chunks = call, status, source, aiter(source)
        self._recording = Recording()
        self._held: list[bytes] = []
        self._reading: asyncio.Task[bytes | None] | None = None

    async def should_resend(self) -> bool:
        if self._status >= 400:
            while (chunk := await self._next()) is not None:
                self._held.append(chunk)
        else:
            await self._hold_opening()
        is_suspect = self._status >= 400 or self._recording.may_hold_error()
        return is_suspect and await anyio.to_thread.run_sync(
            self._call.should_resend, self._status, self._recording, abandon_on_cancel=True
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._held:
            yield self._held.pop(0)
        while (chunk := await self._next()) is not None:
            yield chunk
        self._call.finish(self._status, self._recording)

    async def aclose(self) -> None:
        self._call.finish(self._status, self._recording)
        with anyio.CancelScope(shield=True):
            if self._reading:
                self._reading.cancel()
                await asyncio.gather(self._reading, return_exceptions=True)
            await self._source.aclose()
            # Another task may still be reading, and then its read ends the generator.
            if isinstance(self._chunks, AsyncGenerator) and not getattr(self._chunks, "ag_running", False):
                await self._chunks.aclose()

    async def _hold_opening(self) -> None:
        deadline = time.monotonic() + HOLD_SECONDS
        while self._recording.is_opening():
            # Cancelling a read would break the connection, so it runs as a task that can outlast the wait.
            self._reading = reading = asyncio.create_task(self._read())
            await asyncio.wait([reading], timeout=deadline - time.monotonic())
            if not reading.done() or reading.exception():
                return
            if chunk := await self._next():
                self._held.append(chunk)

    async def _read(self) -> bytes | None:
        return await anext(self._chunks, None)

    async def _next(self) -> bytes | None:
        chunk = await (self._reading or self._read())
        self._reading = None
        self._recording.add(chunk)
        return chunk
