"""Fits a request into a budget. docs/fitting.md gives the contract and the order of the stages."""

from dataclasses import dataclass, replace

from ullage_protocol.errors import CannotFit
from ullage_protocol.strategies import Strategy
from ullage_server.engine.compaction import strategies
from ullage_server.engine.compaction.attempt import Job, NeedsSummary, Plan, Summary
from ullage_server.engine.compaction.stages import Stages
from ullage_server.engine.editing.groups import units

_ATTEMPTS = 6
# A policy that cannot get under its trigger would otherwise cool the cache on every call.
_WORTHWHILE_SAVING = 0.2


@dataclass(frozen=True)
class Goal:
    budget: int
    reserved: tuple[int, int] = (0, 0)  # for the notes that will be appended: as it is, and after an edit
    low_water: float = 1.0
    summarizer: str | None = None
    policy: Strategy | None = None


def fit(job: Job, goal: Goal) -> Plan:
    policy_limit = _policy_limit(job, goal)
    slack: float = 0
    for attempt in range(_ATTEMPTS):
        plan = Plan(job)
        if goal.policy and policy_limit is not None:
            strategies.run(plan, goal.policy, policy_limit, keep_task=True)
        if not plan.draft.edits and job.scale.tokens_now + job.scale.margin_now + goal.reserved[0] <= goal.budget:
            return plan
        limit = goal.budget - goal.reserved[1]
        if not plan.draft.edits or plan.draft.size > limit - slack:
            Stages(plan, limit - slack, goal.low_water, goal.summarizer).run()
        plan.settle_thinking()
        if plan.draft.size <= limit:
            return plan
        # Carrying a tool round as text can add a little, so aim lower. The last attempt gives up all that it may.
        slack = limit if attempt >= _ATTEMPTS - 2 else 2 * slack + plan.draft.size - limit
    raise _cannot_fit(plan, goal)


def _policy_limit(job: Job, goal: Goal) -> int | None:
    """None if the policy is not to run."""
    if goal.policy is None:
        return None
    limit, now = goal.budget if goal.policy.max_tokens is None else goal.policy.max_tokens, job.scale.tokens_now
    stand_ins: list[Summary] = []
    while now > limit and not job.summaries:
        trial = Plan(replace(job, summaries=stand_ins))
        try:
            strategies.run(trial, goal.policy, limit, keep_task=True)
        except NeedsSummary as need:
            stand_ins.append(Summary(None, need.covers))
        else:
            return limit if trial.draft.tokens <= max(limit, (1 - _WORTHWHILE_SAVING) * now) else None
    return limit if now > limit else None


def _cannot_fit(plan: Plan, goal: Goal) -> CannotFit:
    draft = plan.draft
    parts = {**draft.frame_parts, "pinned": 0, "userRequests": 0, "latestStep": 0, "reminders": goal.reserved[1]}
    for unit in units(draft):
        names = {"fixed": "systemPrompt", "user": "userRequests"}
        name = "pinned" if unit.is_held and unit.kind != "fixed" else names.get(unit.kind, "latestStep")
        parts[name] += sum(slot.tokens for slot in unit.slots)
    parts = {name: tokens for name, tokens in (parts | {"margin": draft.size - draft.tokens}).items() if tokens}
    needed = sum(parts.values())
    listed = ", ".join(f"{name} {tokens:,}" for name, tokens in sorted(parts.items(), key=lambda part: -part[1]))
    return CannotFit(
        f"What cannot shrink takes {needed:,} tokens, and the budget is {goal.budget:,}: {listed}. "
        "Raise the budget, or make one of these smaller.",
        budget=goal.budget,
        needed=needed,
        parts=parts,
    )
