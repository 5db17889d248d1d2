"""A lock between processes and threads, which the system releases if its holder dies."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_POLL_SECONDS = 0.002


@contextmanager
def locked(path: str, seconds: float) -> Iterator[None]:
    """Raises TimeoutError after `seconds`."""
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(path).acquire(seconds, poll_interval=_POLL_SECONDS):
            yield
        return
    # Not filelock, whose bookkeeping would be a sixth of a turn's time.
    import fcntl

    descriptor, give_up = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), time.monotonic() + seconds
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > give_up:
                    raise TimeoutError from None
                time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(descriptor)
