"""What a prepared call leaves in its record for the account, and for whoever watches the agent."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ullage_protocol.settings import MAX_TOKENS
from ullage_server.engine.window.account import Paid, Shrink
from ullage_server.engine.window.gauge import estimate_of
from ullage_server.engine.window.preparing import Aim, Outcome
from ullage_server.engine.window.records import Call
from ullage_server.engine.window.sending import Sender

_UNTIL_THE_NEXT_CUT = {"overBudget", "instructionsCut", "requestClipped", "noSummary"}


def noted(
    sender: Sender, aim: Aim, before: Outcome, outcome: Outcome, codes: Sequence[str], summaries: list[Paid]
) -> Call:
    """`before` is the request without a new compaction, and `codes` are those of this call's notes."""
    call, cut, history = outcome.call, outcome.cut, sender.history.entries

    def left_out(request: Outcome) -> int:
        is_whole = request.entries == history
        return 0 if is_whole else estimate_of(sender.sizer, history) - estimate_of(sender.sizer, request.entries)

    baseline = replace(
        call.baseline.leaving_out(left_out(before), before.call.gauge.ratio),
        at=aim.now,
        frame=round(sender.frame_tokens(outcome.frame) * call.gauge.ratio),
        cache_seconds=sender.cache_seconds(),
        summaries=[*call.baseline.summaries, *summaries],
    )
    # A caller that reports no answers would otherwise pile up what waits for one.
    if call.baseline.replies != call.replies:
        baseline = replace(baseline, shrink=None, summaries=summaries, replies=call.replies)
    troubles = call.troubles if cut and cut.budget == aim.budget else []
    if outcome is not before:
        kinds = Counter(edit.kind for edit in outcome.edits if edit.index is not None)
        shrink = Shrink(before.tokens, outcome.tokens, kinds["drop"], kinds["clip"] + kinds["clear"])
        baseline, troubles = baseline.shrunk(shrink, left_out(outcome)), list(codes)
    limit = cut.limit if cut and cut.budget == aim.budget and not aim.wants_all_that_was_said else aim.budget
    return replace(
        call,
        baseline=baseline,
        limit=limit if limit < MAX_TOKENS else None,
        troubles=sorted(_UNTIL_THE_NEXT_CUT.intersection(troubles)),
    )
