"""What both clients do when a handler of the server's requests fails."""

import logging

from ullage_protocol.errors import UllageError

_log = logging.getLogger("ullage_client")


def failure_to_send(method: str, error: BaseException) -> UllageError:
    """An unexpected exception is logged here, and only named to the server: its text may hold a key or a prompt."""
    if isinstance(error, UllageError):
        return error
    _log.error("The handler of %s failed", method, exc_info=error)
    return UllageError(f"The client's handler of {method} raised {type(error).__name__}.")
