"""What a journal cannot show about itself: that it was cut between two lines, or that another program wrote to it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Mark(NamedTuple):
    sequence: int = 0  # of the last record that was written
    changed_at: int = 0  # the journal's ctime after that, if only ullage has written since it was last checked


def read_mark(path: Path) -> Mark:
    try:
        return Mark(*map(int, path.read_bytes().split()))
    except (OSError, ValueError, TypeError):
        return Mark()


def write_mark(path: Path, mark: Mark) -> None:
    """It may lag, so it is not synced."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, b"%012d %020d" % mark)
        finally:
            os.close(descriptor)
