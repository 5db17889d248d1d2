"""A report: its sections, in order. One that has nothing to say returns no lines."""

from collections.abc import Mapping
from typing import Any

from ullage_client.render import bill, consumers, overview, prompt, remarks
from ullage_client.render.account import against_the_limit
from ullage_client.render.layout import BOLD, Line, paint
from ullage_client.render.page import FULL_HINT, Page
from ullage_client.render.text import DEFAULT_WIDTH, clean_json

_SECTIONS = (
    overview.summary,
    overview.under_ullage,
    overview.bar,
    overview.categories,
    overview.growth,
    bill.cost,
    bill.misses,
    bill.advice,
    consumers.largest,
    consumers.by_tool,
    consumers.by_file,
    consumers.repeated_reads,
    consumers.sub_agents,
    prompt.composition,
    prompt.instruction_files,
    prompt.context_files,
    prompt.injected_files,
    prompt.skills,
    prompt.guidelines,
    prompt.tool_definitions,
    remarks.compaction,
    remarks.providers,
    remarks.problems,
)


def render_report(
    report: Mapping[str, Any],
    *,
    width: int = DEFAULT_WIDTH,
    full: bool = False,
    colour: bool = False,
    hint: str = FULL_HINT,
) -> str:
    """The result of `context/report` as text, without a final newline."""
    page = Page(against_the_limit(clean_json(dict(report))), width, full, hint)
    lines: list[Line] = [[("◆ Context Usage", BOLD)]]
    for section in _SECTIONS:
        if drawn := section(page):
            lines += [[], *drawn]
    return paint(lines, width, colour)
