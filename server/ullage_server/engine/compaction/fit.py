"""Fits a request into a budget. docs/fitting.md gives the contract and the order of the stages."""

import math
from dataclasses import dataclass, replace

from ullage_protocol.errors import CannotFit, InvalidParams
from ullage_protocol.strategies import Strategy
from ullage_server.engine.compaction import strategies
from ullage_server.engine.compaction.attempt import Attempt, FitInput, Summary
from ullage_server.engine.compaction.stages import Stages
from ullage_server.engine.editing.groups import groups_of
from ullage_server.engine.editing.sizer import NoteRoom

_ATTEMPTS = 6
# A policy that cannot get under its trigger would otherwise cool the cache on every call.
_WORTHWHILE_SAVING = 0.2
_NO_ROOM = NoteRoom(0, 0)


@dataclass(frozen=True)
class Goal:
    """What a fit must reach, and the means that it may use."""

    budget: int
    note_room: NoteRoom = _NO_ROOM
    low_water: float = 1.0
    summarizer: str | None = None
    policy: Strategy | None = None


def fit(fit_input: FitInput, goal: Goal) -> Attempt:
    """The caller must see whether the attempt has stopped for a summary."""
    policy_limit = _policy_limit(fit_input, goal)
    slack: float = 0
    smallest = math.inf
    for number in range(_ATTEMPTS):
        attempt = Attempt(fit_input)
        _check_something_is_left(attempt)
        if goal.policy and policy_limit is not None:
            strategies.run(attempt, goal.policy, policy_limit, keep_task=True)
        if attempt.wanted:
            return attempt
        if not attempt.draft.edits and fit_input.sizer.padded_tokens + goal.note_room.without_compaction <= goal.budget:
            return attempt
        limit = goal.budget - goal.note_room.after_compaction
        if not attempt.draft.edits or attempt.draft.excess_over(limit - slack) > 0:
            Stages(attempt, limit - slack, goal.low_water, goal.summarizer).run()
        if attempt.wanted:
            return attempt
        spare = -attempt.draft.excess_over(limit)
        attempt.settle()
        if (excess := attempt.draft.excess_over(limit)) <= 0:
            return attempt
        # Carrying a tool round as text can add a little, so aim lower. The last attempt gives up all that it may.
        if slack >= limit:
            break
        can_gain, smallest = excess < smallest or spare >= slack, min(excess, smallest)
        # Below where this attempt ended, or the next could make the same edits.
        slack = max(2 * slack, spare) + excess if can_gain and number < _ATTEMPTS - 2 else limit
    raise _cannot_fit(attempt, goal)


def _check_something_is_left(attempt: Attempt) -> None:
    """With no message to answer, a provider would refuse the request, or its model would reply to nothing."""
    draft = attempt.draft
    rules = sorted({edit.rule for each in draft.messages if each.is_gone for edit in each.edits if edit.rule})
    if rules and all(each.entry.view.role == "system" for each in draft.sent()):
        raise InvalidParams(
            f"The repairs ({', '.join(rules)}) would leave no message for the model to answer. "
            "Add a user message, or the calls that the tool results answer."
        )


def _policy_limit(fit_input: FitInput, goal: Goal) -> int | None:
    """None if the policy is not to run."""
    if goal.policy is None:
        return None
    limit, now = goal.budget if goal.policy.max_tokens is None else goal.policy.max_tokens, fit_input.sizer.tokens
    stand_ins: list[Summary] = []
    while now > limit and not fit_input.summaries:
        trial = Attempt(replace(fit_input, summaries=stand_ins))
        strategies.run(trial, goal.policy, limit, keep_task=True)
        if trial.wanted is None:
            return limit if trial.draft.tokens <= max(limit, (1 - _WORTHWHILE_SAVING) * now) else None
        stand_ins.append(Summary(None, trial.wanted.covers))
    return limit if now > limit else None


def _cannot_fit(attempt: Attempt, goal: Goal) -> CannotFit:
    draft = attempt.draft
    parts = {
        **draft.frame_parts,
        "pinned": 0,
        "userRequests": 0,
        "latestStep": 0,
        "reminders": goal.note_room.after_compaction,
    }
    for group in groups_of(draft):
        names = {"fixed": "systemPrompt", "user": "userRequests"}
        name = "pinned" if group.is_held and group.kind != "fixed" else names.get(group.kind, "latestStep")
        parts[name] += sum(drafted.tokens for drafted in group.messages)
    parts = {name: tokens for name, tokens in (parts | {"margin": draft.margin}).items() if tokens}
    needed = sum(parts.values())
    listed = ", ".join(f"{name} {tokens:,}" for name, tokens in sorted(parts.items(), key=lambda part: -part[1]))
    is_stuck = draft.conversation.kind == "session" and 2 * parts.get("userRequests", 0) > needed
    remedy = (
        "append a shorter message, after which the long one is clipped" if is_stuck else "make one of these smaller"
    )
    return CannotFit(
        f"What cannot shrink takes {needed:,} tokens, and the budget is {goal.budget:,}: {listed}. "
        f"Raise the budget, or {remedy}.",
        budget=goal.budget,
        needed=needed,
        parts=parts,
    )
