"""Blocking work on a thread, with progress and cancellation."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
Reporter = Callable[[str, int | None], None]

# Set for a request whose client wants progress. It may be called from any thread.
reporter: ContextVar[Reporter | None] = ContextVar("reporter", default=None)

_SECONDS_BETWEEN_REPORTS = 0.1
# Not anyio's pool, which takes several more turns of the loop for each call.
_threads = ThreadPoolExecutor(40, "ullage")


class _Stopped(BaseException):
    """Not an Exception, so that no handler of errors takes it for one."""


@dataclass
class _ThreadWork:
    next_report: float
    cancelled: bool = False
    committed: bool = False


_current: ContextVar[_ThreadWork | None] = ContextVar("job", default=None)


async def in_thread(work: Callable[[], T]) -> T:
    """Cancelling stops `work` at its next checkpoint, and waits for that, so that no two threads share a session.

    Work that has stored something is finished and answered instead: a cancelled request has changed nothing.
    """
    state = _ThreadWork(time.monotonic() + _SECONDS_BETWEEN_REPORTS)

    def run() -> T:
        _current.set(state)
        report_and_check_cancel()
        return work()

    loop, finished = asyncio.get_running_loop(), asyncio.Event()
    thread = _threads.submit(copy_context().run, run)
    thread.add_done_callback(lambda _: loop.call_soon_threadsafe(finished.set))
    while not finished.is_set():
        try:
            await finished.wait()
        except asyncio.CancelledError:
            state.cancelled = True
    if state.cancelled and not state.committed:
        raise asyncio.CancelledError
    return thread.result()


def is_cancel_pending() -> bool:
    """For a task of several steps: `in_thread` has finished one that stored something, in spite of a cancellation."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def report_and_check_cancel(activity: str = "", done: int = 0, total: int = 0) -> None:
    state = _current.get()
    if state is None:
        return
    if state.cancelled and not state.committed:
        raise _Stopped
    if activity and (report := reporter.get()) and (now := time.monotonic()) >= state.next_report:
        state.next_report = now + _SECONDS_BETWEEN_REPORTS
        report(activity, min(100, 100 * done // total) if total else None)


def mark_committed() -> None:
    if state := _current.get():
        state.committed = True
