"""Errors that carry their wire code."""

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
NOT_INITIALIZED = -32002
CANCELLED = -32800


class UllageError(Exception):
    """A JSON-RPC error. The message says what is wrong and what to do, and never quotes a conversation."""

    code = INTERNAL_ERROR
    kind: str | None = None

    def __init__(self, message: str, *, code: int | None = None, **data: object) -> None:
        super().__init__(message)
        self.message = message
        self.data = {"kind": self.kind, **data} if self.kind else data
        if code is not None:
            self.code = code

    def to_wire(self) -> dict[str, object]:
        error: dict[str, object] = {"code": self.code, "message": self.message}
        return {**error, "data": self.data} if self.data else error


class InvalidParams(UllageError):
    """A parameter is missing, misspelt or of the wrong kind."""

    code = INVALID_PARAMS


class NotFound(UllageError):
    """No such session, file, section, rule or guard."""

    code, kind = 1001, "notFound"


class AlreadyExists(UllageError):
    """The session id is taken."""

    code, kind = 1002, "alreadyExists"


class Conflict(UllageError):
    """The session is not in the state that the request expects."""

    code, kind = 1003, "conflict"


class Unreadable(UllageError):
    """A file or stored session is damaged, or is in no format that ullage reads."""

    code, kind = 1004, "unreadable"


class TooLarge(UllageError):
    """The input is over a stated limit."""

    code, kind = 1005, "tooLarge"


class CannotFit(UllageError):
    """The parts that must stay are larger than the budget."""

    code, kind = 1006, "cannotFit"


class Tripwire(UllageError):
    """A guard stopped the operation."""

    code, kind = 1007, "tripwire"


class ModelError(UllageError):
    """A model call failed, or its reply was unusable."""

    code, kind = 1008, "modelError"


class LimitReached(UllageError):
    """A run reached one of its limits, or disk space ran out."""

    code, kind = 1009, "limitReached"


class Unwritable(UllageError):
    """The store refused a write. Nothing was changed."""

    code, kind = 1010, "unwritable"


class Unavailable(UllageError):
    """A database or a sandbox cannot be reached or used."""

    code, kind = 1011, "unavailable"


class Terminated(UllageError):
    """A hook ended the run, or failed."""

    code, kind = 1012, "terminated"


class Cancelled(UllageError):
    """The request or the run was cancelled."""

    code, kind = CANCELLED, "cancelled"


def from_wire(error: dict[str, object]) -> UllageError:
    """The exception for the `error` member of a response."""
    code, data = error.get("code"), error.get("data")
    known = next((cls for cls in UllageError.__subclasses__() if cls.code == code), UllageError)
    exception = known(str(error.get("message")), code=code if isinstance(code, int) else None)
    exception.data = data if isinstance(data, dict) else {}
    return exception
