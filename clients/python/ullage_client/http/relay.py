"""Passes a response's body on as it arrives, and records it. For blocking code."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress

from ullage_client.http.model_call import ModelCall
from ullage_client.http.recording import HOLD_SECONDS, Recording


class Relay:
    """`release` closes the source of `chunks`. `interrupt` ends a read of it that is blocked on another thread."""

    def __init__(
        self,
        call: ModelCall,
        status: int,
        chunks: Iterable[bytes],
        release: Callable[[], object],
        interrupt: Callable[[], object],
    ) -> None:
        self._call, self._status, self._chunks = call, status, iter(chunks)
        self._release, self._interrupt = release, interrupt
        self._recording = Recording()
        self._held: list[bytes] = []
        self._reading: Future[bytes | None] | None = None

    def should_resend(self) -> bool:
        """Holds back an error whole, or a reply's opening, and asks the daemon about anything like an error."""
        if self._status >= 400:
            self._held = list(iter(self._next, None))
        else:
            self._hold_opening()
        is_suspect = self._status >= 400 or self._recording.may_hold_error()
        return is_suspect and self._call.should_resend(self._status, self._recording)

    def __iter__(self) -> Iterator[bytes]:
        try:
            while self._held:
                yield self._held.pop(0)
            yield from iter(self._next, None)
        finally:
            self._call.finish(self._status, self._recording)

    def close(self) -> None:
        self._call.finish(self._status, self._recording)
        if self._reading and not self._reading.done():
            # Closing a socket does not hang up while a thread is reading it.
            with suppress(OSError):
                self._interrupt()
            wait([self._reading], HOLD_SECONDS)
        self._release()

    def _hold_opening(self) -> None:
        deadline = time.monotonic() + HOLD_SECONDS
        while self._recording.is_opening():
            # A read cannot time out without breaking the connection, so it runs on a thread.
            self._reading = reading = Future[bytes | None]()
            threading.Thread(target=self._read_into, args=(reading,), name="ullage-opening", daemon=True).start()
            if wait([reading], deadline - time.monotonic()).not_done or reading.exception():
                return
            if chunk := self._next():
                self._held.append(chunk)

    def _read_into(self, reading: Future[bytes | None]) -> None:
        try:
            reading.set_result(next(self._chunks, None))
        except Exception as error:
            reading.set_exception(error)

    def _next(self) -> bytes | None:
        chunk = self._reading.result() if self._reading else next(self._chunks, None)
        self._reading = None
        self._recording.add(chunk)
        return chunk
