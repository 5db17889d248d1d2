"""Files that hold a conversation. A kind of transcript is a module here, and a name in `TranscriptKind`."""

from importlib import import_module
from typing import Any, get_args

from ullage_protocol import jsontext
from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.errors import Unreadable
from ullage_protocol.report import TranscriptKind
from ullage_server.engine.formats import FORMATS
from ullage_server.engine.messages.conversation import Conversation
from ullage_server.engine.transcripts.base import Reader
from ullage_server.engine.transcripts.saved_requests import (
    MessageLinesReader,
    RequestLogReader,
    find_request,
    read_saved_request,
)

READERS: dict[str, type[Reader]] = {
    name: import_module(f"{__name__}.{name.replace('-', '_')}").READER for name in get_args(TranscriptKind)
}

_MAX_LINES_BEFORE_A_KNOWN_RECORD = 200
_MAX_LISTED_PROBLEMS = 100


def unknown_format(cause: str = "") -> Unreadable:
    agents = ", ".join(reader.agent for reader in READERS.values())
    formats = ", ".join(each.title for each in FORMATS.values())
    return Unreadable(
        f"{cause or 'This is not a conversation that ullage knows'}. It reads the files of {agents}, "
        f"and requests or bare lists of messages in these formats: {formats}.",
        reason="unknownFormat",
    )


def is_whole_transcript(value: Any) -> bool:
    return isinstance(value, dict) and any(each.is_whole_file(value) for each in READERS.values())


def read_document(document: Any, format_name: str | None) -> Conversation:
    """A file that is one JSON value."""
    if find_request(document) is not None and not is_whole_transcript(document):
        return read_saved_request(document, format_name)
    # A transcript that a tool has turned into an array.
    lines = LineReader(format_name)
    for record in document if isinstance(document, list) else [document]:
        lines.add_record(record)
    return lines.conversation()


class LineReader:
    """A file of one JSON record a line, in whichever format its first telling record shows."""

    def __init__(self, format_name: str | None) -> None:
        self._format_name = format_name
        self._reader: Reader | None = None
        self._undecided: list[tuple[JsonObject | None, int]] = []
        self._problems: list[Problem] = []
        self._damaged = 0
        self._line = 0

    def add_line(self, line: bytes) -> None:
        try:
            # Joining files leaves byte-order marks inside; a crash can leave zero bytes.
            text = line.removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n\0")
            if not text and b"\0" not in line:
                self._line += 1
                return
            # An agent that resumes can write on without ending the last line.
            first, *rest = jsontext.loads_all(text)
        except jsontext.InvalidJson as error:
            self._skip(f"not valid JSON ({error})" if text else "it holds only zero bytes")
        else:
            self.add_record(first)
            for record in rest:
                self._line -= 1
                self.add_record(record)

    def add_record(self, record: Any) -> None:
        if not isinstance(record, dict):
            self._skip("not a JSON object")
            return
        self._line += 1
        self._reader = self._reader or self._reader_for(record)
        self._pass_on(record)

    def _skip(self, cause: str) -> None:
        self._line += 1
        self._damaged += 1
        if self._damaged <= _MAX_LISTED_PROBLEMS:
            self._problems.append(Problem(message=f"Line {self._line} was skipped: {cause}.", line=self._line))
        self._pass_on(None)

    def _pass_on(self, record: JsonObject | None) -> None:
        self._undecided.append((record, self._line))
        if self._reader is None:
            if len(self._undecided) > _MAX_LINES_BEFORE_A_KNOWN_RECORD:
                raise unknown_format()
            return
        for waiting, line in self._undecided:
            if waiting is None:
                self._reader.note_gap()
            else:
                self._reader.add(waiting, line)
        self._undecided.clear()

    def _reader_for(self, record: JsonObject) -> Reader | None:
        for agent in READERS.values():
            if agent.recognises(record):
                return agent()
        for saved in (RequestLogReader, MessageLinesReader):
            if saved.recognises(record):
                return saved(self._format_name)
        return None

    def conversation(self) -> Conversation:
        if self._reader is None:
            raise unknown_format("" if self._undecided else "The file is empty")
        conversation = self._reader.conversation()
        problems = sorted([*self._problems, *conversation.problems], key=lambda problem: problem.line or 0)
        conversation.problems = problems[:_MAX_LISTED_PROBLEMS]
        if unlisted := self._damaged - len(self._problems) + len(problems[_MAX_LISTED_PROBLEMS:]):
            conversation.problems.append(Problem(message=f"{unlisted:,} more lines are damaged or missing."))
        return conversation
