"""What a provider with a prefix cache charges for input."""

import hashlib
import json

from tests.stand_ins.bodies import blocks, list_key, listed
from tests.stand_ins.signatures import unmarked
from tests.stand_ins.sizes import size

READ, WRITE = 0.1, 1.25
FRAME_KEYS = ("tools", "toolConfig", "system", "instructions", "systemInstruction")


class CacheBill:
    """`total` is in tokens at the plain input price. The cache holds each whole request, and its frame alone."""

    def __init__(self):
        self.total, self._cached = 0.0, {}

    def charge(self, request):
        """Gives the tokens that were read from the cache, and those that were written to it."""
        frame = [request.get(key) for key in FRAME_KEYS]
        chain = hashlib.sha256(repr([unmarked(each) if isinstance(each, list) else each for each in frame]).encode())
        prefixes = [chain.digest()]
        for message in listed(request):
            rest = {key: value for key, value in message.items() if key not in ("content", "parts")}
            chain.update(json.dumps([rest, unmarked(blocks(message))], sort_keys=True).encode())
            prefixes.append(chain.digest())
        tokens = size(request)
        read = min(tokens, max(self._cached.get(prefix, 0) for prefix in prefixes))
        self._cached |= {prefixes[0]: size({**request, list_key(request): []}), prefixes[-1]: tokens}
        self.total += READ * read + WRITE * (tokens - read)
        return read, tokens - read
