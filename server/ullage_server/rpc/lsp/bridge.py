"""The LSP side of one connection: pygls dispatches LSP's own methods, and keeps the editor's buffers."""

import logging
from collections.abc import Callable
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.protocol import JsonRPCNotification, LanguageServerProtocol

from ullage_protocol import VERSION, errors
from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams
from ullage_server.rpc.dispatch import CANCELLED
from ullage_server.rpc.lsp.editor import Editor
from ullage_server.runtime.core.workspace import Workspace

_MEMBERS = {"jsonrpc", "id", "method", "params"}

# pygls logs whole message bodies, and so users' text.
logging.getLogger("pygls").setLevel(logging.CRITICAL + 1)


class _Protocol(LanguageServerProtocol):
    """pygls's public writer gets bytes, too late to gather a batch or to keep an exception's text out of a reply."""

    send: Callable[[Any], None]

    def _send_data(self, data: Any) -> None:
        self.send(data)


class Lsp(LanguageServer):
    """pygls, with its input and output in our hands."""

    protocol: _Protocol

    def __init__(
        self, workspace: Workspace, write: Callable[[JsonObject], None], finish: Callable[[int, JsonObject], None]
    ) -> None:
        """`write` sends a message of the server's own. `finish` takes a request's id and its outcome."""
        # Whole texts, because pygls finds lines for a partial change at characters where editors do not.
        super().__init__("ullage", VERSION, types.TextDocumentSyncKind.Full, protocol_cls=_Protocol)
        self.protocol.send = self._from_pygls
        self._workspace, self._write, self._finish = workspace, write, finish
        self._editor: Editor | None = None

    @property
    def is_initialized(self) -> bool:
        return self._editor is not None

    def knows(self, method: str) -> bool:
        return self.protocol.get_message_type(method) is not None

    def handle(self, message: JsonObject, own_id: int) -> None:
        """A notification is finished at once."""
        method, protocol = message["method"], self.protocol
        # With a stray `error` or `result`, pygls would take it for a response and never answer.
        known = {key: own_id if key == "id" else message[key] for key in message.keys() & _MEMBERS}
        try:
            typed = protocol.structure_message(known)
        except Exception:
            raise InvalidParams(f"The parameters are not those that LSP defines for {method}.") from None
        if not hasattr(typed, "id"):
            self._finish(own_id, {"result": None})
        elif method == types.INITIALIZE:
            self._editor = Editor(self, self._workspace)
        protocol.handle_message(typed)

    def cancel(self, own_id: int) -> None:
        cancel = JsonRPCNotification(method=types.CANCEL_REQUEST, jsonrpc="2.0", params=types.CancelParams(own_id))
        self.protocol.handle_message(cancel)

    def close(self) -> None:
        if self._editor:
            self._editor.close()

    def report_server_error(self, error: Exception, source: Any) -> None:
        """pygls would show the exception's text in the editor."""

    def _from_pygls(self, message: Any) -> None:
        plain = self.protocol.fm.converter.unstructure
        if hasattr(message, "method"):
            self._write(plain(message))
        elif error := getattr(message, "error", None):
            self._finish(message.id, _failure(error))
        else:
            self._finish(message.id, {"result": plain(message.result)})


def _failure(error: types.ResponseError) -> JsonObject:
    if error.code == errors.CANCELLED:
        return CANCELLED
    # A traceback may quote a user.
    message = "The request failed inside pygls." if error.data else error.message
    return {"error": {"code": error.code, "message": message}}
