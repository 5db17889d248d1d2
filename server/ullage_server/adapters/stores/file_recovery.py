"""Reads a whole journal, and mends it from the backup or from a reader's memory. Its caller holds the lock."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.errors import Unreadable
from ullage_server.adapters.stores import journal
from ullage_server.adapters.stores.file_marks import read_mark
from ullage_server.adapters.stores.journal import Cursor
from ullage_server.adapters.stores.session_folder import SessionFolder
from ullage_server.engine.session.events import Record
from ullage_server.runtime.core.ports import Stored


class Recovery:
    def __init__(self, folder: SessionFolder) -> None:
        self._folder = folder

    def backup(self, session_id: str) -> tuple[JsonObject | None, list[Problem]]:
        path = self._folder.path(session_id, ".json")
        with suppress(FileNotFoundError):
            message = "The snapshot is damaged, so the journal was used. session/save writes a new one."
            fields = journal.unseal(path.read_bytes())
            return fields, [] if fields else [_problem(message, path, session_id)]
        return None, []

    def backed_up(self, session_id: str) -> list[Record]:
        fields, _ = self.backup(session_id)
        return journal.records_in_backup(fields, self._folder.media(session_id)) if fields else []

    def read_all(self, session_id: str, *, must_repair: bool = False, known: Sequence[Record] = ()) -> Stored:
        """`known` is the latest records, as a reader holds them."""
        self._folder.require(session_id)
        path, (backup, problems) = self._folder.path(session_id), self.backup(session_id)
        with suppress(FileNotFoundError), path.open("rb") as file:
            found = journal.scan(file, Cursor(), path.stat().st_size, self._folder.media(session_id))
            records = found.records
            was_cut = bool(known) and len(records) < known[-1].sequence and _agree(known, records)
            was_cut |= len(records) < read_mark(self._folder.mark(session_id)).sequence
            was_cut |= backup is not None and bool(records) and records[-1].revision < backup["revision"]
            if found.is_whole and records and not was_cut:
                self._folder.set_mark(session_id, found.cursor.sequence)
                problems = [*self.kept_damage(session_id), *problems, *unfinished(found, path, session_id)]
                return Stored(records, found.cursor, found.size, True, problems)
        if not backup and not path.exists():
            raise Unreadable(
                f"{self._folder.path(session_id, '.json')} is damaged, or is not ullage's. "
                "To import a file, give session/create its path."
            )
        saved = self.backed_up(session_id)
        records, losses = self.gather(session_id, saved)
        if known and _agree(known, records):
            records, losses = self.gather(session_id, [*saved, *known])
        if losses:
            raise Unreadable(
                f"Session {session_id} is damaged, and {path} was left as it is. {losses[0].message} "
                "To copy what is readable, call session/create with forkOf and salvage.",
                line=losses[0].line,
            )
        return self._repair(session_id, records, must_repair=must_repair)

    def gather(self, session_id: str, saved: list[Record]) -> tuple[list[Record], list[Problem]]:
        """Every record that the snapshot or the journal still has, and what neither has."""
        self._folder.require(session_id)
        path, found = self._folder.path(session_id), journal.Scan(Cursor())
        with suppress(FileNotFoundError), path.open("rb") as file:
            found = journal.scan(file, Cursor(), path.stat().st_size, self._folder.media(session_id))
        by_sequence = {record.sequence: record for record in [*found.records, *saved]}
        last = max(1, found.cursor.sequence + found.lost_at_end, *by_sequence)
        losses = [
            _problem(f"Line {number} of the journal is damaged or missing.", path, session_id, line=number)
            for number in range(1, last + 1)
            if number not in by_sequence
        ]
        return [by_sequence[number] for number in sorted(by_sequence)], losses

    def _repair(self, session_id: str, records: list[Record], *, must_repair: bool) -> Stored:
        """Nothing was lost, so the journal is written anew. The damaged one is kept beside it."""
        path, (lines, cursor) = self._folder.path(session_id), journal.encode_all(records)
        try:
            damaged = path.read_bytes() if path.exists() else b""
            self._folder.set_aside(session_id, "damaged", damaged)
            self._folder.write_all(session_id, lines, cursor)
        except OSError:
            if must_repair:
                raise
        unrepaired = _problem("The journal is damaged, and could not be repaired.", path, session_id)
        return Stored(
            records, cursor, sum(line.size for line in lines), True, self.kept_damage(session_id) or [unrepaired]
        )

    def kept_damage(self, session_id: str) -> list[Problem]:
        message = (
            "A damaged file was replaced; anything that followed its last readable record is gone. "
            "Its bytes are kept here until you delete them."
        )
        kept = self._folder.kept.glob(self._folder.path(session_id, "~damaged-*").name)
        return [_problem(message, path, session_id) for path in sorted(kept)]


def _agree(known: Sequence[Record], records: Sequence[Record]) -> bool:
    """False if `known` is of an earlier session with this id."""
    by_sequence = {record.sequence: record for record in known}
    is_older = bool(records) and records[0].sequence < known[0].sequence and records[0].at > known[0].at
    return not is_older and all(by_sequence.get(record.sequence, record) == record for record in records)


def unfinished(found: journal.Scan, path: Path, session_id: str) -> list[Problem]:
    message = "The journal ends in an unfinished write, which was left out."
    return [_problem(message, path, session_id)] if found.tail else []


def _problem(message: str, path: Path, session_id: str, line: int | None = None) -> Problem:
    return Problem(message=message, path=str(path), line=line, session_id=session_id)
