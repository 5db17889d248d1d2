"""What ullage has saved, in the same words for the status line, the report and the end of a run."""

from collections.abc import Mapping
from typing import Any

from ullage_client.render.figures import counted, dollars, percent, tokens

Row = Mapping[str, Any]
_BASELINE = "without ullage, with the agent's own compaction"


def active_in(snapshot: Row) -> Row | None:
    under: Row | None = snapshot.get("underUllage")
    return under if under and under["isActive"] else None


def against_the_limit(report: Row) -> Row:
    """With ullage's limit as the whole. A budget of 40k would be a sliver of a 1M window."""
    if not (under := active_in(report)) or not under["limit"]:
        return report
    return {**report, "contextWindow": under["limit"], "reserveTokens": 0, "usagePercent": report["pressurePercent"]}


def headline(under: Row) -> tuple[str, list[str]]:
    compactions = counted(under["compactions"], "compaction")
    if not under["isActive"]:
        return "Earlier under ullage", [compactions]
    limit = [f"limit {tokens(under['limit'])}"] if under["limit"] else []
    return "Under ullage", [*limit, compactions, "`ullage seen` shows what has gone"]


def _sides(charge: Row) -> tuple[float, float]:
    if charge["unpricedCalls"]:
        return charge["weight"], charge["baselineWeight"]
    return charge["dollars"], charge["baselineDollars"]


def _is_local(charge: Row) -> bool:
    return bool(charge["localCalls"] == charge["calls"])


def _share(charge: Row) -> float:
    """Saved, in percent. Rounded, so that a difference too small to show is none."""
    paid, baseline = _sides(charge)
    return round(100 * (baseline - paid) / baseline, 1) if baseline and not _is_local(charge) else 0


def outcome(charge: Row) -> str:
    """Empty while the two cost the same."""
    paid, baseline = _sides(charge)
    if not (share := _share(charge)):
        return ""
    # From whole cents, so that the three figures agree.
    difference = abs(round(baseline, 2) - round(paid, 2)) or min(abs(baseline - paid), 0.004)
    amount = percent(abs(share)) if charge["unpricedCalls"] else dollars(difference)
    return f"saved {amount}" if share > 0 else f"cost {amount} more"


def sentences(charge: Row) -> list[str]:
    if not charge["calls"]:
        return []
    calls, share, (paid, baseline) = counted(charge["calls"], "model call"), _share(charge), _sides(charge)
    if _is_local(charge):
        return [f"{calls} went to a local server, which sends no bill."]
    if charge["unpricedCalls"]:
        unpriced = "" if charge["unpricedCalls"] == charge["calls"] else f" for {charge['unpricedCalls']:,} of them"
        size = f"about {percent(abs(share))} {'less' if share > 0 else 'more'} than" if share else "the same as"
        lines = [f"{calls} cost {size} {_BASELINE}.", f"No price is known{unpriced}, so that is at the usual ratios."]
    elif share:
        lines = [
            f"{calls} cost {dollars(paid)}, against about {dollars(baseline)} {_BASELINE}.",
            f"ullage {outcome(charge)} ({percent(abs(share))}), at list prices and net of the cache.",
        ]
    else:
        lines = [f"{calls} cost {dollars(paid)} at list prices, the same as {_BASELINE}."]
    if charge["estimatedCalls"]:
        lines.append(f"{counted(charge['estimatedCalls'], 'answer')} reported no usage, so only an estimate counts.")
    return lines
