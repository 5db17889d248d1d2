"""Passes a response's body on as it arrives, and records it. For blocking code."""

from collections.abc import Callable, Iterable, Iterator

from ullage_client.http.model_call import ModelCall
from ullage_client.http.opening import Opening
from ullage_client.http.recording import Recording


class Relay:
    """`release` closes the source of `chunks`."""

    def __init__(self, call: ModelCall, status: int, chunks: Iterable[bytes], release: Callable[[], object]) -> None:
        self._call, self._status, self._chunks, self._release = call, status, iter(chunks), release
        self._recording = Recording()
        self._held: list[bytes] = []
        self._failure: Exception | None = None

    def should_resend(self) -> bool:
        """Holds back an error whole, or a reply's opening, and asks the daemon about anything like an error."""
        opening, is_error = Opening(), self._status >= 400
        try:
            while not self._recording.is_whole and (is_error or not opening.is_over):
                opening.add(chunk := self._next())
                self._held += [chunk] if chunk else []
        except Exception as failure:
            # The caller meets it in the body, as it would without ullage.
            self._failure = failure
        return (is_error or opening.has_error) and self._call.should_resend(self._status, self._recording)

    def __iter__(self) -> Iterator[bytes]:
        try:
            while self._held:
                yield self._held.pop(0)
            if self._failure:
                raise self._failure
            yield from iter(self._next, None)
        finally:
            self._call.finish(self._status, self._recording)

    def close(self) -> None:
        self._call.finish(self._status, self._recording)
        self._release()

    def _next(self) -> bytes | None:
        chunk = next(self._chunks, None)
        self._recording.add(chunk)
        return chunk
