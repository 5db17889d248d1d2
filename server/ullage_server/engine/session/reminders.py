"""When a reminder is due."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ullage_protocol.reminders import CheckRulesParams, Rule
from ullage_server.engine.session.events import Mark


def matches(rule: Rule, at: CheckRulesParams) -> bool:
    """The stateless check."""
    value = rule.value or 0
    match rule.trigger:
        case "everyNTurns":
            return value > 0 and at.turn > 0 and at.turn % value == 0
        case "tokenThreshold":
            return at.token_count >= value
        case "pressurePercent":
            return at.pressure_percent is not None and at.pressure_percent >= value
        case "afterCompaction":
            return at.compacted


class Moment(NamedTuple):
    """Where a conversation stands, as far as triggers care."""

    turn: int
    compactions: int
    tokens: int
    limit: int | None


@dataclass
class Schedule:
    """Which rules have fired, for one way of delivering them."""

    marks: dict[str, Mark] = field(default_factory=dict)

    def due(self, rules: dict[str, Rule], now: Moment) -> dict[str, Mark]:
        """The new mark of each rule that is due."""
        fired = {}
        for rule_id, rule in rules.items():
            last, mark = self.marks.get(rule_id, {}), {"turn": now.turn, "compactions": now.compactions}
            value = rule.value or 0
            if rule.trigger == "everyNTurns":
                is_due = value > 0 and now.turn // value > last.get("turn", 0) // value
            elif rule.trigger == "afterCompaction":
                is_due = now.compactions > last.get("compactions", 0)
            elif rule.trigger == "pressurePercent" and (now.limit is None or now.limit <= 0):
                is_due = False
            else:
                level = value if rule.trigger == "tokenThreshold" else value * (now.limit or 0) / 100
                mark["tokens"] = math.ceil(level)
                is_armed = last.get("tokens") != mark["tokens"] or (rule.repeat and now.turn > last["turn"])
                is_due = is_armed and now.tokens >= mark["tokens"]
            if is_due:
                fired[rule_id] = mark
        return fired

    def record(self, fired: dict[str, Mark]) -> None:
        self.marks.update((rule_id, dict(mark)) for rule_id, mark in fired.items())

    def rearm_above(self, tokens: int) -> None:
        """The context has been seen at `tokens`, so higher thresholds can be crossed again."""
        for rule_id, mark in self.marks.items():
            if mark.get("tokens", 0) > tokens:
                self.marks[rule_id] = {key: value for key, value in mark.items() if key != "tokens"}


@dataclass
class ReminderState:
    """A session's reminder rules. Those that go into requests and those that `inject/check` gives fire apart."""

    rules: dict[str, Rule] = field(default_factory=dict)
    ever_added: int = 0
    in_requests: Schedule = field(default_factory=Schedule)
    in_checks: Schedule = field(default_factory=Schedule)

    def add(self, rule_id: str, rule: Rule, now: Mark) -> None:
        self.rules[rule_id] = rule
        self.ever_added += 1
        self.in_requests.record({rule_id: now})
        self.in_checks.record({rule_id: now})

    def rearm_above(self, tokens: int) -> None:
        self.in_requests.rearm_above(tokens)
        self.in_checks.rearm_above(tokens)

    def forget_compactions_after(self, count: int) -> None:
        for mark in [*self.in_requests.marks.values(), *self.in_checks.marks.values()]:
            mark["compactions"] = min(mark["compactions"], count)
