"""Which requests the proxy refuses to forward."""

import re
from collections.abc import Mapping

MAX_BODY_BYTES = 128 << 20
# Any port, because a tunnel may change it. Only the name can show that a web page's domain now points here.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class Refusal(Exception):
    """An answer of the proxy's own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def check_head(path: str, headers: Mapping[str, str]) -> None:
    # A browser leaves Origin out of a plain GET. Sec-Fetch-Mode would not do: Node's fetch sends that too.
    if "origin" in headers or "sec-fetch-site" in headers:
        raise Refusal(403, "The proxy does not serve web pages.")
    if not _LOOPBACK_HOST.fullmatch(headers.get("host", "")):
        raise Refusal(403, "The Host header must be 127.0.0.1 or localhost.")
    if not path.startswith("/") or ".." in path.split("/"):
        raise Refusal(400, "The request must name a path under the proxy's base URL.")
    # A WebSocket carries no whole history to fit. On this status, Codex turns to HTTP at once.
    if "websocket" in headers.get("upgrade", "").lower():
        raise Refusal(426, "The proxy does not carry WebSockets. Use HTTP.")
    check_size(int(headers.get("content-length", 0)))


def check_size(body_bytes: int) -> None:
    if body_bytes > MAX_BODY_BYTES:
        raise Refusal(413, f"The request's body is over {MAX_BODY_BYTES >> 20} MiB.")
