"""Fits a request into a budget. docs/fitting.md gives the contract, and docs/compaction.md says what is kept."""

from dataclasses import dataclass, replace

from ullage_protocol.errors import CannotFit, InvalidParams
from ullage_protocol.strategies import Strategy
from ullage_server.engine.compaction import ranks, strategies
from ullage_server.engine.compaction.attempt import SUMMARY_TOKENS, Attempt, FitInput, Note, Summary, summary_wanted
from ullage_server.engine.compaction.clipping import head_and_tail
from ullage_server.engine.compaction.essentials import Essentials
from ullage_server.engine.compaction.plan import WHOLE, Plan
from ullage_server.engine.compaction.selection import Selection
from ullage_server.engine.compaction.stages import Chooser, Room
from ullage_server.engine.compaction.survey import Survey
from ullage_server.engine.editing.groups import groups_of
from ullage_server.engine.editing.sizer import NoteRoom

_ATTEMPTS = 5
# A policy that cannot get under its trigger would otherwise cool the cache on every call.
_WORTHWHILE_SAVING = 0.2
_SUMMARY = 1 / 8  # of the budget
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
    limit, slack = goal.budget - goal.note_room.after_compaction, 0.0
    for number in range(_ATTEMPTS):
        attempt = Attempt(fit_input)
        check_something_is_left(attempt)
        attempt.answer_stubs(is_compacting=False)
        if goal.policy and policy_limit is not None:
            strategies.run(attempt, goal.policy, policy_limit, keep_task=True)
        if attempt.wanted:
            return attempt
        if not attempt.draft.edits and fit_input.sizer.padded_tokens + goal.note_room.without_compaction <= goal.budget:
            return attempt
        if not attempt.draft.edits or attempt.draft.excess_over(limit - slack) > 0:
            attempt.answer_stubs(is_compacting=True)
            is_session = fit_input.conversation.kind == "session"
            compact(
                attempt,
                attempt.survey(),
                Room(limit - slack, goal.low_water, may_clip_requests=is_session),
                goal.summarizer,
            )
        if attempt.wanted:
            return attempt
        attempt.settle()
        if (excess := attempt.draft.excess_over(limit)) <= 0:
            return attempt
        slack = aim_lower(slack, excess, limit, is_last=number == _ATTEMPTS - 2)
    raise _cannot_fit(attempt, goal)


def aim_lower(slack: float, excess: float, limit: float, *, is_last: bool) -> float:
    """A plan only estimates what it cuts. The last attempt gives up all that it may."""
    return limit if is_last else min(limit, 2 * slack + 1.2 * excess + 5)


def floor_of(attempt: Attempt, survey: Survey) -> float:
    """The padded tokens of what no compaction cuts."""
    return Essentials(survey).floor(Selection(survey, attempt.draft, 0))


def words_of(attempt: Attempt, survey: Survey) -> float:
    """The padded tokens of all that the user has said between the first turn and the current one, and of the
    reply that they are answering. No saving is worth those."""
    selection = Selection(survey, attempt.draft, 0)
    said = [piece for turn in survey.turns[1:-1] for piece in turn.words]
    answered = [turn.outcome for turn in survey.turns[-2:-1] if turn.outcome]
    return sum(selection.tokens(piece.place) for piece in (*said, *answered))


def compact(attempt: Attempt, survey: Survey, room: Room, summarizer: str | None) -> str | None:
    """Chooses a plan and carries it out, unless it needs a summary first. Gives the summary, as far as it had room."""
    summary = attempt.next_summary() if summarizer else Summary(None)
    summary_room = min(SUMMARY_TOKENS, _SUMMARY * room.limit) if summary is None or summary.text else 0
    attempt.fold_sections()
    for piece in survey.of_kind("summary") if summary_room else ():
        piece.kind = "noise"  # the new one covers it
    chooser = Chooser(survey, attempt.draft, replace(room, set_aside=summary_room))
    plan = chooser.plan()
    if summary is None and (gone := _losing_most(survey, plan)):
        attempt.wanted = summary_wanted(summarizer or "", survey, gone, int(summary_room))
        return None
    text = summary.text if summary else None
    if text and (tokens := attempt.draft.sizer.token_rules.estimate(text)) > summary_room:
        text = head_and_tail(text, int(len(text) * summary_room / tokens), None)
    attempt.carry_out(survey, plan, text)
    for n in chooser.essentials.clipped_requests:
        note = (
            f"Message {survey.messages[n].index} did not fit, so it was clipped. A larger budget would keep it whole."
        )
        attempt.notes.append(Note("requestClipped", note))
    if count := len({ranks.name_of(piece) for piece in chooser.lost if piece.key in plan.lost}):
        note = (
            f"The instructions in force outgrew the budget, so {count} of them went. A larger budget would keep them."
        )
        attempt.notes.append(Note("instructionsCut", note))
    return None if plan.digest is None else text


def _losing_most(survey: Survey, plan: Plan) -> list[int]:
    """The messages for a summary to cover. There are none unless one goes altogether."""
    is_digest = {piece.place[0] for piece in survey.of_kind("digest", "gap")}
    losing = [n for n in range(plan.end) if set(plan.kept.get(n, [None])) - {WHOLE} and n not in is_digest]
    return losing if any(n not in plan.kept for n in losing) else []


def check_something_is_left(attempt: Attempt) -> None:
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
        is_request = group.kind == "user" and group.messages[0].entry.view.role == "user"
        name = "systemPrompt" if group.kind == "fixed" else "pinned" if group.is_held else "latestStep"
        name = "userRequests" if is_request and not group.is_held else name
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
