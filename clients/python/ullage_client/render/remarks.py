"""The end of a report: compaction, providers' own sections, and problems."""

import re

from ullage_client.render.layout import BOLD, DIM, PLAIN, YELLOW, Line, wrap
from ullage_client.render.page import Page

_PREVIEW_PROBLEMS = 5


def compaction(page: Page) -> list[Line]:
    return [[("↳ Compaction present on the active branch", DIM)]] if page.report["compacted"] else []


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
