"""The top of a report: how full the window is, of what, and how fast it fills."""

import math
from typing import NamedTuple

from ullage_client.render import account, layout
from ullage_client.render.figures import counted, percent, share, tokens
from ullage_client.render.layout import BOLD, CYAN, DIM, PLAIN, YELLOW, Line, Span, flow, heading, line_cells, wrap
from ullage_client.render.page import Page, Row
from ullage_client.render.snapshot import health_dot, note
from ullage_client.render.table import Column, asides, figures, table
from ullage_client.render.text import cut


class Category(NamedTuple):
    label: str
    style: str


CATEGORIES = {
    "systemPrompt": Category("System prompt", layout.MAGENTA),
    "toolDefinitions": Category("Tool definitions", layout.BRIGHT_BLUE),
    "userMessages": Category("User messages", layout.GREEN),
    "assistantMessages": Category("Assistant messages", layout.BLUE),
    "toolCalls": Category("Tool calls", layout.YELLOW),
    "toolResults": Category("Tool results", layout.CYAN),
    "other": Category("Other", layout.RED),
    "unattributed": Category("Not in the log", layout.GREY),
}
_OFTEN_UNLOGGED = {"systemPrompt": "system prompt", "toolDefinitions": "tools"}
_BAR_CELLS = 48
_SPARKS = "▁▂▃▄▅▆▇█"
_SPARKLINE_CELLS = 60


def summary(page: Page) -> list[Line]:
    report = page.report
    usage = [[(f"{tokens(report['usedTokens'])} tokens", BOLD)]]
    if report["contextWindow"] is not None:
        usage = [
            [(f"{tokens(report['usedTokens'])} / {tokens(report['contextWindow'])} tokens", BOLD)],
            [(f"({percent(report['usagePercent'])} usage)", PLAIN)],
        ]
    model = [health_dot(report), (f" {report['modelName']}", PLAIN)]
    capacity = []
    if report["headroomTokens"] is not None:
        capacity.append(f"Headroom {tokens(report['headroomTokens'])}")
    if report["compactionEnabled"] and not account.active_in(report):
        capacity.append(f"Compaction reserve {tokens(report['reserveTokens'])}")
    if report["pressurePercent"] is not None:
        capacity.append(f"Pressure {percent(report['pressurePercent'])}")
    return [
        *flow([model, *flow(usage, " ", page.width)], "  ·  ", page.width),
        *flow(([(part, PLAIN)] for part in capacity), "  ·  ", page.width),
        *note(report, page.width),
    ]


def under_ullage(page: Page) -> list[Line]:
    if not (under := page.report.get("underUllage")):
        return []
    lines = heading(*account.headline(under), page.width)
    lines += [line for text in account.sentences(under["charge"]) for line in wrap(text, page.width, prefix="  ")]
    return lines + [line for each in under["warnings"] for line in wrap(each["message"], page.width, YELLOW, "  ! ")]


def bar(page: Page) -> list[Line]:
    report = page.report
    if report["contextWindow"] is None:
        reason = report["modelName"] if report["modelName"] == "No model selected" else "Context window unknown"
        return wrap(f"{reason} — usage bar unavailable", page.width, DIM)
    # tokens, glyph in the bar, mark in the legend, label, style
    parts = [(report["categories"][key], "█", "●", label, style) for key, (label, style) in CATEGORIES.items()]
    parts.append((report["reserveTokens"], "▒", "▒", "Compaction reserve", DIM))
    parts.append((report["headroomTokens"], "░", "░", "Headroom", DIM))
    usage = percent(report["usagePercent"])
    sizes = _apportion([part[0] for part in parts], max(1, min(page.width - len(usage) - 3, _BAR_CELLS)))
    segments = [(glyph * size, style) for (_, glyph, _, _, style), size in zip(parts, sizes, strict=True)]
    legend = ([(mark, style), (f" {label}", PLAIN)] for count, _, mark, label, style in parts if count > 0)
    return [[("[", DIM), *segments, ("] ", DIM), (usage, BOLD)], *flow(legend, "  •  ", page.width)]


def _apportion(weights: list[int], cells: int) -> list[int]:
    """By largest remainder, the earlier first on a tie."""
    shares = [divmod(weight * cells, sum(weights) or 1) for weight in weights]
    by_remainder = sorted(range(len(shares)), key=lambda index: -shares[index][1])
    rounded_up = by_remainder[: cells - sum(whole for whole, _ in shares)]
    return [whole + 1 if index in rounded_up else whole for index, (whole, _) in enumerate(shares)]


def breakdown(page: Page, rows: list[tuple[str, int, str]]) -> list[Line]:
    """Rows of label, tokens and share, with room for a mark in the indent."""
    columns = [
        Column([label for label, _, _ in rows], pad_to=max(18, min(page.width - 22, 22)), shorten=cut),
        figures([tokens(count) for _, count, _ in rows], pad_to=7),
        asides([part for _, _, part in rows], pad_to=6),
    ]
    return table(columns, page.width, indent=4)


def categories(page: Page) -> list[Line]:
    report = page.report
    counts = {key: count for key in CATEGORIES if (count := report["categories"][key]) > 0}
    if not counts:
        return []
    whole = report["contextWindow"] or report["usedTokens"]
    rows = breakdown(page, [(CATEGORIES[key].label, count, share(count, whole)) for key, count in counts.items()])
    lines = [[("  ● ", CATEGORIES[key].style), *row[1:]] for key, row in zip(counts, rows, strict=True)]
    if "unattributed" in counts:
        likely = " and ".join(name for key, name in _OFTEN_UNLOGGED.items() if key not in counts)
        meaning = "counted by the provider" + (f", e.g. {likely}" if likely else "")
        if line_cells(beside := [*lines[-1], (f"  {meaning}", DIM)]) <= page.width:
            lines[-1] = beside
        else:
            lines += wrap(meaning, page.width, DIM, prefix="    ")
    return [[("Usage by category", BOLD)], *lines]


def growth(page: Page) -> list[Line]:
    """One cell for each call: the latest in a preview, and all of them in full."""
    report = page.report
    if all(call["growth"] is None for call in report["timeline"]):
        return []
    per_line = max(1, min(page.width - 2, _SPARKLINE_CELLS))
    calls = report["timeline"] if page.full else report["timeline"][-per_line:]
    peak = max(0, *(call["growth"] or 0 for call in calls))
    sparks = [_spark(call, peak) for call in calls]
    extent = counted(len(calls), "call")
    if len(calls) < len(report["timeline"]):
        extent = f"last {len(calls)} of {counted(len(report['timeline']), 'call')}"
    key = [extent, f"peak +{tokens(peak)}", *(["↓ compaction"] if any(call["compacted"] for call in calls) else [])]
    return [
        *heading("Growth per call", outlook(report), page.width),
        *([("  ", PLAIN), *sparks[start : start + per_line]] for start in range(0, len(sparks), per_line)),
        *flow(([(part, DIM)] for part in key), " · ", page.width, indent="  "),
    ]


def outlook(report: Row) -> list[str]:
    details = []
    if report["growthPerCall"] is not None:
        sign = "+" if report["growthPerCall"] > 0 else ""
        details.append(f"averaging {sign}{tokens(report['growthPerCall'])} tokens")
    if report["callsLeft"] is not None:
        left = f"about {counted(report['callsLeft'], 'call')}" if report["callsLeft"] else "no calls"
        details.append(f"{left} left at this rate")
    return details


def _spark(call: Row, peak: int) -> Span:
    if call["compacted"]:
        return "↓", YELLOW
    if call["growth"] is None:
        return "·", DIM
    # On a linear scale, one large read would flatten every other call.
    height = math.sqrt(max(call["growth"], 0) / (peak or 1))
    return _SPARKS[round(height * (len(_SPARKS) - 1))], CYAN
