"""Gives back a conversation's originals, by handle or by search."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from ullage_protocol.errors import InvalidParams, NotFound
from ullage_protocol.fitting import Recalled, RecallPage, RecallParams
from ullage_server.engine.messages.conversation import Conversation, Entry, Rewritten
from ullage_server.engine.messages.handles import handle_of
from ullage_server.engine.messages.view import Part
from ullage_server.engine.session.archive import Archive

_HANDLE = re.compile(r"m(\d{1,12})(?:\.(\d{1,6})|-m(\d{1,12}))?")
_CURSOR = re.compile(r"(\d{1,12}):(\d{1,12})")
_PASSAGE_CHARACTERS = 800
_MATCHES_ON_A_PAGE = 10
_MOST_WORDS = 32
# BM25's usual constants.
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75


def archive_of(transcript: Conversation) -> tuple[Archive, set[Entry]]:
    """Also gives the entries in the context. It numbers copies, since other branches may share the entries."""
    rewritten = (change.entries if isinstance(change, Rewritten) else [change] for change in transcript.history)
    held = dict.fromkeys(entry for changes in rewritten for entry in changes if isinstance(entry, Entry))
    copies = {entry: replace(entry, serial=serial) for serial, entry in enumerate(held)}
    return Archive.of(list(copies.values())), {copies[entry] for entry in transcript.entries}


def recall(archive: Archive, in_context: set[Entry], params: RecallParams) -> RecallPage:
    place = _CURSOR.fullmatch(params.cursor or "0:0")
    if place is None:
        raise InvalidParams("cursor must be the nextCursor of the page before.")
    position, offset = int(place[1]), int(place[2])
    by_search = params.handle is None
    handle, query = params.handle or "", params.query or ""
    held = {entry.serial for entry in in_context}
    if by_search:
        searched = [entry for entry in archive.originals_to_search(query) if not entry.view.is_withheld]
        found: Iterator[tuple[int, _Found]] = enumerate(
            islice(_search(searched, query, held), position, None), position
        )
    else:
        # A page starts at a serial, so that a long range is not read again from its start.
        named = (each for each in _named(archive, handle, position) if not each[0].view.is_withheld)
        found = ((each[0].serial or 0, each) for each in named)
    items: list[Recalled] = []
    room = params.max_characters
    for number, (entry, handle, text, start) in found:
        if room <= 0 or (by_search and items and (len(items) == _MATCHES_ON_A_PAGE or room < _PASSAGE_CHARACTERS)):
            return RecallPage(items=items, next_cursor=f"{number}:0")
        start = start if by_search else offset
        piece = text[start : start + (min(room, _PASSAGE_CHARACTERS) if by_search else room)]
        items.append(
            Recalled(
                handle=handle,
                text=piece,
                role=entry.view.role,
                offset=start,
                length=len(text),
                in_context=entry.serial in held,
                message=entry.message if params.raw and (by_search or not start) else None,
            )
        )
        room, offset = room - max(1, len(piece)), 0
        if not by_search and start + len(piece) < len(text):
            return RecallPage(items=items, next_cursor=f"{number}:{start + len(piece)}")
    return RecallPage(items=items, next_cursor=None)


_Found = tuple[Entry, str, str, int]  # with its handle, its text, and where to start


def _text(parts: Sequence[Part]) -> str:
    texts = (f"{part.name} {part.text}" if part.kind == "call" else part.text for part in parts)
    return "\n".join(filter(None, texts))


def _named(archive: Archive, handle: str, start: int) -> Iterator[_Found]:
    named = _HANDLE.fullmatch(handle.strip())
    if named and named[3]:
        entries = archive.originals_between(max(start, int(named[1])), int(named[3]))
        return ((entry, f"m{entry.serial}", _text(entry.view.parts), 0) for entry in entries)
    first = archive.get(int(named[1])) if named else None
    if named and first and (named[2] is None or int(named[2]) < len(first.view.parts)):
        parts = first.view.parts if named[2] is None else [first.view.parts[int(named[2])]]
        return iter([(first, named[0], _text(parts), 0)])
    raise NotFound("There is no such handle. One looks like m17, m17.2 or m3-m9; a query searches by text.")


def _documents(entries: Sequence[Entry]) -> Iterator[tuple[Entry, str, str]]:
    """Each result by itself, and the rest of each message."""
    for entry in entries:
        results = entry.view.of_kind("result")
        for part in results:
            yield entry, handle_of(entry, part.call_id) or "", part.text
        if len(results) < len(entry.view.parts):
            yield entry, handle_of(entry) or "", _text(entry.view.parts)


def _search(entries: Sequence[Entry], query: str, in_context: set[int | None]) -> Iterator[_Found]:
    """BM25 over substrings, so that part of an identifier matches, and so do languages without spaces."""
    phrase = query.strip().lower()
    words = list(dict.fromkeys([phrase, *re.findall(r"\w+", phrase)]))[:_MOST_WORDS] if phrase else []
    documents = list(_documents(entries))
    counts = [[text.count(word) for word in words] for text in (text.lower() for _, _, text in documents)]
    holders = [len([row for row in counts if row[column]]) for column in range(len(words))]
    rarity = [math.log(1 + (len(documents) - n + 0.5) / (n + 0.5)) for n in holders]
    mean_length = sum(len(text) for _, _, text in documents) / max(1, len(documents)) or 1
    ranked = []
    for position, ((entry, _, text), row) in enumerate(zip(documents, counts, strict=True)):
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(text) / mean_length)
        # The constant keeps a long result that has a rare word ahead of a short message that has a common one.
        if score := sum(rare * (1 + n / (n + damping)) for rare, n in zip(rarity, row, strict=True) if n):
            ranked.append((score * (0.7 if entry.serial in in_context else 1), position))
    for _, position in sorted(ranked, reverse=True):
        entry, handle, text = documents[position]
        rarest = max((n for n, count in enumerate(counts[position]) if count), key=lambda n: rarity[n])
        match = re.search(re.escape(words[rarest]), text, re.IGNORECASE)
        yield entry, handle, text, max(0, (match.start() if match else 0) - _PASSAGE_CHARACTERS // 4)
