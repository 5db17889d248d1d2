"""An agent's history as one call gives it: read, guarded and hashed. It lives only in memory."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_server.engine.compaction.asking_again import has_a_stub
from ullage_server.engine.formats import check_messages
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages import hosts
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.view import View

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_LONGEST_PLACEHOLDER = 200  # characters
_MAY_HAVE_CHANGED = 8  # messages at the end, as cache marks move


def digest_of(*values: object) -> str:
    return _hash(_canonical(values))


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=10).hexdigest()


class Read(NamedTuple):
    """What one message is, whatever comes before it."""

    own: str  # its hash
    spoken: str  # the hash of what the user or the model said in it. Empty for results and the host's text
    entry: Entry  # as it may be sent, without its cache marks
    is_altered: bool  # by a guard, or by an answer from recall
    size: int  # in bytes
    looks_back: bool  # its text depends on earlier messages


class Link(NamedTuple):
    """Hashes of a message with all that come before it."""

    exact: str
    # Agents rewrite results and their own notes, so these two cover only what the user and the model said.
    key: str
    loose_key: str  # without the user's latest words, to which some agents add a note until the next come
    key_at_last_reply: str


class Point(NamedTuple):
    """Where a call was made, or may have been: after so many replies, and whatever followed the last of them."""

    replies: int
    start: int  # of the last reply
    key: str
    loose_key: str


# Gives the message at a position as it may be sent. It gets the entries before it too.
Screen = Callable[[JsonObject, list[Entry]], tuple[JsonObject, bool]]


@dataclass(eq=False)
class History:
    seed: str  # keeps apart the stores, the formats and the callers' own ids
    format: Format
    given: list[JsonObject] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    marked: list[int] = field(default_factory=list)  # the messages that have a cache mark
    size: int = 0

    def likeness(self, messages: list[JsonObject]) -> int:
        """A sample will do, since `followed_by` checks each message."""
        shared = min(len(messages), len(self.given))
        sample = (shared - 1, shared - 4, shared // 2, 1)
        alike = next((n + 1 for n in sample if 0 <= n < shared and messages[n] == self.given[n]), 0)
        return alike + (messages[0] == self.given[0]) * shared

    def followed_by(self, messages: list[JsonObject], screen: Screen) -> "History":
        """Reads only the messages that differ from this one's."""
        same = max(0, min(len(messages), len(self.given)) - _MAY_HAVE_CHANGED)
        same = same if messages[:same] == self.given[:same] else 0
        new = History(self.seed, self.format, messages, self.reads[:same], self.entries[:same], self.links[:same])
        new.points = [point for point in self.points if point.replies and point.start < same]
        new.marked, was_marked, is_same = [n for n in self.marked if n < same], set(self.marked), True
        for n, message in enumerate(messages[same:], same):
            old = self.reads[n] if n < len(self.reads) and (is_same or not self.reads[n].looks_back) else None
            if old and message == self.given[n]:
                read, is_marked = old, n in was_marked
            else:
                read, is_marked = new._read(message, old, screen), self.format.cache_mark(message) is not None
            is_same = is_same and read is old
            new._add(read, self.links[n] if is_same else None)
            new.marked += [n] if is_marked else []
        first = next((read.spoken for read in new.reads if read.spoken), new.reads[0].own)
        new.points.insert(0, Point(0, 0, _hash(f"{self.seed} opening {first}"), ""))
        new.size = sum(read.size for read in new.reads)
        return new

    def _read(self, message: JsonObject, old: Read | None, screen: Screen) -> Read:
        text = _canonical(self.format.identity(message))
        if old and old.own == _hash(text):
            return old
        plain = self.format.without_cache_marks(message)
        check_messages(self.format, [plain], len(self.entries))
        passed, looks_back = screen(plain, self.entries)
        entry = self.format.entry(passed)
        entry.serial = len(self.entries)
        # Of the caller's own text, since a placeholder depends on a key that another machine may not have.
        spoken = _spoken(entry.view if passed == plain else self.format.entry(plain).view, text)
        return Read(
            _hash(text), spoken and _hash(spoken), entry, passed != plain, len(text), looks_back or has_a_stub(entry)
        )

    def _add(self, read: Read, link: Link | None) -> None:
        last = self.links[-1] if self.links else Link(*[self.seed] * 4)
        is_reply = read.entry.view.role == "assistant"
        if link is None:
            key = _hash(last.key + read.spoken) if read.spoken else last.key
            loose = last.loose_key
            if read.spoken:
                loose = _hash(loose + read.spoken) if is_reply else _hash(f"{last.key_at_last_reply} asked")
            link = Link(_hash(last.exact + read.own), key, loose, key if is_reply else last.key_at_last_reply)
        if is_reply:
            goes_on = bool(self.entries) and self.entries[-1].view.role == "assistant"
            start = self.points.pop().start if goes_on else len(self.entries)
            self.points.append(Point(len(self.points) + 1, start, link.key, link.loose_key))
        self.reads.append(read)
        self.entries.append(read.entry)
        self.links.append(link)

    @property
    def replies(self) -> int:
        return self.points[-1].replies

    def end_of(self, replies: int) -> int:
        """How long the history was at the call after so many replies."""
        return self.points[replies + 1].start if replies < self.replies else len(self.entries)

    def name_at(self, length: int) -> str:
        """Of the call whose history was exactly the first `length` messages."""
        return f"{length}-{self.links[length - 1].exact}" if 0 < length <= len(self.links) else ""

    def mark_for_a_summary(self, length: int) -> str:
        """Of the first `length` messages."""
        return f"{self.links[length - 1].key} {self.links[length - 1].exact}" if 0 < length <= len(self.links) else ""

    def suits_a_summary(self, length: int, mark: str) -> bool:
        """An edit voids a summary, which may quote the old text. But some agents blank a result on every call."""
        if mark == (now := self.mark_for_a_summary(length)):
            return True
        results = Counter(part.text for entry in self.entries for part in entry.view.of_kind("result"))
        blanks = any(count > 2 and len(text) < _LONGEST_PLACEHOLDER for text, count in results.items())
        return blanks and mark.partition(" ")[0] == now.partition(" ")[0]

    def end_of_the_last_reply(self) -> int:
        replies = (n for n in range(len(self.entries), 0, -1) if self.entries[n - 1].view.role == "assistant")
        return next(replies, 0)

    def last_words(self) -> int:
        """The position of the user's latest message."""
        said = (n for n in range(len(self.reads) - 1, -1, -1) if self.reads[n].spoken)
        return next((n for n in said if self.entries[n].view.role != "assistant"), 0)


def _spoken(view: View, whole: str) -> str:
    if view.role == "assistant":
        parts = (part for part in view.parts if part.kind not in ("thinking", "mark"))
        return "".join(f"{part.call_id} {part.name} {part.text}\n" for part in parts)
    if view.role != "user":
        return ""
    if any(part.kind == "opaque" or (part.media and part.kind == "text") for part in view.parts):
        return whole
    return "\n".join(_words(part.text for part in view.of_kind("text")))


def _words(texts: Iterable[str]) -> Iterable[str]:
    return (each.text for text in texts for each in hosts.read(text) if each.kind in ("words", "summary", "digest"))
