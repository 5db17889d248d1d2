"""Where the window went."""

import re
from collections.abc import Sequence

from pydantic import ValidationError

from ullage_protocol.base import JsonObject, Problem, explain
from ullage_protocol.bill import Advice, Cost
from ullage_protocol.prompt import PromptOptions
from ullage_protocol.report import (
    Call,
    Categories,
    InjectedFile,
    Origin,
    ProviderSection,
    Report,
    ToolDefinition,
    ToolDefinitions,
)
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.shares import allocate
from ullage_server.engine.counting.token_rules import TokenRules
from ullage_server.engine.counting.unexplained import unexplained
from ullage_server.engine.formats.requests import first_index
from ullage_server.engine.messages.view import ToolSpec
from ullage_server.engine.report import items as ranking
from ullage_server.engine.report.composition import Composition
from ullage_server.engine.report.items import Item
from ullage_server.engine.report.prompt_text import enclosed

_RECENT_CALLS = 20
_INJECTED_FILE = re.compile(r'<extension-context source="supi-claude-md" file="([^"\n]*)" turn="(\d{1,9})">')


def build_report(
    reading: Reading,
    options: PromptOptions,
    provider_sections: Sequence[JsonObject],
    cwd: str | None,
    cost: Cost,
    advice: list[Advice],
) -> Report:
    conversation, running_count, snapshot = reading.conversation, reading.running_count, reading.snapshot()
    items = ranking.itemise(reading, cwd)
    prompt_items = [item for item in items if item.category == "systemPrompt"]
    prompt = "\n\n".join(item.part.text for item in prompt_items)
    composition = Composition(prompt, conversation.frame.sections, options, running_count.token_rules.text)
    categories = _categories(reading, items)
    if not prompt:
        # The client has named parts of a prompt that the log does not show.
        categories.system_prompt += (named := min(categories.unattributed, composition.known_weight))
        categories.unattributed -= named
    system = [
        entry
        for entry in (*running_count.frame, *conversation.entries)
        if entry.view.role == "system" and entry.view.text
    ]
    weight = sum(
        sum(running_count.token_rules.costs(entry)[i])
        for entry in system
        for i, p in enumerate(entry.view.parts)
        if p.kind == "text"
    )
    breakdown = composition.breakdown(categories.system_prompt, weight, cwd)
    sections, problems = _provider_sections(provider_sections)
    growths = [call.growth for call in running_count.calls if call.growth is not None and call.growth >= 0][
        -_RECENT_CALLS:
    ]
    growth = round(sum(growths) / len(growths)) if growths else None
    return Report(
        **dict(snapshot),
        scaled=running_count.anchored and any(item.tokens for item in items),
        categories=categories,
        system_prompt_breakdown=breakdown,
        injected_files=_injected_files(items, running_count.token_rules),
        skills=breakdown.skills,
        guidelines=breakdown.guidelines,
        guideline_bullets=composition.bullets,
        guideline_sources=breakdown.guideline_sources,
        tool_snippet_details=breakdown.tool_snippet_details,
        tool_definitions=_tool_definitions(items, categories.tool_definitions, running_count.token_rules),
        provider_sections=sections,
        largest=ranking.largest(items, first_index(conversation)),
        by_tool=ranking.consumers(items, lambda item: item.call.name if item.call else None),
        by_file=ranking.consumers(items, lambda item: item.file),
        repeated_reads=ranking.repeated_reads(items),
        timeline=[Call(prompt_tokens=c.prompt, growth=c.growth, compacted=c.compacted) for c in running_count.calls],
        compactions=list(running_count.compactions),
        growth_per_call=growth,
        calls_left=snapshot.headroom_tokens // growth if growth and snapshot.headroom_tokens is not None else None,
        sub_agents=conversation.sub_agents,
        cost=cost,
        advice=advice,
        source=Origin(
            kind=conversation.kind, format=conversation.format_name, message_count=len(conversation.entries), cwd=cwd
        ),
        problems=[*conversation.problems, *unexplained(conversation, running_count), *problems],
    )


def _categories(reading: Reading, items: list[Item]) -> Categories:
    """Scales `items` too, so that every figure in the report is on one scale."""
    grouped: dict[str, list[Item]] = {field.alias or name: [] for name, field in Categories.model_fields.items()}
    for item in items:
        grouped[item.category].append(item)
    weights = [sum(item.tokens for item in group) for group in grouped.values()]
    attributed = reading.running_count.used - reading.running_count.unattributed if any(weights) else 0
    totals = dict(zip(grouped, allocate(attributed, weights), strict=True))
    for category, group in grouped.items():
        for item, share in zip(group, allocate(totals[category], [item.tokens for item in group]), strict=True):
            item.tokens = share
    totals["other"] += reading.upcoming
    totals["unattributed"] = reading.running_count.used - attributed
    return Categories.model_validate(totals)


def _tool_definitions(items: list[Item], tokens: int, token_rules: TokenRules) -> ToolDefinitions:
    active: dict[str, ToolSpec] = {}
    for item in items:
        for name in item.part.removed_tools:
            active.pop(name, None)
        active.update((tool.name, tool) for tool in item.part.tools)
    shares = allocate(tokens, [sum(token_rules.tool(tool)) for tool in active.values()])
    tools = [
        ToolDefinition(name=tool.name, description=tool.description, tokens=share)
        for tool, share in zip(active.values(), shares, strict=True)
    ]
    return ToolDefinitions(count=len(tools), tokens=tokens, tools=sorted(tools, key=lambda tool: -tool.tokens))


def _injected_files(items: list[Item], token_rules: TokenRules) -> list[InjectedFile]:
    found: dict[tuple[int, str], InjectedFile] = {}
    for item in items:
        if item.part.kind == "result":
            for opening, body in enclosed(item.part.text, _INJECTED_FILE, "</extension-context>"):
                file, turn = opening[1], int(opening[2])
                tokens = token_rules.estimate(body)
                found.setdefault(
                    (turn, file), InjectedFile(file=file, turn=turn, tokens=tokens, lines=body.count("\n") + 1)
                )
    return [found[key] for key in sorted(found)]


def _provider_sections(given: Sequence[JsonObject]) -> tuple[list[ProviderSection], list[Problem]]:
    """One malformed section does not spoil the report."""
    sections: dict[str, ProviderSection] = {}
    problems = []
    for position, fields in enumerate(given):
        try:
            section = ProviderSection.model_validate({**fields, "data": fields.get("data") or {}}, strict=True)
            sections[section.id] = section
        except ValidationError as error:
            name = repr(fields["id"][:60]) if isinstance(fields.get("id"), str) else position
            place = error.errors()[0]["loc"]
            is_value = place[0] == "data" and len(place) > 1
            cause = f"data.{str(place[1])[:60]} must be a string or a number" if is_value else explain(error)
            problems.append(Problem(message=f"Provider section {name} was left out: {cause}."))
    return [section for section in sections.values() if section.data], problems
