"""The sections of a report that name what took the room: items, tools, files and sub-agents."""

from collections.abc import Sequence

from ullage_client.render.figures import counted, share, tokens
from ullage_client.render.layout import DIM, Line, heading
from ullage_client.render.page import Page, Row, total
from ullage_client.render.table import Column, Shorten, asides, figures
from ullage_client.render.text import cut, cut_path

_PREVIEW_ROWS = 5
_PREVIEW_REPEATS = 3
_PREVIEW_LABEL_CELLS = 70
_KIND_CELLS = 20
_KINDS = {
    "systemPrompt": "system",
    "toolDefinitions": "tools",
    "userMessages": "user",
    "assistantMessages": "assistant",
    "toolCalls": "call",
    "toolResults": "result",
}


def _sizes(page: Page, rows: Sequence[Row]) -> list[Column]:
    """Figures come first here, where labels are too ragged for the eye to follow across."""
    return [
        figures([tokens(row["tokens"]).rjust(6) for row in rows]),
        asides([share(row["tokens"], page.report["usedTokens"]).rjust(5) for row in rows]),
    ]


def kind_of(item: Row) -> str:
    return " ".join(filter(None, (item["tool"], _KINDS.get(item["category"], "other"))))


def largest(page: Page) -> list[Line]:
    items, more = page.preview(page.report["largest"], _PREVIEW_ROWS)
    kinds = [kind_of(item) for item in items]
    names_file = [item["label"] == item["file"] for item in items]
    labels = [
        page.path(item["label"]) if is_file else page.excerpt(without_cwd(page, item["label"]), _PREVIEW_LABEL_CELLS)
        for item, is_file in zip(items, names_file, strict=True)
    ]
    columns = [
        *_sizes(page, items),
        Column([cut(kind, _KIND_CELLS) for kind in kinds], style=DIM, optional=True),
        asides([f"#{item['index']}" if page.full else "" for item in items]),
        Column(labels, shorten=[cut_path if is_file else cut for is_file in names_file]),
    ]
    return page.section("Largest items", ["share of used tokens"], columns) + more


def without_cwd(page: Page, command: str) -> str:
    """Agents start many commands by entering the folder that they are already in."""
    return command.removeprefix(f"cd {page.report['source']['cwd']} && ")


def _ranking(page: Page, rows: Sequence[Row], name_key: str, noun: str, shorten: Shorten) -> list[Column]:
    """Each row counts its `noun` under the plural."""
    counts = [row[f"{noun}s"] for row in rows]
    return [
        *_sizes(page, rows),
        asides([counted(count, noun) + (" " if count == 1 else "") for count in counts]),
        Column([page.path(row[name_key]) for row in rows], shorten=shorten),
    ]


def by_tool(page: Page) -> list[Line]:
    rows, more = page.preview(page.report["byTool"], _PREVIEW_ROWS)
    return page.section("By tool", [], _ranking(page, rows, "name", "call", cut)) + more


def by_file(page: Page) -> list[Line]:
    rows, more = page.preview(page.report["byFile"], _PREVIEW_ROWS)
    return page.section("By file", [], _ranking(page, rows, "name", "call", cut_path)) + more


def repeated_reads(page: Page) -> list[Line]:
    rows, more = page.preview(page.report["repeatedReads"], _PREVIEW_REPEATS)
    detail = f"{tokens(total(page.report['repeatedReads']))} tokens in older copies"
    return page.section("Repeated reads", [detail], _ranking(page, rows, "file", "read", cut_path)) + more


def sub_agents(page: Page) -> list[Line]:
    spend = page.report["subAgents"]
    if not spend:
        return []
    details = [
        counted(spend["calls"], "call"),
        f"{tokens(spend['inputTokens'])} tokens in, {tokens(spend['outputTokens'])} out",
        "outside this window",
    ]
    return heading(f"Sub-agents ({spend['count']})", details, page.width)
