"""Users' own patterns, in RE2, which takes linear time on any text."""

from collections.abc import Iterator, Mapping

import re2

from ullage_server.engine.guards.spans import SURROGATE, Span


class Patterns:
    def __init__(self, by_rule: Mapping[str, str]) -> None:
        """Raises ValueError for a pattern that RE2 does not take."""
        options = re2.Options()
        options.log_errors = False
        self._compiled = {}
        for rule, pattern in by_rule.items():
            try:
                self._compiled[rule] = re2.compile(pattern, options)
            except re2.error as error:
                reason = error.args[0].decode().partition(":")[0]
                raise ValueError(f"{rule} is not an RE2 pattern: {reason}") from None

    def matches(self, text: str) -> bool:
        return any(pattern.search(SURROGATE.sub("\ufffd", text)) for pattern in self._compiled.values())

    def scan(self, text: str) -> Iterator[Span]:
        text = SURROGATE.sub("\ufffd", text)
        for rule, pattern in self._compiled.items():
            yield from (Span(rule, *found.span()) for found in pattern.finditer(text) if found.end() > found.start())
