"""The named strategies. Each makes a plan of its own, and cuts only between steps."""

from ullage_protocol.strategies import Composite, SlidingWindow, Strategy, Summarization, ToolResultClearing
from ullage_server.engine.compaction.attempt import SUMMARY_TOKENS, Attempt, summary_wanted
from ullage_server.engine.compaction.essentials import Essentials
from ullage_server.engine.compaction.plan import BLANK, WHOLE, Plan
from ullage_server.engine.compaction.selection import Selection
from ullage_server.engine.compaction.stages import Chooser, Room
from ullage_server.engine.compaction.survey import Survey
from ullage_server.engine.messages import marks

_MOST_BESIDE_A_SUMMARY = 4000  # tokens


def run(attempt: Attempt, strategy: Strategy, limit: int, *, keep_task: bool, force: bool = False) -> None:
    """The caller has checked the trigger, and settles the draft afterwards."""
    if isinstance(strategy, Composite):
        for position, child in enumerate(strategy.strategies):
            size = attempt.draft.tokens if attempt.draft.edits else attempt.fit_input.sizer.tokens
            if attempt.wanted or (size <= limit and not (force and position == 0)):
                break
            run(attempt, child, limit, keep_task=keep_task, force=force)
        return
    survey = Survey(attempt.draft, attempt.fit_input.roles)
    match strategy:
        case SlidingWindow():
            selection = _window(attempt, survey, strategy.window_size, keep_task=keep_task)
            if (plan := selection.plan()).end:
                attempt.fold_sections()
                attempt.carry_out(survey, plan)
        case ToolResultClearing():
            if (plan := _cleared(survey, strategy.keep_recent)).end:
                attempt.carry_out(survey, plan)
        case Summarization():
            _summarise(attempt, attempt.survey(), strategy, limit)


def _start_of_the_last(survey: Survey, count: int) -> int:
    """Where the whole steps among the last `count` messages start. System messages are not counted."""
    counted = [n for n, entry in enumerate(survey.entries) if n not in survey.held or entry.view.role != "system"]
    start = counted[-count] if 0 < count <= len(counted) else 0 if count else len(survey.entries)
    for step in survey.steps:
        start = step.messages[-1] + 1 if step.messages[0] < start <= step.messages[-1] else start
    return start


def _window(attempt: Attempt, survey: Survey, count: int, *, keep_task: bool) -> Selection:
    selection, start = Selection(survey, attempt.draft, float("inf")), _start_of_the_last(survey, count)
    steps = [step for step in survey.steps if step.messages[0] >= start or step is survey.unseen]
    typed = [piece.place for piece in survey.pieces if piece.kind == "words" and not piece.step]
    # What is left must open with the request that its first step answers.
    answered = [place for place in typed if steps and place[0] < steps[0].messages[0]][-1:]
    asked = {n for n, _ in [*typed[-1:], *answered, *(typed[:1] if keep_task else [])]}
    selection.take({place: WHOLE for place in survey.places_of(sorted(asked)) if survey.part(place).kind != "result"})
    for opener in Essentials(survey).round_openers() if selection.keeps_rounds else ():
        selection.take(selection.skeleton(opener))
    messages = {*survey.held, *range(start, len(survey.entries)), *(n for step in steps for n in step.messages)}
    selection.take(selection.whole(sorted(messages)))
    return selection


def _cleared(survey: Survey, keep_recent: int) -> Plan:
    results = [(step, done) for step in survey.steps for done in step.done]
    blank = {
        done.place
        for step, done in results[: max(0, len(results) - keep_recent)]
        if step is not survey.unseen and not survey.messages[done.place[0]].is_pinned and not done.result.loaded_tools
        if done.result.media or len(done.result.text) > len(marks.CLEARED)
    }
    plan = Plan(max((n + 1 for n, _ in blank), default=0))
    for n in range(plan.end):
        keeps = [BLANK if place in blank else WHOLE for place in survey.places_of([n])]
        plan.kept[n] = keeps if BLANK in keeps else []
    return plan


def _summarise(attempt: Attempt, survey: Survey, strategy: Summarization, limit: int) -> None:
    recent = _window(attempt, survey, strategy.preserve_recent, keep_task=True)
    ours = {piece.place[0] for piece in survey.of_kind("digest", "gap")}
    older = [n for n in range(recent.plan().end) if n not in ours and (n, 0) not in recent.chosen]
    summaries = survey.of_kind("summary")
    if set(older) <= {piece.place[0] for piece in summaries}:
        return
    summary = attempt.next_summary()
    if summary is None:
        attempt.wanted = summary_wanted(strategy.summarizer, survey, older, SUMMARY_TOKENS)
        return
    for piece in summaries if summary.text else ():
        piece.kind = "noise"  # the new one covers it
    # Messages may have come while the model wrote, so only what it read is replaced.
    unread = [n for n in older if survey.messages[n].index not in summary.covers]
    recent.take(recent.whole(unread))
    saved = attempt.draft.padded_tokens - recent.used
    room = min(max(limit / 3, 200), _MOST_BESIDE_A_SUMMARY, saved / 2)
    attempt.fold_sections()
    chooser = Chooser(survey, attempt.draft, Room(recent.used + room, only_users_words=True))
    chooser.selection.take(recent.chosen)
    attempt.carry_out(survey, chooser.plan(), summary.text)
