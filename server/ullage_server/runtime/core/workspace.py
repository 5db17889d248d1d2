"""What the use cases share: the store, the files, the config, and whose turn it is."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ullage_protocol.base import JsonObject
from ullage_protocol.context import Snapshot
from ullage_protocol.errors import InvalidParams, Unreadable
from ullage_protocol.sessions import Summary
from ullage_protocol.settings import Settings, SourceParams
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.count_cache import CountCache
from ullage_server.engine.formats.requests import Request, read_request
from ullage_server.engine.session.delivery import with_upcoming
from ullage_server.engine.session.events import Event
from ullage_server.engine.session.state import Session
from ullage_server.runtime.core.ports import Preferences, RowStore, Store, Transcripts
from ullage_server.runtime.core.queues import RequestQueues
from ullage_server.runtime.core.session_cache import SessionCache
from ullage_server.runtime.core.windows import Windows
from ullage_server.runtime.core.work import in_thread, report_and_check_cancel

T = TypeVar("T")


@dataclass(frozen=True)
class Opened:
    reading: Reading
    counts: CountCache
    session: Session | None = None


@dataclass(frozen=True)
class Measured:
    """A session's latest snapshot, and what it depended on."""

    snapshot: Snapshot
    reading: Reading
    sequence: int
    overrides: JsonObject
    preferences: Preferences


class Workspace:
    def __init__(
        self,
        store: Store,
        stores: Mapping[str, Store],
        transcripts: Transcripts,
        preferences: Callable[[], Preferences],
        last_good_preferences: Callable[[], Preferences],
        rows: RowStore | None,
        new_memory_store: Callable[[], Store],
    ) -> None:
        self.store = store
        self.stores = stores  # by kind, to copy between
        self.new_memory_store = new_memory_store
        self.transcripts = transcripts
        self.preferences = preferences
        self._last_good_preferences = last_good_preferences
        self.windows = Windows(rows, last_good_preferences)
        self.sessions = SessionCache(store, preferences, self.measure_session, self.windows)
        self.queues = RequestQueues()
        self._measured: WeakKeyDictionary[Session, Measured] = WeakKeyDictionary()

    def steady(self) -> "Workspace":
        """The same, but it goes on when the config file breaks. An agent's call must not fail for that."""
        steady = copy.copy(self)
        steady.preferences = self._last_good_preferences
        return steady

    async def run(self, work: Callable[[], T], *sessions: str | None, path: str | None = None) -> T:
        """Runs `work` on a thread, once the earlier requests about these sessions and this file are done."""
        keys: list[Hashable] = [session for session in sessions if session is not None]
        if path is not None:
            keys.append(("file", self.transcripts.key(path)))
        async with self.queues.take(*keys):
            return await in_thread(work)

    async def change(self, session_id: str, plan: Callable[[Session], Event]) -> Summary:
        return await self.run(lambda: self.sessions.commit(session_id, plan).summary(), session_id)

    async def with_source(self, params: SourceParams, use: Callable[[Opened], T]) -> T:
        return await self.run(lambda: use(self.open(params)), params.session_id, path=params.path)

    def open(self, params: SourceParams) -> Opened:
        if params.session_id is None:
            counts = self.read_outside(params.path, params.request, params)
            return Opened(self.measure(counts, params.chosen()), counts)
        session = self.sessions.get(params.session_id)
        return Opened(self.measure_session(session, params.chosen()), session.counts, session)

    def read_outside(self, path: str | None, request: Request | None, given: Settings) -> CountCache:
        """A conversation that is not a session."""
        defaults = self.preferences().settings
        format_name = given.format or defaults.get("format")
        if path is None:
            return CountCache(read_request(request if request is not None else [], format_name, given.model))
        try:
            return self.transcripts.read(path, format_name)
        except InvalidParams as error:
            raise Unreadable(f"{path}: {error.message}") from None

    def measure(self, counts: CountCache, *layers: Mapping[str, Any]) -> Reading:
        """Later layers of settings override earlier ones, and all override the config."""
        preferences = self.preferences()
        settings = dict(preferences.settings)
        if counts.conversation.model:
            settings.pop("model", None)  # the config's is only a fallback
        for layer in layers:
            settings.update((key, value) for key, value in layer.items() if value is not None)
        return counts.read(
            settings, preferences.window_of, lambda done, total: report_and_check_cancel("Counting", done, total)
        )

    def measure_session(self, session: Session, overrides: Mapping[str, Any] | None = None) -> Reading:
        reading, limits = self.measure(session.counts, session.options.settings, overrides or {}), session.limits
        if limits.windows or limits.cap is not None:
            reading = replace(reading, learnt_window=limits.windows.get(reading.model or ""), cap=limits.cap)
        return with_upcoming(session, reading)

    def snapshot_of(self, session: Session, overrides: JsonObject) -> Snapshot:
        preferences, reading = self.preferences(), self.measure_session(session, overrides)
        measured = self._measured[session] = Measured(
            reading.snapshot(), reading, session.version.sequence, overrides, preferences
        )
        return measured.snapshot

    def at_hand(self, params: SourceParams) -> tuple[Session, Measured] | None:
        """The latest snapshot, if it still holds. Never waits, so a request that it answers needs no thread."""
        is_free = params.session_id is not None and self.queues.is_free(params.session_id)
        session = self.sessions.if_current(params.session_id or "") if is_free else None
        if session is None or (last := self._measured.get(session)) is None:
            return None
        holds = last.sequence == session.version.sequence and last.overrides == params.chosen()
        return (session, last) if holds and last.preferences is self.preferences() else None
