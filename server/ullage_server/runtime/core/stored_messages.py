"""The messages that have left a session's memory, read from its journal with the help of the index."""

from collections.abc import Iterator
from itertools import groupby

from ullage_server.engine.formats import format_of
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.session.indexing import entries_in, rows_of, terms_to_find
from ullage_server.engine.session.state import Session
from ullage_server.runtime.core.ports import Index, Store

_MATCHES_OF_ALL_TERMS, _MATCHES_OF_ONE_TERM, _MOST_TERMS = 60, 20, 12
_PAGE = 200


class StoredMessages:
    def __init__(self, store: Store, session: Session, checkpointed: int) -> None:
        """`checkpointed` is the sequence of the last record whose messages may have left."""
        self._store, self._id, self._format = store, session.id, format_of(session.conversation)
        self._checkpointed = checkpointed

    def _index(self) -> Index:
        index = self._store.index(self._id)
        if index.covers() < self._checkpointed:  # it was lost, or its writer was killed
            stored = self._store.read(self._id)
            index.add(stored.cursor, lambda start: rows_of(stored.records[start:], self._format))
        return index

    def _read(self, places: list[tuple[int, int]]) -> Iterator[Entry]:
        for sequence, own in groupby(places, lambda place: place[1]):
            event = self._store.record(self._id, sequence).event
            yield from entries_in(event, {serial for serial, _ in own}, self._format)

    def between(self, first: int, last: int, *, originals_only: bool) -> Iterator[Entry]:
        index = self._index()
        while places := index.between(first, last, _PAGE, originals_only=originals_only):
            yield from self._read(places)
            first = places[-1][0] + 1

    def matching(self, query: str) -> list[Entry]:
        """The latest that have all of its terms, and the latest few of each term. So a rare term is never missed."""
        index, places, terms = self._index(), set[tuple[int, int]](), []
        for term in terms_to_find(query)[:_MOST_TERMS]:
            # The start of a word takes longer to find, so it is tried only if no word is the whole term.
            for form in (term, f"{term}*") if len(term) > 2 else (term,):
                if found := index.search([form], _MATCHES_OF_ONE_TERM):
                    places.update(found)
                    terms.append(form)
                    break
        if terms:
            places.update(index.search(terms, _MATCHES_OF_ALL_TERMS))
        return list(self._read(sorted(places)))
