"""One session in opencode's SQLite database, read again each time the database changes."""

import os
import sqlite3
import time
from contextlib import suppress

from ullage_protocol import jsontext
from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.databases import read_only
from ullage_protocol.errors import NotFound, Unreadable
from ullage_server.engine.messages.conversation import Conversation
from ullage_server.engine.transcripts.base import as_sub_agent, spend
from ullage_server.engine.transcripts.opencode import OpencodeReader
from ullage_server.runtime.core.work import report_and_check_cancel

# A write shows in the file's time before it is committed, so a file changed this recently is read again.
_COMMIT_NS = 2_000_000_000
_NEWEST = "SELECT id FROM session WHERE parent_id IS NULL ORDER BY time_updated DESC, id DESC LIMIT 1"
_DESCENDANTS = """
    WITH RECURSIVE family(id) AS (SELECT :id UNION SELECT session.id FROM session JOIN family ON parent_id = family.id)
    SELECT id FROM family WHERE id != :id
"""


class FollowedDatabase:
    """Without a `session_id`, it follows whichever session is the newest."""

    def __init__(self, path: str, session_id: str | None, format_name: str | None) -> None:
        self.format_name = format_name
        self.size = 0
        self._path, self._session_id = path, session_id
        self._stamp: list[tuple[int, ...]] | None = None
        self._sessions: dict[str, _Session] = {}

    def update(self) -> Conversation | None:
        """None if nothing has changed. After an exception, start again with a new object."""
        statuses = [os.stat(self._path)]
        with suppress(FileNotFoundError):
            statuses.append(os.stat(f"{os.path.realpath(self._path)}-wal"))
        stamp: list[tuple[int, ...]] = [(each.st_mtime_ns, each.st_ctime_ns, each.st_size) for each in statuses]
        if stamp == self._stamp:
            return None
        is_settled = all(abs(time.time_ns() - changed) > _COMMIT_NS for changed, *_ in stamp)
        try:
            with read_only(self._path) as database:
                conversation = self._read(database)
        except sqlite3.Error as error:
            raise Unreadable(f"This SQLite file cannot be read as opencode's database: {error}.") from None
        self._stamp = stamp if is_settled else None
        return conversation

    def _read(self, database: sqlite3.Connection) -> Conversation:
        database.execute("BEGIN")  # so that all queries see one moment
        own = self._session_id or next((row["id"] for row in database.execute(_NEWEST)), "")
        if not database.execute("SELECT 1 FROM session WHERE id = ?", [own]).fetchone():
            raise NotFound(f"{self._path} has no session {own}".rstrip() + ".")
        children = [row["id"] for row in database.execute(_DESCENDANTS, {"id": own})]
        self._sessions = {each: self._sessions.get(each) or _Session(each) for each in [own, *children]}
        conversation = self._sessions[own].read(database)
        helpers = {each: as_sub_agent(self._sessions[each].read(database)) for each in children}
        conversation.sub_agent_calls = helpers
        conversation.sub_agents = spend(len(helpers), [call.usage for each in helpers.values() for call in each.calls])
        self.size = sum(session.size for session in self._sessions.values())
        return conversation


class _Session:
    """Turns a session's rows into what `opencode export` prints. A row is parsed only when its text has changed."""

    def __init__(self, session_id: str) -> None:
        self._id = session_id
        self._reader = OpencodeReader()
        self._parsed: dict[object, JsonObject | None] = {}
        self.size = 0

    def read(self, database: sqlite3.Connection) -> Conversation:
        known, self._parsed, damaged = self._parsed, {}, []

        def parse(row: sqlite3.Row) -> JsonObject:
            report_and_check_cancel("Reading the database")
            text = row["data"]
            value = self._parsed[text] = known[text] if text in known else _object_in(text)
            if value is None:
                damaged.append(row["id"])
            return value or {}

        messages: dict[str, JsonObject] = {}
        for row in database.execute("SELECT * FROM message WHERE session_id = ? ORDER BY time_created, id", [self._id]):
            messages[row["id"]] = {"info": {**parse(row), "id": row["id"]}, "parts": []}
        for row in database.execute("SELECT * FROM part WHERE session_id = ? ORDER BY id", [self._id]):
            if message := messages.get(row["message_id"]):
                message["parts"].append(parse(row))
        info = dict(database.execute("SELECT * FROM session WHERE id = ?", [self._id]).fetchone())
        info["revert"] = _object_in(info.get("revert"))
        self._reader.add({"info": info, "messages": list(messages.values())}, 1)
        self.size = sum(len(text) for text in self._parsed if isinstance(text, str | bytes))
        conversation = self._reader.conversation()
        if damaged:
            cause = f"{len(damaged):,} row(s) are not JSON objects, and were skipped. The first is {damaged[0]}."
            conversation.problems.append(Problem(message=cause))
        return conversation


def _object_in(text: object) -> JsonObject | None:
    try:
        value = jsontext.loads(text) if isinstance(text, str | bytes) else None
    except jsontext.InvalidJson:
        return None
    return value if isinstance(value, dict) else None
