"""Reports in the wire's JSON, for the rendering functions."""

from ullage_protocol.report import Categories, Report

SPEND = {
    "dollars": 1.5,
    "calls": 6,
    "inputTokens": 9000,
    "cacheReadTokens": 0,
    "cacheWriteTokens": 0,
    "outputTokens": 90,
}
NO_COST = {
    **dict.fromkeys((*SPEND, "knownDollars"), 0),
    **dict.fromkeys(("dollars", "cacheHitPercent")),
    **{key: [] for key in ("misses", "byModel", "bySubAgent", "notes")},
}


def bare_report(categories=None, **changes):
    report = {
        "modelName": "demo",
        "contextWindow": 20000,
        "usedTokens": 8000,
        "usagePercent": 40,
        "compactionEnabled": True,
        "reserveTokens": 2000,
        "headroomTokens": 10000,
        "pressurePercent": 44.4,
        "compacted": False,
        "approximationNote": None,
        "scaled": True,
        "categories": {field.alias: 0 for field in Categories.model_fields.values()}
        | (categories or {"systemPrompt": 2000, "userMessages": 1000, "assistantMessages": 1000, "toolResults": 4000}),
        "systemPromptBreakdown": {
            **dict.fromkeys(("base", "guidelines", "toolSnippets", "appendText", "customPrompt", "sections"), 0),
            **{key: [] for key in ("instructionFiles", "contextFiles", "skills")},
            **{key: [] for key in ("toolSnippetDetails", "guidelineSources")},
        },
        **{key: [] for key in ("injectedFiles", "skills", "guidelineBullets", "guidelineSources", "providerSections")},
        **{key: [] for key in ("toolSnippetDetails", "largest", "byTool", "byFile", "repeatedReads", "timeline")},
        "guidelines": 0,
        "toolDefinitions": {"count": 0, "tokens": 0, "tools": []},
        **dict.fromkeys(("growthPerCall", "callsLeft", "subAgents")),
        "source": {"kind": "pi", "format": "pi", "messageCount": 4, "cwd": "/project"},
        "compactions": [],
        "cost": NO_COST,
        "advice": [],
        "problems": [],
        **changes,
    }
    Report.model_validate(report)
    return report


def rich_report(text="words"):
    """Every section is filled, and `text` stands wherever a transcript's own text can."""
    path = f"/project/packages/{text}/deeply/nested/folder/main.py"
    snippets = [{"name": "tool0", "tokens": 20}]
    sources = [
        {"source": "default", "tokens": 10, "bulletCount": 1},
        {"source": "other", "tokens": 70, "bulletCount": 7},
    ]
    skills = [{"name": text, "tokens": 100}]
    item = {"index": 3, "category": "toolResults", "tool": text, "file": path, "label": path, "tokens": 1500}
    return bare_report(
        {"systemPrompt": 2000, "toolDefinitions": 280, "toolResults": 4000, "unattributed": 1720},
        modelName=text,
        compacted=True,
        compactions=[{"tokensBefore": 19000, "tokensAfter": 7000, "removed": 40, "shortened": 2, "handles": "m1-m44"}],
        approximationNote=f"Approximate {text}",
        systemPromptBreakdown={
            "base": 1000,
            "instructionFiles": [{"path": "/project/AGENTS.md", "tokens": 400, "lines": 40, "origin": "project"}],
            "contextFiles": [{"path": path, "tokens": 200, "lines": 1, "origin": "global"}],
            "skills": skills,
            "guidelines": 80,
            "toolSnippets": 20,
            "toolSnippetDetails": snippets,
            "guidelineSources": sources,
            "appendText": 50,
            "customPrompt": 50,
            "sections": 100,
        },
        injectedFiles=[{"file": path, "turn": 2, "tokens": 80, "lines": 9}],
        skills=skills,
        guidelines=80,
        guidelineBullets=[f"Rule {n} {text} {'and so on ' * 12}END" for n in range(8)],
        guidelineSources=sources,
        toolSnippetDetails=snippets,
        toolDefinitions={
            "count": 7,
            "tokens": 280,
            "tools": [
                {"name": f"tool{n}", "description": f"{text} {'does ' * 15}", "tokens": 70 - 10 * n} for n in range(7)
            ],
        },
        providerSections=[{"id": "p", "label": f"Cache {text}", "data": {text: text, "hits": 3}}],
        largest=[item, *[{**item, "file": None, "label": f"cd /project && make {text}", "tokens": 90}] * 6],
        byTool=[{"name": text, "calls": 1, "tokens": 4000}],
        byFile=[{"name": path, "calls": 12, "tokens": 3000}],
        repeatedReads=[{"file": path, "reads": 2, "tokens": 1500}],
        timeline=[
            {"promptTokens": 100, "growth": growth, "compacted": index == 3}
            for index, growth in enumerate([None, 0, 400, None, -20, 100])
        ],
        growthPerCall=120,
        callsLeft=83,
        subAgents={"count": 2, "calls": 9, "inputTokens": 120000, "outputTokens": 3000},
        cost={
            **SPEND,
            "knownDollars": 1.5,
            "cacheHitPercent": 80.0,
            "misses": [{"call": 3, "cause": "pause", "tokens": 5000, "dollars": 0.02, "idleSeconds": 600}],
            "byModel": [{**SPEND, "model": text}],
            "bySubAgent": [{**SPEND, "id": "a", "task": text}],
            "notes": [text],
        },
        advice=[{"kind": "largeResult", "finding": text, "action": text, "dollars": 0.4, "tokens": 9000}],
        problems=[{"message": f"Not JSON: {text}", "path": "/logs/a.jsonl", "line": 12}],
    )
