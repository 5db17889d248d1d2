"""The key that makes a value's placeholder the same in every run, and useless to anyone without the key."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from ullage_server.adapters.private_files import make_folder

_THIS_PROCESS = secrets.token_bytes(32)


def redaction_key(path: Path) -> bytes:
    """Where nothing can be written, placeholders are stable for the life of this process."""
    with suppress(OSError):
        if not path.exists():
            make_folder(path.parent)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file:
                file.write(secrets.token_bytes(32))
                os.link(file.name, path)  # fails if another daemon was first
    with suppress(OSError):
        return path.read_bytes() or _THIS_PROCESS
    return _THIS_PROCESS
