"""What a request's URL and headers say, by the protocol's table. Header names are in lower case."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from ullage_protocol import routes as table


class Route(NamedTuple):
    """`kind` is a key of the table's `PATHS`, or "other". `name` is the end of the path, which holds no id or key."""

    kind: str
    name: str = ""


def route_of(method: str, url: str) -> Route:
    path = unquote(urlsplit(url).path)
    for kind, pattern in table.PATHS.items():
        if method == "POST" and (match := re.search(pattern, path)):
            return Route(kind, match[1])
    return Route("other")


def is_signed(url: str, headers: Mapping[str, str]) -> bool:
    in_query = any(name == table.SIGNED_QUERY for name, _ in _query(url))
    return in_query or headers.get("authorization", "").startswith(table.SIGNED_AUTHORIZATION)


def bare_url(url: str) -> str:
    """Without the query and the user info, which may hold a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def without_keys(text: str, url: str, headers: Mapping[str, str]) -> str:
    """Some gateways quote the request's key, or its whole URL, in an error."""
    values = [value for name, value in (*headers.items(), *_query(url)) if re.search(table.KEY_NAME, name)]
    values.append(unquote(urlsplit(url).password or ""))
    keys = [word for value in values for word in value.split() if len(word) >= table.SHORTEST_KEY]
    # The longest first, because one key may begin with another.
    for key in sorted(keys, key=len, reverse=True):
        text = text.replace(key, "").replace(quote(key, safe=""), "")
    return text


def _query(url: str) -> list[tuple[str, str]]:
    return [(name.lower(), value) for name, value in parse_qsl(urlsplit(url).query)]


def conversation_id(headers: Mapping[str, str]) -> str | None:
    return "/".join(headers[name] for name in table.CONVERSATION_HEADERS if headers.get(name)) or None


def merged_headers(headers: Mapping[str, str], needed: Mapping[str, str]) -> dict[str, str]:
    """The `needed` headers. One that is a list keeps the items that it has in `headers`."""
    merged = {name.lower(): value for name, value in needed.items()}
    for name in merged.keys() & table.LIST_HEADERS:
        items = [item.strip() for item in f"{headers.get(name, '')},{merged[name]}".split(",")]
        merged[name] = ",".join(dict.fromkeys(filter(None, items)))
    return merged
