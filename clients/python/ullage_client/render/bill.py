"""What a conversation has cost, and what to do about it. The web page shows the same rows."""

from ullage_client.render.figures import counted, dollars, duration, percent, tokens
from ullage_client.render.layout import BOLD, DIM, PLAIN, Line, heading, wrap
from ullage_client.render.page import Page, Row
from ullage_client.render.table import Column, asides, figures, table
from ullage_client.render.text import cut

_PREVIEW_ROWS = 3
_CAUSES = {
    "pause": "a pause",
    "modelSwitch": "a change of model",
    "compaction": "a compaction",
    "ullageCompaction": "a compaction by ullage",
    "promptChange": "a changed system prompt or tools",
    "historyEdit": "a change to earlier messages",
}


def cost_of(report: Row) -> Row | None:
    """None if no usage was reported, or if the report was saved by a release without a bill."""
    cost: Row | None = report.get("cost")
    return cost if cost and cost["byModel"] else None


def headline(cost: Row) -> list[str]:
    whole = dollars(cost["dollars"])
    if cost["dollars"] is None:
        whole = (
            f"{dollars(cost['knownDollars'])}, plus calls of unknown price" if cost["knownDollars"] else "price unknown"
        )
    hits = [] if cost["cacheHitPercent"] is None else [f"{percent(cost['cacheHitPercent'])} of input read from cache"]
    return [whole, *([counted(cost["calls"], "call")] if cost["calls"] else []), *hits]


def name_of(spend: Row) -> str:
    return spend.get("model") or spend.get("task") or spend.get("id") or "unknown model"


def cause_of(miss: Row) -> str:
    cause = _CAUSES.get(miss["cause"], "cause unknown")
    return f"{cause} of {duration(miss['idleSeconds'])}" if miss["cause"] == "pause" else cause


def misses_summary(misses: list[Row]) -> list[str]:
    amounts = [miss["dollars"] for miss in misses]
    extra = [] if None in amounts else [f"{dollars(sum(amounts))} extra"]
    return [counted(len(misses), "call"), *extra, "with the likely cause"]


def figure_of(finding: Row) -> str:
    return f"{tokens(finding['tokens'])} tokens" if finding["dollars"] is None else dollars(finding["dollars"])


def cost(page: Page) -> list[Line]:
    if not (bill := cost_of(page.report)):
        return []
    lines = page.section("Cost", headline(bill), _spend_columns(bill["byModel"]))
    lines += [line for note in bill["notes"] for line in wrap(note, page.width, DIM, prefix="  ")]
    if bill["bySubAgent"]:
        shown, more = page.preview(bill["bySubAgent"], _PREVIEW_ROWS)
        lines += [[], *page.section("Cost by sub-agent", ["included above"], _spend_columns(list(shown))), *more]
    return lines


def _spend_columns(rows: list[Row]) -> list[Column]:
    return [
        figures([dollars(row["dollars"]) for row in rows], pad_to=7),
        asides([counted(row["calls"], "call") if row["calls"] else "" for row in rows]),
        asides([f"{tokens(row['inputTokens'])} in" for row in rows]),
        asides([f"{tokens(row['outputTokens'])} out" for row in rows]),
        Column([name_of(row) for row in rows], shorten=cut),
    ]


def misses(page: Page) -> list[Line]:
    if not (bill := cost_of(page.report)) or not bill["misses"]:
        return []
    shown, more = page.preview(bill["misses"], _PREVIEW_ROWS)
    columns = [
        figures([dollars(miss["dollars"]) for miss in shown], pad_to=7),
        asides([f"call {miss['call']:,}" for miss in shown]),
        asides([f"{tokens(miss['tokens'])} tokens" for miss in shown]),
        Column([cause_of(miss) for miss in shown], shorten=cut),
    ]
    return [*heading("Cache misses", misses_summary(bill["misses"]), page.width), *table(columns, page.width), *more]


def advice(page: Page) -> list[Line]:
    findings = page.report.get("advice") or []
    lines: list[Line] = []
    for finding in findings:
        figure = f"  {figure_of(finding):>{max(7, *(len(figure_of(each)) for each in findings))}}  "
        first, *rest = wrap(finding["finding"], page.width, PLAIN, prefix=figure) or [[]]
        lines += [[(figure, BOLD), *first[1:]], *rest]
        lines += wrap(finding["action"], page.width, DIM, prefix=" " * len(figure) + "→ ")
    return heading("Advice", ["by what each cost over the conversation"], page.width) + lines if lines else []
