"""The tokens of each part of each message: first estimated, then settled to what the provider measured."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ullage_server.engine.counting.calibration import Calibration, total
from ullage_server.engine.counting.saved_count import Learnt, SavedCount
from ullage_server.engine.counting.shares import allocate
from ullage_server.engine.counting.token_rules import TokenRules
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.view import Part, ToolSpec

_NO_PARTS = [Part("text")]  # an empty message still costs its framing


class Place(NamedTuple):
    entry: Entry
    position: int
    part: Part


class PartCounts:
    """The tokens of every part that a running count has met, and which of them a provider has measured."""

    def __init__(self, token_rules: TokenRules) -> None:
        self._token_rules = token_rules
        self._calibration = Calibration(token_rules)
        self._tokens: dict[Entry, list[int]] = {}
        self._settled: set[Entry] = set()
        self._unlogged: dict[Entry, int] = {}
        self._tool_names: dict[str, str] = {}  # by call id
        self.deferred: dict[str, ToolSpec] = {}  # tools that cost nothing until a part loads them

    def is_settled(self, entry: Entry) -> bool:
        return entry in self._settled

    def mark_settled(self, entries: Iterable[Entry]) -> None:
        self._settled.update(entries)

    def enter(self, entry: Entry) -> None:
        """Fixes the entry's estimate, so that running totals stay true while the calibration moves."""
        if entry not in self._tokens:
            self._tokens[entry] = self.part_tokens(entry)
            self._tool_names.update((part.call_id, part.name) for part in entry.view.parts if part.kind == "call")

    def part_tokens(self, entry: Entry, *, without_thinking: bool = False) -> list[int]:
        parts, tokens = entry.view.parts or _NO_PARTS, self._tokens.get(entry)
        if tokens is None:
            tokens = [
                self._calibration.estimate(cost, self._source(entry, part), is_result=part.kind == "result")
                + self._loaded_tokens(part)
                for cost, part in zip(self._token_rules.costs(entry), parts, strict=True)
            ]
        if without_thinking:
            return [0 if part.kind == "thinking" else n for part, n in zip(parts, tokens, strict=True)]
        return tokens

    def _loaded_tokens(self, part: Part) -> int:
        tools = (self.deferred[name] for name in part.loaded_tools if name in self.deferred)
        return sum(self._calibration.estimate(self._token_rules.tool(tool), None) for tool in tools)

    def unlogged(self, entry: Entry) -> int:
        """What was measured with this entry, but is absent from the log."""
        return self._unlogged.get(entry, 0)

    def add_unlogged(self, entries: Sequence[Entry], tokens: int) -> None:
        shares = allocate(tokens, [sum(self.part_tokens(entry)) for entry in entries])
        self._unlogged.update(zip(entries, shares, strict=True))

    def places(self, entries: Iterable[Entry]) -> list[Place]:
        return [Place(entry, *each) for entry in entries for each in enumerate(entry.view.parts or _NO_PARTS)]

    def total(self, places: Iterable[Place]) -> int:
        return sum(self._tokens[place.entry][place.position] for place in places)

    def set_total(self, places: Sequence[Place], tokens: int) -> int:
        """Shares out `tokens` in proportion to the estimates. Returns by how much their total grew."""
        before = [self._tokens[place.entry][place.position] for place in places]
        for place, share in zip(places, allocate(tokens, before), strict=True):
            self._tokens[place.entry][place.position] = share
        return tokens - sum(before) if places else 0

    def learn(self, entries: Sequence[Entry], measured: int) -> None:
        parts = [(part, self._source(entry, part)) for entry in entries for part in entry.view.parts]
        if any(part.media or part.loaded_tools or part.kind in ("thinking", "opaque") for part, _ in parts):
            return
        sources = {source for _, source in parts}
        results = [source for part, source in parts if part.kind == "result"]
        cost = total(cost for entry in entries for cost in self._token_rules.costs(entry))
        self._calibration.observe(cost, sources.pop() if len(sources) == 1 else None, results, measured)

    def saved(self, entries: Sequence[Entry]) -> tuple[list[list[int]], list[int], list[int], Learnt, Learnt]:
        settled = [position for position, entry in enumerate(entries) if entry in self._settled]
        tokens = [self.part_tokens(entry) for entry in entries]
        return tokens, list(map(self.unlogged, entries)), settled, *self._calibration.saved()

    def restore(self, saved: SavedCount, entries: Sequence[Entry]) -> None:
        self._calibration.restore(saved.ratios, saved.overheads)
        self._tokens = dict(zip(entries, map(list, saved.tokens), strict=True))
        self._unlogged = {entry: tokens for entry, tokens in zip(entries, saved.unlogged, strict=True) if tokens}
        self._settled = {entries[position] for position in saved.settled}
        self._tool_names = {call.call_id: call.name for entry in entries for call in entry.view.of_kind("call")}

    def _source(self, entry: Entry, part: Part) -> str:
        return f"tool {self._tool_names.get(part.call_id)}" if part.kind == "result" else entry.view.role
