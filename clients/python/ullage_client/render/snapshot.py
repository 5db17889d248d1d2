"""The gauge: one line, or one row for each figure."""

from collections.abc import Callable, Mapping
from typing import Any

from ullage_client.render import account
from ullage_client.render.figures import counted, percent, tokens
from ullage_client.render.layout import DIM, GREEN, PLAIN, RED, YELLOW, Line, Span, paint, wrap
from ullage_client.render.text import DEFAULT_WIDTH, clean_json, cut


def render_snapshot(
    snapshot: Mapping[str, Any], *, width: int = DEFAULT_WIDTH, full: bool = False, colour: bool = False
) -> str:
    """The result of `context/snapshot` as text, without a final newline."""
    snapshot = clean_json(dict(snapshot))
    return paint(expanded(snapshot, width) if full else [gauge(snapshot)], width, colour)


def health_dot(snapshot: Mapping[str, Any]) -> Span:
    pressure = snapshot["pressurePercent"]
    if pressure is None:
        # With a window, a null pressure means that the reserve leaves no room at all.
        return "●", DIM if snapshot["contextWindow"] is None else RED
    return "●", RED if pressure >= 90 else YELLOW if pressure >= 70 else GREEN


def note(snapshot: Mapping[str, Any], width: int) -> list[Line]:
    return wrap(snapshot["approximationNote"] or "", width, YELLOW)


def labelled(rows: Mapping[str, str], width: int) -> list[Line]:
    label_width = max(8, min(width - 12, 18))
    return [[(f"{cut(label, label_width):<{label_width}}  ", DIM), (value, PLAIN)] for label, value in rows.items()]


def _shown(value: Any, form: Callable[[Any], str]) -> str:
    return "unavailable" if value is None else form(value)


def gauge(snapshot: Mapping[str, Any]) -> Line:
    if under := account.active_in(snapshot):
        return _under_ullage(snapshot, under)
    used = "/".join(tokens(count) for count in (snapshot["usedTokens"], snapshot["contextWindow"]) if count is not None)
    headroom, pressure = _shown(snapshot["headroomTokens"], tokens), _shown(snapshot["pressurePercent"], percent)
    return [
        health_dot(snapshot),
        (f" {used} used · headroom {headroom} · pressure {pressure}", PLAIN),
        (f" · {snapshot['modelName']}", DIM),
    ]


def _under_ullage(snapshot: Mapping[str, Any], under: Mapping[str, Any]) -> Line:
    """Warnings come early, since a narrow terminal cuts the end."""
    sent = "/".join(tokens(count) for count in (snapshot["usedTokens"], under["limit"]) if count is not None)
    facts = filter(None, (counted(under["compactions"], "compaction"), account.outcome(under["charge"])))
    return [
        health_dot(snapshot),
        (f" {sent} sent", PLAIN),
        *((f" · ! {each['label']}", YELLOW) for each in under["warnings"]),
        (f" · ullage: {', '.join(facts)}", PLAIN),
        (f" · {snapshot['modelName']}", DIM),
    ]


def expanded(snapshot: Mapping[str, Any], width: int) -> list[Line]:
    rows = {
        "Model": snapshot["modelName"],
        "Context window": _shown(snapshot["contextWindow"], tokens),
        "Used": tokens(snapshot["usedTokens"]),
        "Usage": _shown(snapshot["usagePercent"], percent),
        "Auto-compaction": "enabled" if snapshot["compactionEnabled"] else "disabled",
        "Compaction reserve": tokens(snapshot["reserveTokens"]),
        "Headroom": _shown(snapshot["headroomTokens"], tokens),
        "Pressure": _shown(snapshot["pressurePercent"], percent),
        "Compacted": "yes" if snapshot["compacted"] else "no",
    }
    warnings: list[Line] = []
    if under := account.active_in(snapshot):
        rows["Limit"], rows["Compactions"] = _shown(under["limit"], tokens), f"{under['compactions']:,} by ullage"
        rows["So far"] = account.outcome(under["charge"]) or "the same cost as without ullage"
        warnings = [line for each in under["warnings"] for line in wrap(each["message"], width, YELLOW)]
    return labelled(rows, width) + warnings + note(snapshot, width)
