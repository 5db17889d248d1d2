"""Kingfisher's secret rules. Only its scanner is used: nothing is ever validated or revoked, so nothing is sent."""

import re
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING

from ullage_server.engine.guards.verdict import Span
from ullage_server.runtime.work import checkpoint

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

# Zero bytes would make the scanner read the text as UTF-16, and surrogates have no UTF-8.
_UNSCANNABLE = re.compile("[\0\ud800-\udfff]")


class Kingfisher:
    def __init__(self) -> None:
        self._scanner: Future[Scanner] | None = None
        self._lock = threading.Lock()

    def _ready(self) -> "Scanner":
        """The first compile takes seconds and cannot be interrupted, so it has a thread of its own."""
        with self._lock:
            if self._scanner is None:
                self._scanner = Future()
                threading.Thread(target=_compile, args=[self._scanner], daemon=True).start()
        while True:
            try:
                return self._scanner.result(timeout=0.2)
            except TimeoutError:
                checkpoint("Compiling the secret rules")

    def scan(self, text: str) -> Iterator[Span]:
        data = _UNSCANNABLE.sub(" ", text).encode()
        all_found = self._ready().scan(data)
        # A rule for a pair, such as an AWS key id and its secret, shows only the first.
        has_pair = any(finding.visible for finding in all_found)
        found = [each.to_dict() for each in all_found if each.visible or (has_pair and "secret" in each.rule_id)]
        places = {(f["location"]["start_offset"], f["location"]["end_offset"]): f["rule_id"] for f in found}
        points = code_points(data, [offset for place in places for offset in place])
        for (start, end), rule in places.items():
            yield Span(rule.partition(".")[2] or rule, points[start], points[end])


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
