"""The sections of a report that name what took the room: items, tools, files and sub-agents."""

from collections.abc import Sequence

from ullage_client.render.figures import counted, share, tokens
from ullage_client.render.layout import DIM, Line, heading
from ullage_client.render.page import Page, Row, total
from ullage_client.render.table import Column, Shorten, asides, figures, table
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
    if not items:
        return []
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
    return [*heading("Largest items", ["share of used tokens"], page.width), *table(columns, page.width), *more]


def without_cwd(page: Page, command: str) -> str:
    """Agents start many commands by entering the folder that they are already in."""
    return command.removeprefix(f"cd {page.report['source']['cwd']} && ")


def _ranking(page: Page, title: str, key: str, shorten: Shorten) -> list[Line]:
    rows, more = page.preview(page.report[key], _PREVIEW_ROWS)
    if not rows:
        return []
    columns = [
        *_sizes(page, rows),
        asides([_aligned(row["calls"], "call") for row in rows]),
        Column([page.path(row["name"]) for row in rows], shorten=shorten),
    ]
    return [*heading(title, [], page.width), *table(columns, page.width), *more]


def _aligned(count: int, noun: str) -> str:
    return counted(count, noun) + " " * (count == 1)


def by_tool(page: Page) -> list[Line]:
    return _ranking(page, "By tool", "byTool", cut)


def by_file(page: Page) -> list[Line]:
    return _ranking(page, "By file", "byFile", cut_path)


def repeated_reads(page: Page) -> list[Line]:
    rows, more = page.preview(page.report["repeatedReads"], _PREVIEW_REPEATS)
    if not rows:
        return []
    columns = [
        *_sizes(page, rows),
        asides([_aligned(row["reads"], "read") for row in rows]),
        Column([page.path(row["file"]) for row in rows], shorten=cut_path),
    ]
    detail = f"{tokens(total(page.report['repeatedReads']))} tokens in older copies"
    return [*heading("Repeated reads", [detail], page.width), *table(columns, page.width), *more]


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
