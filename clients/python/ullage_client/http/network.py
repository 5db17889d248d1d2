"""The network as the official SDKs use it: through the environment's proxies, and with TCP keep-alive."""

import socket
import ssl
from contextlib import suppress
from typing import Any

import httpx2

TIMEOUT = httpx2.Timeout(600, connect=5)
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
# A router forgets a connection on which a model thinks in silence. macOS's name for the idle time is the second.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}


def client() -> httpx2.Client:
    """A client, because a bare transport ignores HTTPS_PROXY and NO_PROXY.

    A client takes no options for its sockets, and nor does a SOCKS transport, so a trace sets them.
    """

    def add_trace(request: httpx2.Request) -> None:
        callers = request.extensions.get("trace")

        def trace(event: str, info: dict[str, Any]) -> None:
            _keep_alive(event, info)
            if callers:
                callers(event, info)

        request.extensions = {**request.extensions, "trace": trace}

    return httpx2.Client(timeout=TIMEOUT, limits=_LIMITS, event_hooks={"request": [add_trace]})


def async_client(verify: ssl.SSLContext | bool = True) -> httpx2.AsyncClient:
    async def add_trace(request: httpx2.Request) -> None:
        callers = request.extensions.get("trace")

        async def trace(event: str, info: dict[str, Any]) -> None:
            _keep_alive(event, info)
            if callers:
                await callers(event, info)

        request.extensions = {**request.extensions, "trace": trace}

    return httpx2.AsyncClient(timeout=TIMEOUT, limits=_LIMITS, verify=verify, event_hooks={"request": [add_trace]})


def _keep_alive(event: str, info: dict[str, Any]) -> None:
    if event.endswith(".connect_tcp.complete") and (connection := info["return_value"].get_extra_info("socket")):
        with suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEP_ALIVE.items():
                if hasattr(socket, name):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
