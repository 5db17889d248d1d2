"""The listening ports, served by uvicorn on a thread."""

import asyncio
import logging
import os
import socket
import threading
from typing import Any, Self

import httpx2
import uvicorn

from ullage_client.http import AsyncTransport
from ullage_client.proxy import upstream
from ullage_client.proxy.answer import Send
from ullage_client.proxy.network import Network
from ullage_client.proxy.relay import Message, Receive, Relay
from ullage_client.status import UsageError, explain

_log = logging.getLogger("ullage_client")
_HOST = "127.0.0.1"


class Proxy:
    """Has one port for each provider. Call `route` for each, and then serve them in a `with` block.

    Before that block, put the agent's own settings for the network in `network_variables`.
    """

    def __init__(self, **options: Any) -> None:
        self._options = options
        self.network_variables: dict[str, str] = {}
        self._bases: dict[int, httpx2.URL] = {}
        self._sockets: list[socket.socket] = []
        self._relays: dict[int, Relay] = {}
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            lifespan="off",
            ws="none",
            # uvicorn's logs quote URLs and exceptions, and either may hold a key.
            log_config=None,
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            # Longer than clients keep an idle connection, so that none sends on one that is just closing.
            timeout_keep_alive=900,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="ullage-proxy", daemon=True)

    def route(self, base_url: str, port: int = 0) -> str:
        """Gives the URL that stands for `base_url`."""
        base = upstream.parse(base_url)
        if base.host in (_HOST, "localhost") and base.port == port:
            raise UsageError("The proxy cannot be its own upstream.")
        listener = _listen(port)
        port = listener.getsockname()[1]
        self._sockets.append(listener)
        self._bases[port] = base
        return f"http://{_HOST}:{port}"

    def __enter__(self) -> Self:
        network = Network(self.network_variables)
        self._transport = AsyncTransport(network.client, **self._options)
        for port, base in self._bases.items():
            self._relays[port] = Relay(base, network.describe_route(base), self._transport)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.should_exit = True
        self._thread.join()

    async def _serve(self) -> None:
        async with self._transport:
            await self._server.serve(self._sockets)

    async def _answer(self, scope: Message, receive: Receive, send: Send) -> None:
        _, port = scope["server"]
        try:
            await self._relays[port](scope, receive, send)
        except Exception as error:
            _log.warning("A request failed: %s", explain(error))


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise UsageError(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}.") from None
    # Connections inherit this. Without it, each small event of a stream can wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
