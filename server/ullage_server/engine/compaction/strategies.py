"""The named strategies. Each cuts only between steps."""

from ullage_protocol.strategies import Composite, SlidingWindow, Strategy, Summarization, ToolResultClearing
from ullage_server.engine.compaction import shorten
from ullage_server.engine.compaction.attempt import Attempt, is_covered, summary_wanted
from ullage_server.engine.editing.groups import (
    MessageGroup,
    drop_group,
    groups_of,
    sent_together,
    unseen,
    user_requests,
)
from ullage_server.engine.messages import marks

SUMMARY_TOKENS = 1024
_MOST_DIGEST_TOKENS = 4000


def run(attempt: Attempt, strategy: Strategy, limit: int, *, keep_task: bool, force: bool = False) -> None:
    """The caller has checked the trigger, and settles the thinking afterwards."""
    match strategy:
        case SlidingWindow():
            _drop(attempt, _older_than(attempt, strategy.window_size, keep_task=keep_task))
        case ToolResultClearing():
            _clear_results(attempt, strategy.keep_recent)
        case Summarization():
            _summarise(attempt, strategy, limit)
        case Composite():
            for position, child in enumerate(strategy.strategies):
                size = attempt.draft.tokens if attempt.draft.edits else attempt.fit_input.sizer.tokens
                if attempt.wanted or (size <= limit and not (force and position == 0)):
                    break
                run(attempt, child, limit, keep_task=keep_task, force=force)


def _older_than(attempt: Attempt, messages: int, *, keep_task: bool) -> list[MessageGroup]:
    """The groups that may go, before the whole ones among the last `messages`."""
    groups, requests = groups_of(attempt.draft), user_requests(attempt.draft)
    cut = len(groups)
    while cut and (messages := messages - len(groups[cut - 1].messages) * (groups[cut - 1].kind != "fixed")) >= 0:
        cut -= 1
    older, latest = groups[:cut], unseen(groups)
    kept = {*requests[-1:], *(requests[:1] if keep_task else ())}
    kept.update(group.messages[0] for group in sent_together(groups, requests) if keep_task)
    # What is left must open with the request that its first step answers.
    first = next((group for group in groups[cut:] if group.kind in ("user", "step")), None)
    if first and first.kind == "step":
        kept.update(
            [drafted for group in older for drafted in group.messages if drafted.entry.view.role == "user"][-1:]
        )
    return [u for u in older if u not in latest and not u.is_held and not (u.kind == "user" and u.messages[0] in kept)]


def _drop(attempt: Attempt, older: list[MessageGroup]) -> None:
    for group in older:
        drop_group(attempt.draft, group)
    if older:
        attempt.fold_sections()


def _clear_results(attempt: Attempt, keep_recent: int) -> None:
    draft = attempt.draft
    latest = {drafted for group in unseen(groups_of(draft)) for drafted in group.messages}
    left = sum(len(drafted.entry.view.of_kind("result")) for drafted in draft.sent()) - keep_recent
    for drafted in draft.sent():
        if left > 0 and not drafted.is_pinned and drafted not in latest:
            shorten.clear_results(draft, drafted, left, marks.CLEARED)
        left -= len(drafted.entry.view.of_kind("result"))


def _summarise(attempt: Attempt, strategy: Summarization, limit: int) -> None:
    older = [
        group for group in _older_than(attempt, strategy.preserve_recent, keep_task=True) if group.kind != "digest"
    ]
    if all(group.kind == "summary" for group in older):
        return
    summary = attempt.next_summary()
    if summary is None:
        attempt.wanted = summary_wanted(
            strategy.summarizer, [drafted for group in older for drafted in group.messages], SUMMARY_TOKENS
        )
        return
    # Messages may have come while the model wrote, so only what it read is replaced.
    covered = [group for group in older if is_covered(group, summary) and (summary.text or group.kind != "summary")]
    if covered:
        saved = sum(group.padded_tokens for group in covered)
        earlier = attempt.take_digests()
        _drop(attempt, covered)
        if summary.text:
            attempt.add_summary(summary.text)
        carried = sum(attempt.fit_input.sizer.entry(drafted.entry).padded_tokens for drafted in earlier)
        attempt.add_digest(min(max(limit / 3, 200), _MOST_DIGEST_TOKENS, carried + saved / 2))
