"""The messages that have left a session's memory, read from its journal with the help of the index."""

from collections.abc import Callable, Iterator
from itertools import groupby

from ullage_protocol.errors import Unwritable
from ullage_server.engine.formats import format_of
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.session.indexing import entries_in, rows_of, terms_to_find
from ullage_server.engine.session.state import Session
from ullage_server.runtime.core.ports import Index, Store

_MATCHES_OF_ALL_TERMS, _MATCHES_OF_ONE_TERM, _MOST_TERMS = 60, 20, 12
_PAGE = 200

_Places = list[tuple[int, int]]  # each message's serial, and the sequence of its record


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

    def _ask(self, question: Callable[[Index], _Places]) -> _Places:
        try:
            return question(self._index())
        except Unwritable:  # an index that finds itself damaged starts again from nothing
            return question(self._index())

    def _read(self, places: _Places) -> Iterator[Entry]:
        for sequence, own in groupby(places, lambda place: place[1]):
            event = self._store.record(self._id, sequence).event
            yield from entries_in(event, {serial for serial, _ in own}, self._format)

    def between(self, first: int, last: int, *, originals_only: bool) -> Iterator[Entry]:
        def next_page(index: Index) -> _Places:
            return index.between(first, last, _PAGE, originals_only=originals_only)

        while first <= last and (places := self._ask(next_page)):
            yield from self._read(places)
            first = places[-1][0] + 1

    def matching(self, query: str) -> list[Entry]:
        return list(self._read(self._ask(lambda index: _search(index, query))))


def _search(index: Index, query: str) -> _Places:
    """The latest that have all of its terms, and the latest few of each term. So a rare term is never missed."""
    places, terms = set[tuple[int, int]](), []
    for term in terms_to_find(query)[:_MOST_TERMS]:
        found = index.search([term], _MATCHES_OF_ONE_TERM)
        # The start of a word takes longer to find, so it is tried only if the whole word is rare.
        if len(found) < _MATCHES_OF_ONE_TERM and len(term) > 2:
            term += "*"
            found += index.search([term], _MATCHES_OF_ONE_TERM)
        if found:
            places.update(found)
            terms.append(term)
    if terms:
        places.update(index.search(terms, _MATCHES_OF_ALL_TERMS))
    return sorted(places)
