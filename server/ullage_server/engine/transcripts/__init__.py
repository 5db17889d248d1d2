"""Files that hold a conversation, and how to tell them apart."""

from typing import Any

from ullage_protocol import jsontext
from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.errors import Unreadable
from ullage_server.engine.messages.conversation import Conversation
from ullage_server.engine.transcripts.base import Reader
from ullage_server.engine.transcripts.claude_code import ClaudeCodeReader
from ullage_server.engine.transcripts.codex import CodexReader
from ullage_server.engine.transcripts.neuron import is_neuron_session, read_neuron_session
from ullage_server.engine.transcripts.pi import PiReader
from ullage_server.engine.transcripts.saved_requests import (
    MessageLinesReader,
    RequestLogReader,
    find_request,
    read_saved_request,
)

_MAX_LINES_BEFORE_A_KNOWN_RECORD = 200
_MAX_LISTED_PROBLEMS = 100


def unknown_format(cause: str = "") -> Unreadable:
    return Unreadable(
        f"{cause or 'This is not a conversation that ullage knows'}. It reads pi, Claude Code and Codex transcripts, "
        "Anthropic Messages, OpenAI Chat and OpenAI Responses requests, bare lists of messages, and neuron sessions.",
        reason="unknownFormat",
    )


def read_document(document: Any, format_name: str | None) -> Conversation:
    """A file that is one JSON value."""
    if is_neuron_session(document):
        return read_neuron_session(document)
    if find_request(document) is not None:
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
            line = line.removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n\0")
            if not line:
                self._line += 1
                return
            record = jsontext.loads(line)
        except jsontext.InvalidJson as error:
            self._skip(f"not valid JSON ({error})")
        else:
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
        for agent in (CodexReader, ClaudeCodeReader, PiReader):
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
        conversation.problems = list(self._problems)
        if (unlisted := self._damaged - len(self._problems)) > 0:
            conversation.problems.append(Problem(message=f"{unlisted:,} more damaged lines were skipped."))
        return conversation
