"""The end of a report: compaction, providers' own sections, and problems."""

import re

from ullage_client.render.figures import tokens
from ullage_client.render.layout import BOLD, DIM, PLAIN, YELLOW, Line, wrap
from ullage_client.render.page import Page

_PREVIEW_PROBLEMS = 5
_PREVIEW_COMPACTIONS = 3


def compaction(page: Page) -> list[Line]:
    if not page.report["compacted"]:
        return []
    lines: list[Line] = [[("↳ Compaction present on the active branch", DIM)]]
    shown, more = page.preview(list(enumerate(page.report["compactions"], 1))[::-1], _PREVIEW_COMPACTIONS)
    for number, each in shown:
        facts = ["by ullage"] if each.get("byUllage") else []
        facts += [f"{each[kind]:,} {kind}" for kind in ("removed", "shortened") if each[kind]]
        facts += [f"recall {each['handles']}"] if each["handles"] else []
        sizes = f"{tokens(each['tokensBefore'])} → {tokens(each['tokensAfter'])}"
        lines.append([(f"  {number}. ", DIM), (sizes, PLAIN), ("".join(f" · {fact}" for fact in facts), DIM)])
    return lines + more


def providers(page: Page) -> list[Line]:
    lines: list[Line] = []
    for section in page.report["providerSections"]:
        lines += [[], [(section["label"], BOLD)]]
        lines += [[(f"  {key}: ", DIM), (str(value), PLAIN)] for key, value in section["data"].items()]
    return lines[1:]


def problems(page: Page) -> list[Line]:
    shown, more = page.preview(page.report["problems"], _PREVIEW_PROBLEMS)
    if not shown:
        return []
    lines = [[(f"Problems ({len(page.report['problems'])})", f"{BOLD};{YELLOW}")]]
    for problem in shown:
        file = re.split(r"[/\\]", problem.get("path") or "")[-1]
        place = ", ".join(filter(None, (file, problem.get("line") and f"line {problem['line']}")))
        lines += wrap(f"{place}: {problem['message']}" if place else problem["message"], page.width, prefix="  • ")
    return lines + more
