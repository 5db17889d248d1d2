"""One page with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, tostring

from ullage_client.render import account
from ullage_client.render.consumers import kind_of, without_cwd
from ullage_client.render.figures import counted, percent, share, tokens
from ullage_client.render.overview import CATEGORIES, outlook
from ullage_client.render.page import Page, Row
from ullage_client.render.text import DEFAULT_WIDTH, clean_json
from ullage_client.render.web.bill import advice_section, cost_sections, replay_section
from ullage_client.render.web.chart import growth_chart
from ullage_client.render.web.markup import section, tag

_PREVIEW_ROWS = 10


def render_html(report: Mapping[str, Any], *, full: bool = False, replay: Mapping[str, Any] | None = None) -> str:
    """The result of `context/report` as a page. It is ASCII, so that no shell's redirection can garble it."""
    page = Page(account.against_the_limit(clean_json(dict(report))), DEFAULT_WIDTH, full)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Context usage · {page.report['modelName']}"),
        tag("style", files(__package__).joinpath("page.css").read_text("ascii")),
    )
    body = tag(
        "body",
        _summary(page.report),
        _under_ullage(page.report),
        replay_section(clean_json(dict(replay))) if replay else None,
        _usage(page.report),
        _growth(page.report),
        *cost_sections(page),
        advice_section(page.report),
        _largest(page),
        _ranking(page, "By tool", "byTool"),
        _ranking(page, "By file", "byFile"),
        _problems(page.report),
    )
    markup: bytes = tostring(tag("html", head, body, lang="en"), "us-ascii", "html")
    return "<!doctype html>\n" + markup.decode()


def _summary(report: Row) -> Element:
    figures = {
        "Used": (report["usedTokens"], tokens),
        "Limit" if account.active_in(report) else "Window": (report["contextWindow"], tokens),
        "Headroom": (report["headroomTokens"], tokens),
        "Pressure": (report["pressurePercent"], percent),
    }
    known = (
        tag("div", tag("dt", name), tag("dd", form(value)))
        for name, (value, form) in figures.items()
        if value is not None
    )
    return tag(
        "header",
        tag("h1", "Context usage ", tag("small", report["modelName"])),
        tag("dl", *known),
        tag("p", report["approximationNote"], class_="note") if report["approximationNote"] else None,
    )


def _under_ullage(report: Row) -> Element | None:
    if not (under := report.get("underUllage")):
        return None
    return section(
        *account.headline(under),
        tag("p", " ".join(account.sentences(under["charge"]))),
        *(tag("p", each["message"], class_="note") for each in under["warnings"]),
    )


def _usage(report: Row) -> Element:
    parts = [(key, category.label, report["categories"][key]) for key, category in CATEGORIES.items()]
    if report["contextWindow"] is not None:
        parts.append(("headroom", "Headroom", report["headroomTokens"]))
        left = min(report["reserveTokens"], report["contextWindow"] - report["usedTokens"])
        label = "Compaction reserve left" if left < report["reserveTokens"] else "Compaction reserve"
        parts.append(("reserve", label, left))
    parts = [part for part in parts if part[2] > 0]
    whole = report["contextWindow"] or report["usedTokens"]
    bar = (tag("span", class_=key, style=f"flex-grow:{count:d}", title=label) for key, label, count in parts)
    legend = (
        tag("li", tag("i", class_=key), tag("span", label), tag("b", tokens(count)), tag("small", share(count, whole)))
        for key, label, count in parts
    )
    return section(
        "Usage by category",
        ["share of the window" if report["contextWindow"] else "share of used tokens; the window is unknown"],
        tag("div", *bar, class_="bar", aria_hidden="true"),
        tag("ul", *legend, class_="legend"),
    )


def _growth(report: Row) -> Element | None:
    if not report["timeline"] and not report["compacted"]:
        return None
    sizes = [f"{tokens(each['tokensBefore'])} → {tokens(each['tokensAfter'])}" for each in report["compactions"]]
    key = f"↓ {counted(len(sizes), 'compaction')}: {', '.join(sizes)}" if sizes else "↓ Compaction"
    return section(
        "Growth",
        outlook(report),
        growth_chart(report) if report["timeline"] else None,
        tag("p", key, class_="note") if report["compacted"] else None,
    )


def _largest(page: Page) -> Element | None:
    items = page.report["largest"]
    rows = [(item["category"], kind_of(item), page.path(without_cwd(page, item["label"]))) for item in items]
    return _table(page, "Largest items", ("Kind", "Item"), items, rows)


def _ranking(page: Page, title: str, key: str) -> Element | None:
    rows = [("total", f"{each['calls']:,}", page.path(each["name"])) for each in page.report[key]]
    return _table(page, title, ("Calls", "Name"), page.report[key], rows)


def _table(
    page: Page, title: str, headings: Sequence[str], items: Sequence[Row], rows: Sequence[tuple[str, str, str]]
) -> Element | None:
    """Each row is its bar's colour, an aside and a label."""
    if not items:
        return None
    most = max(1, *(item["tokens"] for item in items))
    lines = [
        tag(
            "tr",
            tag("td", tag("i", class_=colour, style=f"width:{item['tokens'] / most:.1%}")),
            tag("td", tokens(item["tokens"])),
            tag("td", share(item["tokens"], page.report["usedTokens"])),
            tag("td", aside),
            tag("td", tag("code", label)),
        )
        for item, (colour, aside, label) in zip(items, rows, strict=True)
    ]
    shown, more = page.preview(lines, _PREVIEW_ROWS)
    heading = tag("tr", *(tag("th", name) for name in ("", "Tokens", "Share", *headings)))
    details = ["share of used tokens", *([f"top {len(shown)}"] if more else [])]
    return section(title, details, tag("table", tag("thead", heading), tag("tbody", *shown), class_="ranking"))


def _problems(report: Row) -> Element | None:
    lines = [
        tag("li", f"Line {problem['line']}: " if problem.get("line") else None, problem["message"])
        for problem in report["problems"]
    ]
    return section("Problems", [], tag("ul", *lines, class_="note")) if lines else None
