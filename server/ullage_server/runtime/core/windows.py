"""The conversations that `context/prepare` follows: their records in the store, and their histories in memory."""

import json
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages.conversation import Entry, Frame
from ullage_server.engine.window import lineage
from ullage_server.engine.window.history import History, digest_of
from ullage_server.engine.window.lineage import Found
from ullage_server.engine.window.sending import Memo
from ullage_server.runtime.core.ports import Preferences, Row, RowStore
from ullage_server.runtime.core.rows import Rows

T = TypeVar("T")

ID_PREFIX, TIP, GUIDANCE, BILL, ACCOUNT = "auto-", "tip", "guidance", "bill", "account"
_OWN_ID = re.compile(f"{ID_PREFIX}[0-9a-f]{{20}}")
# What a history takes in memory, for each byte of its JSON and for each message.
_BYTES_FOR_A_BYTE, _BYTES_OF_A_MESSAGE = 3, 3000


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def encoded(record: object) -> str:
    """Not by pydantic's own writer, which refuses half of a surrogate pair."""
    plain = _adapter(type(record)).dump_python(record, by_alias=True, exclude_defaults=True, warnings=False)
    return json.dumps(plain, separators=(",", ":"))


def name_of(record: object) -> str:
    """For a record that never changes."""
    return f"{type(record).__name__.lower()}-{digest_of(encoded(record))}"


@dataclass
class Seen:
    """A session's latest call."""

    history: History
    options: object  # those under which it was read
    memo: Memo
    given_frame: Frame  # as the caller sent it, and as the guards let it through
    passed_frame: Frame
    frame: Frame  # as it was sent, like the entries
    entries: list[Entry]

    @property
    def size(self) -> int:
        return _BYTES_FOR_A_BYTE * self.history.size + _BYTES_OF_A_MESSAGE * len(self.history.entries) + 200_000


class Windows:
    def __init__(self, store: RowStore | None, preferences: Callable[[], Preferences]) -> None:
        self.store, self._preferences = store, preferences
        self.rows = Rows(lambda: store if preferences().keep_days else None)
        self._seen: OrderedDict[str, Seen] = OrderedDict()
        self._lock = threading.Lock()
        self.next_sweep = 0.0

    def load(self, kind: type[T], session_id: str, name: str) -> T | None:
        return self.decoded(kind, self.rows.get(session_id, name)) if name else None

    def decoded(self, kind: type[T], row: Row | None) -> T | None:
        """A record that is damaged counts as lost. The history is still there to start again from."""
        try:
            return cast(T, _adapter(kind).validate_python(json.loads(row.data))) if row else None
        except ValueError:
            return None

    def row(
        self, session_id: str, name: str, record: object, key: str | None = None, loose_key: str | None = None
    ) -> Row:
        return Row(session_id, name, key, loose_key, time.time(), encoded(record))

    def follows(self, session_id: str) -> bool:
        return bool(_OWN_ID.fullmatch(session_id)) and self.rows.get(session_id, TIP) is not None

    def earlier_call(self, history: History, opening: str) -> tuple[Found, Row] | None:
        """`opening` is the loose key of a first call with this system prompt."""
        for keys in lineage.keys_to_try(history):
            rows = [row for row in self.rows.find(keys) if not self._may_be_anothers(row, keys)]
            # Many users open with "Hi". Then only the system prompt can tell them apart, unless it changes itself.
            if not history.replies or any(row.loose_key == opening for row in rows):
                rows = [row for row in rows if row.key != history.points[0].key or row.loose_key == opening]
            tips = {(row.session_id, row.key) for row in rows if row.name == TIP}
            found = {
                Found(
                    row.session_id,
                    row.name,
                    row.at,
                    keys[row.key or ""] if row.key in keys else keys[row.loose_key or ""],
                    row.name == history.name_at(int(row.name.partition("-")[0])),
                    (row.session_id, row.key) in tips,
                ): row
                for row in rows
                if row.name != TIP
            }
            if best := lineage.best_of(list(found), history):
                return best, found[best]
        return None

    def _may_be_anothers(self, row: Row, keys: dict[str, int]) -> bool:
        """A first reply that is the same for everyone proves too little to hand over what a user has added."""
        is_only_the_reply = row.key not in keys and keys[row.loose_key or ""] == 1
        return is_only_the_reply and self.rows.get(row.session_id, GUIDANCE) is not None

    def closest(self, seed: str, options: object, message_format: Format, messages: list[JsonObject]) -> Seen:
        """From which the least has to be read again."""
        with self._lock:
            alike = [
                each for each in reversed(self._seen.values()) if (each.history.seed, each.options) == (seed, options)
            ]
        nothing = Seen(History(seed, message_format), options, Memo(), Frame(), Frame(), Frame(), [])
        return max(alike, key=lambda each: each.history.likeness(messages), default=nothing)

    def seen(self, session_id: str) -> Seen | None:
        return self._seen.get(session_id)

    def remember(self, session_id: str, seen: Seen) -> None:
        most = self._preferences().max_hot_bytes
        with self._lock:
            self._seen.pop(session_id, None)
            self._seen[session_id] = seen
            size = sum(each.size for each in self._seen.values())
            while size > most and len(self._seen) > 1:
                size -= self._seen.popitem(last=False)[1].size

    def delete(self, session_id: str) -> None:
        self.rows.delete(session_id)
        with self._lock:
            self._seen.pop(session_id, None)
