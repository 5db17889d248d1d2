"""What the recall index holds: for each message, the record that has it and the words that find it."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.session.events import Event, Record

# Scripts that put no spaces between words: Thai, Japanese, Chinese and Korean.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
_WORD = re.compile(f"[^\\W_{UNSPACED}]+")
_AFTER_ESCAPE = re.compile(rf"\\[nrt]({_WORD.pattern})")
_PIECE_START = re.compile(r"(?<=[a-z])[A-Z]|(?<=[A-Z])[A-Z](?=[a-z])|(?<=\D)\d|(?<=\d)\D")
_LONGEST_TERM = 24


class IndexRow(NamedTuple):
    serial: int
    sequence: int
    terms: set[str] | None  # None for an edited copy, which only its own handle gives back


def terms_of(text: str) -> set[str]:
    """An identifier is also found from each of its pieces on, so `readConfigFile` has `configfile` and `file`."""
    # A call's arguments are JSON, where a line starts after `\n`. But `C:\new` is a path, so both readings count.
    words = {*_WORD.findall(text), *_AFTER_ESCAPE.findall(text)}
    terms = {word[:_LONGEST_TERM].lower() for word in words}
    for word in (each for each in words if not (each.isalpha() and each.islower()) and len(each) < 3 * _LONGEST_TERM):
        terms.update(word[piece.start() :][:_LONGEST_TERM].lower() for piece in _PIECE_START.finditer(word))
    for run in () if text.isascii() else _UNSPACED_RUN.findall(text):
        terms.update(run, map(str.__add__, run, run[1:]))
    return terms


def terms_to_find(query: str) -> list[str]:
    pairs = (run[n : n + 2] for run in _UNSPACED_RUN.findall(query) for n in range(max(1, len(run) - 1)))
    return list(dict.fromkeys([*(word[:_LONGEST_TERM].lower() for word in _WORD.findall(query)), *pairs]))


def entries_in(event: Event, serials: set[int], message_format: Format) -> Iterator[Entry]:
    for serial, message, is_other, _ in _messages_in(event):
        if serial in serials:
            entry = message_format.entry(message)
            entry.serial, entry.view.role = serial, "other" if is_other else entry.view.role
            yield entry


def _messages_in(event: Event) -> Iterator[tuple[int, JsonObject, bool, bool]]:
    """Each message with its serial, whether no user wrote it, and whether it is an original."""
    if event["type"] == "appended" or event["type"] == "prepared":
        others = event.get("others", []) if event["type"] == "appended" else []
        for serial, message in enumerate(event.get("messages", []), event.get("first", 0)):
            yield serial, message, serial in others, True
    elif event["type"] == "delivered" and "rewrite" not in event:
        for serial, added in enumerate(filter(None, (event.get("bridge"), event["note"])), event["serial"]):
            yield serial, added, added is event["note"], True
    elif event["type"] == "rewritten":
        yield from ((each["serial"], each["message"], each["isOther"], False) for each in event["made"])
    elif (event["type"] == "updated" or event["type"] == "delivered") and "rewrite" in event:
        yield from _messages_in(event["rewrite"])


def rows_of(records: Iterable[Record], message_format: Format) -> Iterator[IndexRow]:
    for record in records:
        for serial, message, _, is_original in _messages_in(record.event):
            view = message_format.read(message) if is_original else None
            texts = (f"{part.name} {part.text}" for part in view.parts) if view and not view.is_withheld else ()
            yield IndexRow(serial, record.sequence, terms_of("\n".join(texts)) if view else None)
