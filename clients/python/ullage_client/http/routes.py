"""What a request's URL and headers say. Header names are in lower case."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qs, unquote, urlsplit

_FITTED = r"/(messages|chat/completions|responses|converse|converse-stream)|:(generateContent|streamGenerateContent)"
# Claude's own JSON through Bedrock and Vertex. Named so that a guard is not bypassed in silence.
_NOT_FITTED = r"/model/.+/invoke(-with-response-stream)?|:(rawPredict|streamRawPredict)"
# These carry the whole conversation too. They are never edited, but a guard checks them.
_COUNTS = r"/(count[_-]tokens|responses/input_tokens|responses/compact)|:countTokens"
# Claude Code's session and sub-agent, Codex's thread, and opencode's session.
_CONVERSATION_HEADERS = ("x-claude-code-session-id", "x-claude-code-agent-id", "thread-id", "x-session-id")
_LIST_HEADERS = ("anthropic-beta",)
_SHORTEST_KEY = 8


def is_model_call(url: str) -> bool:
    return _path_ends_with(f"{_FITTED}|{_NOT_FITTED}", url)


def is_only_checked(url: str) -> bool:
    return _path_ends_with(_COUNTS, url)


def _path_ends_with(pattern: str, url: str) -> bool:
    return re.search(f"({pattern})/?$", unquote(urlsplit(url).path)) is not None


def why_untouchable(url: str, headers: Mapping[str, str]) -> str | None:
    if not _path_ends_with(_FITTED, url):
        return "ullage does not read this API."
    if headers.get("authorization", "").startswith("AWS4-") or "X-Amz-Signature=" in url:
        return "Its body is signed."
    if headers.get("content-encoding", "identity") != "identity":
        return "Its body is compressed."
    return None


def without_keys(url: str) -> str:
    """The query and the user info may hold a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def keys_in(url: str, headers: Mapping[str, str]) -> list[str]:
    values = [value for name, value in headers.items() if name.endswith(("authorization", "key", "token"))]
    values += parse_qs(urlsplit(url).query).get("key", [])
    return [word for value in values for word in value.split() if len(word) >= _SHORTEST_KEY]


def conversation_id(headers: Mapping[str, str]) -> str | None:
    return "/".join(headers[name] for name in _CONVERSATION_HEADERS if headers.get(name)) or None


def merged_headers(headers: Mapping[str, str], needed: Mapping[str, str]) -> dict[str, str]:
    """The `needed` headers. One that is a list keeps the items that it has in `headers`."""
    merged = {name.lower(): value for name, value in needed.items()}
    for name in merged.keys() & _LIST_HEADERS:
        items = [item.strip() for item in f"{headers.get(name, '')},{merged[name]}".split(",")]
        merged[name] = ",".join(dict.fromkeys(filter(None, items)))
    return merged
