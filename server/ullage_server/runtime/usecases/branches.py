"""Finds the session that a history belongs to, or forks one for it. For `context/prepare`."""

from contextlib import suppress
from uuid import uuid4

from ullage_protocol.errors import AlreadyExists, NotFound, Unreadable
from ullage_protocol.settings import FormatName
from ullage_server.engine.session import events, reconcile
from ullage_server.engine.session.identity import Chain, rewound_id_at, session_id_at
from ullage_server.engine.session.state import Session
from ullage_server.runtime.core.session_cache import fold, now
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases.sessions import preset_events


class BranchSearch:
    """One call's search. It goes one session at a time, because each must be opened in that session's own turn.

    It tries the session of the last similar request, then the one named after the longest prefix, and then forks.
    """

    def __init__(self, workspace: Workspace, chain: Chain, format_name: FormatName, preset: str | None) -> None:
        self._workspace, self._chain, self._format_name, self._preset = workspace, chain, format_name, preset
        self.session_id = chain.session_id or ""  # the one to try next
        self.lost_edits = False  # the fork lacks edits that the caller's newer replies were signed over
        self._has_searched, self._ruled_out = False, set[str]()

    def step(self) -> Session | None:
        """The session, if it is the one that `session_id` names. If not, `session_id` moves on."""
        session = self._open()
        if session and reconcile.can_continue(session, self._chain):
            takes_back = session.given.shared_with(self._chain.hashes) < len(session.given.hashes)
            # The other version of those messages may have a session already.
            if self._has_searched or not takes_back:
                return session
        elif session:
            self._ruled_out.add(session.id)
        self.session_id = self._fork(session) if self._has_searched else self._longest_known()
        return None

    def _open(self) -> Session | None:
        try:
            return self._workspace.sessions.get(self.session_id) if self.session_id else None
        except NotFound:
            return None
        except Unreadable:
            # The caller still has the whole history, so the conversation can start again beside the damage.
            self._ruled_out.add(self.session_id)
            return None

    def _longest_known(self) -> str:
        self._has_searched, known, hashes = True, self._workspace.sessions.ids(), self._chain.hashes
        ids = [rewound_id_at(hashes[-1]), *map(session_id_at, reversed(hashes))]
        return next((each for each in ids if each in known), "")

    def _fork(self, parent: Session | None) -> str:
        """Makes the session for a history that no session has. It starts from all that it shares with `parent`."""
        sessions, hashes = self._workspace.sessions, self._chain.hashes
        shared = parent.given.shared_with(hashes) if parent else 0
        ids = [*map(session_id_at, hashes[shared:]), rewound_id_at(hashes[-1]), session_id_at(uuid4().hex)]
        new_id = next(each for each in ids if each not in self._ruled_out)
        known, rewound_id = sessions.ids(), rewound_id_at(hashes[shared - 1])
        if new_id in known:
            return new_id
        inherited = self._inherit(rewound_id, parent.id) if parent else None
        created = events.Created(type="created", format=self._format_name, formatIsKnown=True)
        at = now()
        records = [events.Record(sequence, 1, at, event) for sequence, event in enumerate(inherited or [created], 1)]
        session = fold(Session(new_id), records)
        forked: list[events.Event] = [{"type": "forked", "problems": []}] if inherited else []
        for event in [*forked, *preset_events(self._workspace, session, None if inherited else self._preset)]:
            records.append(events.Record(len(records) + 1, 1, at, event))
            session.apply(records[-1])
        # A call that only goes back adds no message, but it is the first call of its branch all the same.
        has_been_called = session.given.hashes == hashes or (parent is not None and rewound_id in known)
        with suppress(AlreadyExists):  # another call has made it meanwhile
            sessions.hold(session, records, has_been_called=has_been_called)
        return new_id

    def _inherit(self, rewound_id: str, parent_id: str) -> list[events.Event] | None:
        """If the caller went back to where the two part, the replies since then have seen that call's edits."""
        for source in (rewound_id, parent_id):
            with suppress(NotFound, Unreadable):
                records = self._workspace.sessions.records_of(source)
                inherited, self.lost_edits = reconcile.records_to_inherit(records, self._chain)
                return inherited
        self.lost_edits = True
        return None
