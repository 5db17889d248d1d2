"""Passes a response's body on as it arrives, and records it. For asyncio."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable

import anyio
import httpx2

from ullage_client.http.model_call import ModelCall
from ullage_client.http.opening import Opening
from ullage_client.http.recording import Recording


class AsyncRelay(httpx2.AsyncByteStream):
    """The twin of `Relay`."""

    def __init__(self, call: ModelCall, status: int, source: httpx2.AsyncByteStream) -> None:
        self._call, self._status, self._source, self._chunks = call, status, source, aiter(source)
        self._recording = Recording()
        self._held: list[bytes] = []
        self._failure: Exception | None = None

    async def should_resend(self, on_held: Callable[[bytes], object]) -> bool:
        opening, is_error = Opening(), self._status >= 400
        try:
            while not self._recording.is_whole and (is_error or not opening.is_over):
                opening.add(chunk := await self._next())
                if chunk:
                    self._held.append(chunk)
                    on_held(chunk)
        except Exception as failure:
            self._failure = failure
        return (is_error or opening.has_error) and await anyio.to_thread.run_sync(
            self._call.should_resend, self._status, self._recording, abandon_on_cancel=True
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._held:
            yield self._held.pop(0)
        if self._failure:
            raise self._failure
        while (chunk := await self._next()) is not None:
            yield chunk
        self._call.finish(self._status, self._recording)

    async def aclose(self) -> None:
        self._call.finish(self._status, self._recording)
        with anyio.CancelScope(shield=True):
            await self._source.aclose()
            # Another task may still be reading, and then its read ends the generator.
            if isinstance(self._chunks, AsyncGenerator) and not getattr(self._chunks, "ag_running", False):
                await self._chunks.aclose()

    async def _next(self) -> bytes | None:
        chunk = await anext(self._chunks, None)
        self._recording.add(chunk)
        return chunk
