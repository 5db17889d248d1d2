"""Kingfisher's secret rules. Only its scanner is used: nothing is ever validated or revoked, so nothing is sent."""

import re
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING

from ullage_server.engine.guards.credentials import is_stand_in, is_weak_password
from ullage_server.engine.guards.spans import Span
from ullage_server.runtime.core.work import report_and_check_cancel

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

# Zero bytes would make the scanner read the text as UTF-16, and surrogates have no UTF-8.
_UNSCANNABLE = re.compile("[\0\ud800-\udfff]")
_WINDOW, _CONTEXT, _LONGEST_SECRET = 49_152, 512, 16_384  # in characters
_PUNCTUATION = b",!?*|&<>()[]{}" + bytes(range(0x80, 0x100))
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_END_OF_CLAUSE = re.compile(rb"\.(?![\w-])|:(?<=[\w-]{24}:)(?=\s|$)")
_PUBLIC = re.compile(r"client-id|pub(lic)?-(api-)?key")  # meant to be shown
_HASH_LABEL = re.compile(rb"(?:sha\d{1,3}|md5|h1)[=:-]$")  # in a lock file, beside a vendor's name
_PASSWORD_RULES = ("generic-credential-uri", "curl-auth-user")


class Kingfisher:
    def __init__(self) -> None:
        self._scanner: Future[Scanner] | None = None
        self._lock = threading.Lock()

    def ready(self) -> "Scanner":
        """The first compile takes seconds and cannot be interrupted, so it has a thread of its own."""
        with self._lock:
            if self._scanner is None:
                self._scanner = Future()
                threading.Thread(target=_compile, args=[self._scanner], daemon=True).start()
        while True:
            try:
                return self._scanner.result(timeout=0.2)
            except TimeoutError:
                report_and_check_cancel("Compiling the secret rules")

    def scan(self, text: str) -> Iterator[Span]:
        """In overlapping windows, because some rules take quadratic time on a whole text."""
        for start in range(0, len(text), _WINDOW):
            report_and_check_cancel("Checking for secrets", start, len(text))
            first = max(0, start - _CONTEXT)
            for rule, found_at, end in self._scan_window(text[first : start + _WINDOW + _LONGEST_SECRET]):
                if start <= first + found_at < start + _WINDOW:
                    yield Span(rule, first + found_at, first + end)

    def _scan_window(self, text: str) -> Iterator[Span]:
        data = _UNSCANNABLE.sub(" ", text).encode()
        places: dict[tuple[int, int], str] = {}
        for view in dict.fromkeys((data, _without_punctuation(data))):
            all_found = self.ready().scan(view)
            # A rule for a pair, such as a key id and its secret, shows only the first.
            has_pair = any(finding.visible for finding in all_found)
            for finding in all_found:
                rule = finding.rule_id.partition(".")[2] or finding.rule_id
                is_shown = finding.visible or (has_pair and "secret" in rule.rpartition("/")[2])
                is_false = is_weak_password if rule in _PASSWORD_RULES else is_stand_in
                if is_shown and not _PUBLIC.search(rule) and not is_false(finding.secret):
                    location = finding.to_dict()["location"]
                    start, end = location["start_offset"], location["end_offset"]
                    if not _HASH_LABEL.search(data, max(0, start - 12), start):
                        places.setdefault((start, end), rule)
        points = code_points(data, [offset for place in places for offset in place])
        for (start, end), rule in places.items():
            yield Span(rule, points[start], points[end])


def _without_punctuation(data: bytes) -> bytes:
    """Most rules want a space or a quote after a token, which prose does not give. The length stays."""
    return _END_OF_CLAUSE.sub(b" ", data.translate(_TO_SPACES))


def _compile(result: "Future[Scanner]") -> None:
    try:
        from kingfisher_sdk import Rules, Scanner

        result.set_result(Scanner(Rules()))
    except Exception as error:
        result.set_exception(error)


def code_points(data: bytes, offsets: list[int]) -> dict[int, int]:
    """Each byte offset into UTF-8 `data`, in code points."""
    points, previous, count = {}, 0, 0
    for offset in sorted(set(offsets)):
        count += len(data[previous:offset].translate(None, _CONTINUATION_BYTES))
        points[offset], previous = count, offset
    return points


_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
