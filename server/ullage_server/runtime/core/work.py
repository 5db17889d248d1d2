"""Blocking work on a thread, with progress and cancellation."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from anyio import from_thread, lowlevel, to_thread

T = TypeVar("T")
Reporter = Callable[[str, int | None], None]

# Set for a request whose client wants progress. It may be called from any thread.
reporter: ContextVar[Reporter | None] = ContextVar("reporter", default=None)

_SECONDS_BETWEEN_REPORTS = 0.1


@dataclass
class _ThreadWork:
    """What one call of `in_thread` has done so far."""

    next_report: float
    committed: bool = False


_current: ContextVar[_ThreadWork | None] = ContextVar("job", default=None)


async def in_thread(work: Callable[[], T]) -> T:
    """A cancel scope stops `work` at its next check, and waits for that, so that no two threads share a session.

    Work that has stored something is finished and answered instead: a cancelled request has changed nothing. The
    caller's next wait is cancelled all the same, so it must shield any step that has to follow.
    """
    state = _ThreadWork(time.monotonic() + _SECONDS_BETWEEN_REPORTS)

    def run() -> T:
        _current.set(state)
        report_and_check_cancel()
        return work()

    try:
        return await to_thread.run_sync(run)
    finally:
        if not state.committed:
            await lowlevel.checkpoint_if_cancelled()


def report_and_check_cancel(activity: str = "", done: int = 0, total: int = 0) -> None:
    state = _current.get()
    if state is None:
        return
    if not state.committed:
        from_thread.check_cancelled()
    if activity and (report := reporter.get()) and (now := time.monotonic()) >= state.next_report:
        state.next_report = now + _SECONDS_BETWEEN_REPORTS
        report(activity, min(100, 100 * done // total) if total else None)


def mark_committed() -> None:
    if state := _current.get():
        state.committed = True
