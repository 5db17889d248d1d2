"""The named strategies. Each cuts only between steps."""

from ullage_protocol.strategies import Composite, SlidingWindow, Strategy, Summarization, ToolResultClearing
from ullage_server.engine.compaction import shorten
from ullage_server.engine.compaction.attempt import Plan, ask_for_summary, is_covered
from ullage_server.engine.editing.groups import Unit, drop_unit, sent_together, units, unseen, user_requests
from ullage_server.engine.messages import marks

SUMMARY_TOKENS = 1024
_MOST_DIGEST_TOKENS = 4000


def run(plan: Plan, strategy: Strategy, limit: int, *, keep_task: bool, force: bool = False) -> None:
    """The caller has checked the trigger, and settles the thinking afterwards."""
    match strategy:
        case SlidingWindow():
            _drop(plan, _older_than(plan, strategy.window_size, keep_task=keep_task))
        case ToolResultClearing():
            _clear_results(plan, strategy.keep_recent)
        case Summarization():
            _summarise(plan, strategy, limit)
        case Composite():
            for position, child in enumerate(strategy.strategies):
                size = plan.draft.tokens if plan.draft.edits else plan.job.scale.tokens_now
                if size <= limit and not (force and position == 0):
                    break
                run(plan, child, limit, keep_task=keep_task, force=force)


def _older_than(plan: Plan, messages: int, *, keep_task: bool) -> list[Unit]:
    """The units that may go, before the whole ones among the last `messages`."""
    all_units, requests = units(plan.draft), user_requests(plan.draft)
    cut = len(all_units)
    while cut and (messages := messages - len(all_units[cut - 1].slots) * (all_units[cut - 1].kind != "fixed")) >= 0:
        cut -= 1
    older, latest = all_units[:cut], unseen(all_units)
    kept = {*requests[-1:], *(requests[:1] if keep_task else ())}
    kept.update(unit.slots[0] for unit in sent_together(all_units, requests) if keep_task)
    # What is left must open with the request that its first step answers.
    first = next((unit for unit in all_units[cut:] if unit.kind in ("user", "step")), None)
    if first and first.kind == "step":
        kept.update([slot for unit in older for slot in unit.slots if slot.entry.view.role == "user"][-1:])
    return [u for u in older if u is not latest and not u.is_held and not (u.kind == "user" and u.slots[0] in kept)]


def _drop(plan: Plan, older: list[Unit]) -> None:
    for unit in older:
        drop_unit(plan.draft, unit)
    if older:
        plan.fold_sections()


def _clear_results(plan: Plan, keep_recent: int) -> None:
    draft = plan.draft
    latest = unseen(units(draft))
    left = sum(len(slot.entry.view.of_kind("result")) for slot in draft.sent()) - keep_recent
    for slot in draft.sent():
        if left > 0 and not slot.is_pinned and not (latest and slot in latest.slots):
            shorten.clear_results(draft, slot, left, marks.CLEARED)
        left -= len(slot.entry.view.of_kind("result"))


def _summarise(plan: Plan, strategy: Summarization, limit: int) -> None:
    older = [unit for unit in _older_than(plan, strategy.preserve_recent, keep_task=True) if unit.kind != "digest"]
    if all(unit.kind == "summary" for unit in older):
        return
    summary = plan.next_summary()
    if summary is None:
        raise ask_for_summary(strategy.summarizer, [slot for unit in older for slot in unit.slots], SUMMARY_TOKENS)
    # Messages may have come while the model wrote, so only what it read is replaced.
    covered = [unit for unit in older if is_covered(unit, summary) and (summary.text or unit.kind != "summary")]
    if covered:
        saved = sum(unit.weight for unit in covered)
        earlier = plan.take_digests()
        _drop(plan, covered)
        if summary.text:
            plan.add_summary(summary.text)
        carried = sum(plan.job.scale.entry(slot.entry)[1] for slot in earlier)
        plan.add_digest(earlier, min(max(limit / 3, 200), _MOST_DIGEST_TOKENS, carried + saved / 2))
