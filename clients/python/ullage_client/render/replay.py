"""A replay: the size of the prompt at each call, with and without ullage, and the bills."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ullage_client.render import consumers, overview
from ullage_client.render.figures import counted, dollars, percent, tokens
from ullage_client.render.layout import BOLD, CYAN, DIM, GREEN, PLAIN, YELLOW, Line, Span, flow, heading, paint, wrap
from ullage_client.render.page import Page, Row
from ullage_client.render.table import Column, asides, figures, table
from ullage_client.render.text import DEFAULT_WIDTH, clean_json, cut

SIDES = {"original": "As it was", "fitted": "With ullage"}
_CHART_ROWS, _CHART_CELLS = 10, 72
_AXIS_CELLS = 9


def render_replay(
    replay: Mapping[str, Any], *, report: Row | None = None, width: int = DEFAULT_WIDTH, colour: bool = False
) -> str:
    """The result of `context/replay` as text, without a final newline. A `report` adds what fills the window."""
    replay = clean_json(dict(replay))
    lines = heading("◆ Replay", extent(replay), width)
    if report:
        page = Page(clean_json(dict(report)), width, full=False, hint="see `ullage report`")
        drawn = (section(page) for section in (overview.summary, overview.categories, consumers.by_tool))
        lines += [line for section in drawn if section for line in ([], *section)]
    if replay["timeline"]:
        names, was, fitted, *lowered = zip(*bill_rows(replay), strict=True)
        columns = [Column(names, shorten=cut), figures(was), figures(fitted), *map(asides, lowered)]
        lines += [[], [("Prompt at each call", BOLD)], *_chart(replay["timeline"], width), [], *table(columns, width)]
        lines += [[], *wrap(verdict(replay), width, f"{BOLD};{GREEN}" if (replay["savedPercent"] or 0) > 0 else BOLD)]
    lines += [[], *(line for note in remarks(replay) for line in wrap(note, width, DIM, prefix="• "))]
    return paint(lines, width, colour)


def extent(replay: Row) -> list[str]:
    budget = [] if replay["budget"] is None else [f"budget {tokens(replay['budget'])}"]
    return [*budget, counted(len(replay["timeline"]), "call"), counted(replay["compactions"], "compaction")]


def verdict(replay: Row) -> str:
    saved, before, after = replay["savedPercent"] or 0, *(replay[side]["inputDollars"] for side in SIDES)
    if not replay["compactions"] and replay["unfittedCalls"]:
        return "ullage could not have fitted this conversation into the budget."
    if not replay["compactions"]:
        reason = "No compaction would have paid" if replay["budget"] is None else "It stayed within the budget"
        aside = " The bills differ only by repairs to the logged messages." if saved else ""
        return f"{reason}, so there was nothing to save.{aside}"
    amount = percent(abs(saved)) if before is None else f"{dollars(abs(before - after))} ({percent(abs(saved))})"
    outcome = f"added {amount} to" if saved < 0 else f"saved {amount} of"
    best = max(replay["lowered"], key=lambda each: each["savedPercent"] or 0, default=None)
    if best and (best["savedPercent"] or 0) > max(0, saved):
        rival = f"The agent's own compaction at {_threshold(best)} would have saved"
        return f"ullage would have {outcome} the input bill. {rival} {percent(best['savedPercent'])}."
    return f"ullage would have {outcome} the input bill."


def bill_rows(replay: Row) -> list[tuple[str, ...]]:
    """The headings, and then each name with its figure on every side."""
    lowered = replay["lowered"]
    bills = [*(replay[side] for side in SIDES), *(each["bill"] for each in lowered)]
    added = [0, replay["compactions"], *(each["compactions"] for each in lowered)]
    return [
        ("", *SIDES.values(), *(f"Own at {_threshold(each)}" for each in lowered)),
        ("Input bill", *(dollars(bill["inputDollars"]) for bill in bills)),
        ("Input tokens", *(tokens(bill["inputTokens"]) for bill in bills)),
        ("Peak prompt", *(tokens(bill["peakTokens"]) for bill in bills)),
        ("Compactions", *(f"{replay['loggedCompactions'] + count:,}" for count in added)),
        ("Cache misses", *(f"{bill['cacheMisses']:,}" for bill in bills)),
        ("Files read again", *(f"{bill['rereads']:,}" for bill in bills)),
    ]


def _threshold(lowered: Row) -> str:
    return tokens(lowered["threshold"]).replace(".0", "")


def remarks(replay: Row) -> list[str]:
    if (error := replay["modelErrorPercent"]) is None:
        return list(replay["notes"])
    logged = "" if replay["loggedInputDollars"] is None else f" of {dollars(replay['loggedInputDollars'])}"
    distance = f"is {percent(abs(error))} {'above' if error > 0 else 'below'}" if error else "matches"
    return [*replay["notes"], f"All bills come from one model of the cache. It {distance} the logged bill{logged}."]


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
