"""The page's sections about money: the bill, the advice and a replay."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from ullage_client.render import bill
from ullage_client.render.figures import dollars, tokens
from ullage_client.render.page import Page, Row
from ullage_client.render.replay import SIDES, bill_rows, extent, remarks, verdict
from ullage_client.render.web.chart import replay_chart
from ullage_client.render.web.markup import section, tag

_PREVIEW_ROWS = 5
_SPEND_HEADINGS = ("Cost", "Calls", "Input", "Output")


def cost_sections(page: Page) -> list[Element]:
    if not (cost := bill.cost_of(page.report)):
        return []
    by_model = _table(("Model", *_SPEND_HEADINGS), map(_spend_row, cost["byModel"]))
    sections = [
        section("Cost", bill.headline(cost), by_model, *(tag("p", each, class_="note") for each in cost["notes"]))
    ]
    if cost["bySubAgent"]:
        shown, more = page.preview(cost["bySubAgent"], _PREVIEW_ROWS)
        details = ["included above", *([f"top {len(shown)}"] if more else [])]
        sections.append(
            section("Cost by sub-agent", details, _table(("Task", *_SPEND_HEADINGS), map(_spend_row, shown)))
        )
    if cost["misses"]:
        shown, more = page.preview(cost["misses"], _PREVIEW_ROWS)
        rows = (
            (bill.cause_of(miss), dollars(miss["dollars"]), f"{miss['call']:,}", tokens(miss["tokens"]))
            for miss in shown
        )
        details = [*bill.misses_summary(cost["misses"]), *([f"top {len(shown)}"] if more else [])]
        sections.append(section("Cache misses", details, _table(("Cause", "Extra", "Call", "Tokens"), rows)))
    return sections


def advice_section(report: Row) -> Element | None:
    items = [
        tag("li", tag("b", bill.figure_of(each)), tag("span", each["finding"], tag("small", each["action"])))
        for each in report.get("advice") or []
    ]
    details = ["by what each cost over the conversation"]
    return section("Advice", details, tag("ol", *items, class_="advice")) if items else None


def replay_section(replay: Row) -> Element:
    notes = tag("ul", *(tag("li", tag("small", note)) for note in remarks(replay)))
    if not replay["timeline"]:
        return section("Replay", extent(replay), notes)
    headings, *rows = bill_rows(replay)
    key = (tag("li", tag("i", class_=side), tag("span", label)) for side, label in SIDES.items())
    return section(
        "Replay",
        extent(replay),
        tag("p", tag("b", verdict(replay))),
        _table(headings, rows),
        replay_chart(replay),
        tag("ul", *key, class_="legend"),
        notes,
    )


def _spend_row(spend: Row) -> tuple[str, ...]:
    sizes = tokens(spend["inputTokens"]), tokens(spend["outputTokens"])
    return bill.name_of(spend), dollars(spend["dollars"]), f"{spend['calls']:,}", *sizes


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Element:
    """A name, and then figures."""
    head = tag("thead", tag("tr", *(tag("th", name) for name in headings)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("table", head, body, class_="figures")
