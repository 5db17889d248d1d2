"""pygls, with its output in our hands."""

import logging
from collections.abc import Callable
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol

from ullage_protocol import VERSION

# pygls logs whole message bodies, and so users' text.
logging.getLogger("pygls").setLevel(logging.CRITICAL + 1)


class _Protocol(LanguageServerProtocol):
    send: Callable[[Any], None]

    def _send_data(self, data: Any) -> None:
        # pygls's public writer gets bytes, too late to gather a batch or to keep an exception's text out of a reply.
        self.send(data)


class Server(LanguageServer):
    def __init__(self, send: Callable[[Any], None]) -> None:
        # Whole texts, because pygls finds lines for a partial change at characters where editors do not.
        super().__init__("ullage", VERSION, types.TextDocumentSyncKind.Full, protocol_cls=_Protocol)
        assert isinstance(self.protocol, _Protocol)
        self.protocol.send = send

    def report_server_error(self, error: Exception, source: Any) -> None:
        """pygls would show the exception's text in the editor."""

    def plain(self, value: Any) -> Any:
        """An lsprotocol object as JSON data."""
        return self.protocol.fm.converter.unstructure(value)
