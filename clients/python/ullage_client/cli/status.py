"""How a command ends."""

SUCCESS = 0
FINDING = 1
FAILURE = 2
# What a shell reports for SIGINT and SIGPIPE.
INTERRUPTED = 130
BROKEN_PIPE = 141


class UsageError(Exception):
    """Bad usage or unreadable input, found without the server."""
