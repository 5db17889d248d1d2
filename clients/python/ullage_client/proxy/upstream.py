"""The provider's address."""

import httpx2

from ullage_client.status import UsageError


def parse(text: str) -> httpx2.URL:
    """Its errors do not quote the text, which may hold a key."""
    try:
        url = httpx2.URL(text.strip())
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise UsageError("The provider's base URL must be an http or https URL, such as https://api.anthropic.com.")
    if url.userinfo:
        raise UsageError("The provider's base URL cannot hold a user name or password. Send the key in a header.")
    return url


def join(base: httpx2.URL, path: bytes, query: bytes) -> httpx2.URL:
    """A request chooses only what follows the base URL's path, and never the host."""
    base_path, _, base_query = base.raw_path.partition(b"?")
    query = b"&".join(filter(None, (base_query, query)))
    return base.copy_with(raw_path=base_path.rstrip(b"/") + path + (b"?" + query if query else b""))
