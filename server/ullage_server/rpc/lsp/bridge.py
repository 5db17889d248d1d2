"""The LSP side of one connection: pygls dispatches LSP's own methods, and keeps the editor's buffers."""

from collections.abc import Callable
from typing import Any

from lsprotocol import types
from pygls.protocol import JsonRPCNotification

from ullage_protocol import errors
from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams
from ullage_server.rpc.dispatch import CANCELLED
from ullage_server.rpc.lsp.editor import Editor
from ullage_server.rpc.lsp.language_server import Server
from ullage_server.runtime.core.workspace import Workspace

_MEMBERS = {"jsonrpc", "id", "method", "params"}


class Lsp:
    def __init__(
        self, workspace: Workspace, write: Callable[[JsonObject], None], finish: Callable[[int, JsonObject], None]
    ) -> None:
        """`write` sends a message of the server's own. `finish` takes a request's id and its outcome."""
        self._workspace, self._write, self._finish = workspace, write, finish
        self._server = Server(self._from_pygls)
        self._editor: Editor | None = None

    @property
    def is_initialized(self) -> bool:
        return self._editor is not None

    def knows(self, method: str) -> bool:
        return self._server.protocol.get_message_type(method) is not None

    def handle(self, message: JsonObject, own_id: int) -> None:
        """A notification is finished at once."""
        method, protocol = message["method"], self._server.protocol
        # With a stray `error` or `result`, pygls would take it for a response and never answer.
        known = {key: own_id if key == "id" else message[key] for key in message.keys() & _MEMBERS}
        try:
            typed = protocol.structure_message(known)
        except Exception:
            raise InvalidParams(f"The parameters are not those that LSP defines for {method}.") from None
        if not hasattr(typed, "id"):
            self._finish(own_id, {"result": None})
        elif method == types.INITIALIZE:
            self._editor = Editor(self._server, self._workspace)
        protocol.handle_message(typed)

    def cancel(self, own_id: int) -> None:
        cancel = JsonRPCNotification(method=types.CANCEL_REQUEST, jsonrpc="2.0", params=types.CancelParams(own_id))
        self._server.protocol.handle_message(cancel)

    def close(self) -> None:
        if self._editor:
            self._editor.close()

    def _from_pygls(self, message: Any) -> None:
        if hasattr(message, "method"):
            self._write(self._server.plain(message))
        elif error := getattr(message, "error", None):
            self._finish(message.id, _failure(error))
        else:
            self._finish(message.id, {"result": self._server.plain(message.result)})


def _failure(error: types.ResponseError) -> JsonObject:
    if error.code == errors.CANCELLED:
        return CANCELLED
    # A traceback may quote a user.
    message = "The request failed inside pygls." if error.data else error.message
    return {"error": {"code": error.code, "message": message}}
