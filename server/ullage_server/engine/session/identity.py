"""Tells which conversation a request belongs to, by a chain of hashes over its messages."""

import hashlib
import json
from collections import deque
from dataclasses import dataclass

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.base import Format

ID_PREFIX = "auto-"
# Each one holds a whole history, so that the next call hashes only what is new.
_MOST_REMEMBERED = 8
_MAY_HAVE_CHANGED = 8
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@dataclass(eq=False)
class Chain:
    """A request's messages, and the hash of each prefix."""

    seed: str
    messages: list[JsonObject]
    own: list[bytes]  # of each message alone
    hashes: list[str]
    marked: list[int]  # the messages that have a cache mark
    session_id: str | None = None  # of the last request that opened in the same way


def session_id_at(prefix_hash: str) -> str:
    """A session is named after the first prefix that is its own, so finding it needs no index."""
    return ID_PREFIX + prefix_hash


def rewound_id_at(prefix_hash: str) -> str:
    """For a request that only goes back. The same prefix may still lead on to the session that it went back from."""
    return ID_PREFIX + _link(prefix_hash, b"rewound")


def _link(before: str, own: bytes) -> str:
    return hashlib.blake2b(before.encode(errors="surrogatepass") + own, digest_size=16).hexdigest()


class Chains:
    """Hashes requests, and remembers the latest few."""

    def __init__(self) -> None:
        self._recent: deque[Chain] = deque(maxlen=_MOST_REMEMBERED)

    def of(self, message_format: Format, messages: list[JsonObject], salt: str) -> Chain:
        seed = _link(f"{message_format.name} {salt}", b"")
        last = self._closest(seed, messages) or Chain(seed, [], [], [], [])
        # Usually all but the last few are as they were, which one comparison shows.
        same = max(0, min(len(messages), len(last.messages)) - _MAY_HAVE_CHANGED)
        same = same if messages[:same] == last.messages[:same] else 0
        marked = [index for index in last.marked if index < same]
        chain = Chain(seed, messages, last.own[:same], last.hashes[:same], marked, last.session_id)
        was_marked, is_same = set(last.marked), True
        for index, message in enumerate(messages[same:], same):
            is_known = index < len(last.messages)
            if is_known and message == last.messages[index]:
                own, is_marked = last.own[index], index in was_marked
            else:
                own = hashlib.blake2b(_canonical(message_format.identity(message)).encode(), digest_size=16).digest()
                is_marked = message_format.cache_mark(message) is not None
            is_same = is_same and is_known and own == last.own[index]
            chain.own.append(own)
            chain.hashes.append(last.hashes[index] if is_same else _link(chain.hashes[-1] if index else seed, own))
            if is_marked:
                chain.marked.append(index)
        return chain

    def _closest(self, seed: str, messages: list[JsonObject]) -> Chain | None:
        def likeness(chain: Chain) -> int:
            # A sample will do, since `of` checks each message. Marks move near the end, and may be on the first.
            shared = min(len(messages), len(chain.messages))
            sample = (shared - 1, shared - 4, shared // 2, 1, 0)
            return next((n + 1 for n in sample if 0 <= n < shared and messages[n] == chain.messages[n]), 0)

        return max((chain for chain in list(self._recent) if chain.seed == seed), key=likeness, default=None)

    def remember(self, chain: Chain) -> None:
        others = [each for each in list(self._recent) if each.session_id != chain.session_id]
        self._recent = deque([*others, chain], maxlen=_MOST_REMEMBERED)
