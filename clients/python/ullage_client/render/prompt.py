"""The sections of a report about the system prompt and the tool definitions."""

from collections.abc import Sequence

from ullage_client.render.figures import counted, share, tokens
from ullage_client.render.layout import DIM, PLAIN, Line, flow, heading, wrap
from ullage_client.render.overview import breakdown
from ullage_client.render.page import Page, Row, largest_first, total
from ullage_client.render.table import Column, asides, figures
from ullage_client.render.text import cut, cut_path

_PREVIEW_BULLETS = 6
_PREVIEW_BULLET_CELLS = 90
_PREVIEW_TOOLS = 5
_PREVIEW_DESCRIPTION_CELLS = 50


def _source_name(source: Row) -> str:
    return "extensions" if source["source"] == "other" else str(source["source"])


def composition(page: Page) -> list[Line]:
    prompt = page.report["systemPromptBreakdown"]
    parts = {
        "Base": prompt["base"],
        "Custom prompt": prompt["customPrompt"],
        "Instruction files": total(prompt["instructionFiles"]),
        "Context files": total(prompt["contextFiles"]),
        "Skills": total(prompt["skills"]),
        "Guidelines": prompt["guidelines"],
        "Tool snippets": prompt["toolSnippets"],
        "Append text": prompt["appendText"],
        "Sections": prompt["sections"],
    }
    whole = sum(parts.values())
    if not whole:
        return []
    sub_rows = {
        "Guidelines": [
            (f"  {_source_name(source)}", source["tokens"], share(source["tokens"], whole))
            for source in prompt["guidelineSources"]
        ],
        "Tool snippets": [(f"  {snippet['name']}", snippet["tokens"], "") for snippet in prompt["toolSnippetDetails"]],
    }
    rows = []
    for label, count in parts.items():
        if count > 0:
            rows += [(label, count, share(count, whole)), *sub_rows.get(label, [])]
    return heading("System prompt composition", [f"{tokens(whole)} tokens"], page.width) + breakdown(page, rows)


def _files(page: Page, title: str, files: Sequence[Row], whole: int, whole_name: str) -> list[Line]:
    """Each file has `path`, `lines`, `tokens` and a `remark`."""
    files = largest_first(files)
    details = [f"{counted(len(files), 'file')}, {tokens(total(files))} tokens", f"share of {whole_name}"]
    columns = [
        Column([page.path(file["path"]) for file in files], pad_to=16, shorten=cut_path),
        asides([counted(file["lines"], "line") for file in files]),
        figures([tokens(file["tokens"]) for file in files]),
        Column([file["remark"] for file in files], style=DIM, optional=True),
        asides([share(file["tokens"], whole) for file in files], pad_to=6),
    ]
    return page.section(title, details, columns)


def instruction_files(page: Page) -> list[Line]:
    files = [{**file, "remark": file["origin"]} for file in page.report["systemPromptBreakdown"]["instructionFiles"]]
    whole = page.report["categories"]["systemPrompt"]
    return _files(page, "Instruction Files (AGENTS.md / CLAUDE.md)", files, whole, "system prompt")


def context_files(page: Page) -> list[Line]:
    files = [{**file, "remark": ""} for file in page.report["systemPromptBreakdown"]["contextFiles"]]
    whole = page.report["categories"]["systemPrompt"]
    return _files(page, "Context Files (system prompt)", files, whole, "system prompt")


def injected_files(page: Page) -> list[Line]:
    files = [{**file, "path": file["file"], "remark": f"turn {file['turn']}"} for file in page.report["injectedFiles"]]
    return _files(page, "Context Files (injected · supi-claude-md)", files, page.report["usedTokens"], "full context")


def skills(page: Page) -> list[Line]:
    rows = page.report["skills"]
    columns = [
        Column([skill["name"] for skill in rows], pad_to=16, shorten=cut),
        figures([tokens(skill["tokens"]) for skill in rows]),
    ]
    return page.section(f"Skills ({len(rows)})", [f"{tokens(total(rows))} tokens"], columns)


def guidelines(page: Page) -> list[Line]:
    report = page.report
    if not report["guidelines"] and not report["guidelineBullets"]:
        return []
    title = f"Guidelines ({counted(len(report['guidelineBullets']), 'bullet')})"
    lines = heading(title, [f"{tokens(report['guidelines'])} tokens"], page.width)
    sources = (
        [(f"{counted(source['bulletCount'], 'bullet')} from {_source_name(source)}", DIM)]
        for source in report["guidelineSources"]
    )
    lines += flow(sources, " · ", page.width, indent="  ")
    bullets, more = page.preview(report["guidelineBullets"], _PREVIEW_BULLETS)
    for bullet in bullets:
        if page.full:
            lines += wrap(bullet, page.width, prefix="  • ")
        else:
            lines.append([("  • ", DIM), (page.excerpt(bullet, _PREVIEW_BULLET_CELLS), PLAIN)])
    return lines + more


def tool_definitions(page: Page) -> list[Line]:
    definitions = page.report["toolDefinitions"]
    tools, more = page.preview(largest_first(definitions["tools"]), _PREVIEW_TOOLS)
    if not tools:
        return []
    snippets = {snippet["name"]: snippet["tokens"] for snippet in page.report["toolSnippetDetails"]}
    snippet_total = tokens(sum(snippets.values()))
    detail = f"{tokens(definitions['tokens'])} def tokens" + (f" + {snippet_total} snippet" if snippets else "")
    descriptions = [page.excerpt(tool["description"], _PREVIEW_DESCRIPTION_CELLS) for tool in tools]
    columns = [
        Column([tool["name"] for tool in tools], pad_to=12, shorten=cut),
        Column(descriptions, style=DIM, optional=True, shorten=cut),
        figures([tokens(tool["tokens"]) for tool in tools]),
        asides([f"+{tokens(snippets[tool['name']])}snip" if tool["name"] in snippets else "" for tool in tools]),
    ]
    lines = page.section(f"Tool Definitions ({definitions['count']} active)", [detail], columns) + more
    if snippets:
        lines.append([(f"  → total tool snippet tokens: {snippet_total}", DIM)])
    return lines
