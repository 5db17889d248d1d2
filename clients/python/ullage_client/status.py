"""How a command ends."""

import sys

from ullage_protocol.errors import UllageError

SUCCESS = 0
FINDING = 1
FAILURE = 2
# What a shell reports for a program that cannot start or is missing, and for SIGINT and SIGPIPE.
CANNOT_START = 126
NOT_FOUND = 127
INTERRUPTED = 130
BROKEN_PIPE = 141


class UsageError(Exception):
    """Bad usage or unreadable input, found without the server."""


def explain(error: Exception) -> str:
    if isinstance(error, UllageError | UsageError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
    if sys.flags.dev_mode:
        sys.excepthook(type(error), error, error.__traceback__)
    # Only the type: the text of an unforeseen exception may quote a conversation.
    return f"internal error ({type(error).__name__}). Set PYTHONDEVMODE=1 for a traceback."
