"""A replay: the two bills, and the size of the prompt at each call on both sides."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ullage_client.render.figures import counted, dollars, percent, tokens
from ullage_client.render.layout import BOLD, CYAN, DIM, GREEN, PLAIN, YELLOW, Line, Span, flow, heading, paint, wrap
from ullage_client.render.page import Row
from ullage_client.render.table import Column, figures, table
from ullage_client.render.text import DEFAULT_WIDTH, clean_json, cut

SIDES = {"original": "As it was", "fitted": "With ullage"}
_CHART_ROWS, _CHART_CELLS = 10, 72
_AXIS_CELLS = 9


def render_replay(replay: Mapping[str, Any], *, width: int = DEFAULT_WIDTH, colour: bool = False) -> str:
    """The result of `context/replay` as text, without a final newline."""
    replay = clean_json(dict(replay))
    lines = heading("◆ Replay", extent(replay), width)
    if replay["timeline"]:
        names, *sides = zip(("", *SIDES.values()), *bill_rows(replay), strict=True)
        lines += [[], *wrap(verdict(replay), width, f"{BOLD};{GREEN}" if (replay["savedPercent"] or 0) > 0 else BOLD)]
        lines += [[], *table([Column(names, shorten=cut), *map(figures, sides)], width)]
        lines += [[], [("Prompt at each call", BOLD)], *_chart(replay["timeline"], width)]
    lines += [[], *(line for note in remarks(replay) for line in wrap(note, width, DIM, prefix="• "))]
    return paint(lines, width, colour)


def extent(replay: Row) -> list[str]:
    calls, compactions = counted(len(replay["timeline"]), "call"), counted(replay["compactions"], "compaction")
    return [f"budget {tokens(replay['budget'])}", calls, compactions]


def verdict(replay: Row) -> str:
    saved, before, after = replay["savedPercent"] or 0, *(replay[side]["inputDollars"] for side in SIDES)
    if not replay["compactions"] and replay["unfittedCalls"]:
        return "ullage could not have fitted this conversation into the budget."
    if not replay["compactions"]:
        aside = " The bills differ only by repairs to the logged messages." if saved else ""
        return f"The conversation stayed within the budget, so there was nothing to save.{aside}"
    amount = percent(abs(saved)) if before is None else f"{dollars(abs(before - after))} ({percent(abs(saved))})"
    if saved < 0:
        return f"At this budget, ullage would have added {amount} to the input bill."
    return f"ullage would have saved {amount} of the input bill."


def bill_rows(replay: Row) -> list[tuple[str, ...]]:
    """Each is a name, and its figure on both sides."""
    bills = [replay[side] for side in SIDES]
    return [
        ("Input bill", *(dollars(bill["inputDollars"]) for bill in bills)),
        ("Input tokens", *(tokens(bill["inputTokens"]) for bill in bills)),
        ("Peak prompt", *(tokens(bill["peakTokens"]) for bill in bills)),
        ("Cache misses", *(f"{bill['cacheMisses']:,}" for bill in bills)),
    ]


def remarks(replay: Row) -> list[str]:
    if (error := replay["modelErrorPercent"]) is None:
        return list(replay["notes"])
    logged = "" if replay["loggedInputDollars"] is None else f" of {dollars(replay['loggedInputDollars'])}"
    distance = f"is {percent(abs(error))} {'above' if error > 0 else 'below'}" if error else "matches"
    return [*replay["notes"], f"Both bills come from one model of the cache. It {distance} the logged bill{logged}."]


def _chart(calls: Sequence[Row], width: int) -> list[Line]:
    """Each column shows the largest prompts among its calls."""
    count = max(1, min(width - _AXIS_CELLS, _CHART_CELLS))
    starts = [column * len(calls) // count for column in range(count + 1)]
    columns = [calls[starts[n] : max(starts[n + 1], starts[n] + 1)] for n in range(count)]
    peaks = [[max(call[f"{side}Tokens"] for call in column) for side in SIDES] for column in columns]
    top = max(1, *map(max, peaks))
    heights = [[math.ceil(size * _CHART_ROWS / top - 0.5) or 1 for size in sizes] for sizes in peaks]

    def cell(original: int, fitted: int, row: int) -> Span:
        return ("█", CYAN) if fitted >= row else ("░", YELLOW) if original >= row else (" ", PLAIN)

    lines: list[Line] = []
    for row in range(_CHART_ROWS, 0, -1):
        label = "" if row % 2 else tokens(top * row // _CHART_ROWS)
        lines.append(
            [(f"{label:>{_AXIS_CELLS - 1}} ", DIM), *(cell(original, fitted, row) for original, fitted in heights)]
        )
    last = f"call {len(calls):,}"
    key = ([("░", YELLOW), (" as it was", DIM)], [("█", CYAN), (" with ullage", DIM)])
    return [
        *lines,
        [(" " * _AXIS_CELLS + f"call 1 {last:>{max(0, count - 7)}}", DIM)],
        *flow(key, "   ", width, indent=" " * _AXIS_CELLS),
    ]
