import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from tests.clients.python.reports import bare_report, rich_report
from ullage_client.render.figures import share, tokens
from ullage_client.render.report import render_report
from ullage_client.render.snapshot import render_snapshot

NO_WINDOW = dict.fromkeys(("contextWindow", "usagePercent", "headroomTokens", "pressurePercent"))


def without_colour(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def rows(text):
    return [" ".join(line.split()) for line in text.split("\n")]


def test_a_bare_report_has_only_the_sections_that_it_can_fill():
    assert render_report(bare_report(), width=72).splitlines() == [
        "◆ Context Usage",
        "",
        "● demo  ·  8.0k / 20.0k tokens (40.0% usage)",
        "Headroom 10.0k  ·  Compaction reserve 2.0k  ·  Pressure 44.4%",
        "",
        f"[{'█' * 19}{'▒' * 5}{'░' * 24}] 40.0%",
        "● System prompt  •  ● User messages  •  ● Assistant messages",
        "● Tool results  •  ▒ Compaction reserve  •  ░ Headroom",
        "",
        "Usage by category",
        "  ● System prompt              2.0k   10.0%",
        "  ● User messages              1.0k    5.0%",
        "  ● Assistant messages         1.0k    5.0%",
        "  ● Tool results               4.0k   20.0%",
    ]


def test_the_bar_gives_spare_cells_to_the_largest_remainders():
    segments = re.findall("[█▒░]+", render_report(bare_report(), width=72, colour=True))
    assert [len(segment) for segment in segments[:6]] == [5, 2, 2, 10, 5, 24]


def test_every_section_of_a_rich_report():
    path = "packages/words/deeply/nested/folder/main.py"
    expected = [
        "Approximate words",
        "● Tool definitions 280 1.4%",
        "Growth per call averaging +120 tokens · about 83 calls left at this rate",
        "·▁█↓▁▅",
        f"1.5k 18.8% words result {path}",
        "90 1.1% words result make words",
        "… and 2 more — run with --full",
        "4.0k 50.0% 1 call words",
        f"3.0k 37.5% 12 calls {path}",
        "Repeated reads 1.5k tokens in older copies",
        "Sub-agents (2) 9 calls · 120.0k tokens in, 3.0k out · outside this window",
        "System prompt composition 2.0k tokens",
        "Custom prompt 50 2.5%",
        "extensions 70 3.5%",
        "tool0 20",
        "Instruction Files (AGENTS.md / CLAUDE.md) 1 file, 400 tokens · share of system prompt",
        "AGENTS.md 40 lines 400 project 20.0%",
        f"{path} 1 line 200 10.0%",
        f"{path} 9 lines 80 turn 2 1.0%",
        "Skills (1) 100 tokens",
        "Guidelines (8 bullets) 80 tokens",
        "1 bullet from default · 7 bullets from extensions",
        "Tool Definitions (7 active) 280 def tokens + 20 snippet",
        f"tool0 words {'does ' * 8}does… 70 +20snip",
        "→ total tool snippet tokens: 20",
        "↳ Compaction present on the active branch",
        "hits: 3",
        "• a.jsonl, line 12: Not JSON: words",
    ]
    assert list(dict.fromkeys(row for row in rows(render_report(rich_report())) if row in expected)) == expected


def test_full_leaves_nothing_out():
    preview, full = (render_report(rich_report(), width=100, full=full) for full in (False, True))
    assert (preview.count("Rule "), preview.count("END"), "tool5" in preview) == (6, 0, False)
    assert (full.count("Rule "), full.count("END"), "tool6" in full, "more" in full) == (8, 8, True, False)


def test_a_narrow_report_keeps_figures_and_file_names():
    narrow = rows(render_report(rich_report(), width=30))
    assert "1.5k …/folder/main.py" in narrow
    assert "● Tool results 4.0k" in narrow


def test_without_a_window_shares_are_of_what_is_used():
    lines = rows(render_report(bare_report(**NO_WINDOW, compactionEnabled=False)))
    assert lines[2:5] == ["● demo · 8.0k tokens", "", "Context window unknown — usage bar unavailable"]
    assert "● Tool results 4.0k 50.0%" in lines
    assert "No model selected — usage" in render_report(bare_report(**NO_WINDOW, modelName="No model selected"))


@pytest.mark.parametrize(
    "text",
    ["words", "漢字とかな" * 9, "👩‍👩‍👧 ❤️ e\u0301" * 9, "x" * 300, ""],
    ids=["plain", "wide", "joined", "unbroken", "empty"],
)
@pytest.mark.parametrize("full", [False, True])
def test_every_line_fits_every_width(text, full):
    for width in (*range(1, 50), 72, 80, 120):
        for render in (render_report, render_snapshot):
            plain = render(rich_report(text), width=width, full=full)
            assert max(map(cell_len, plain.split("\n"))) <= width
            coloured = render(rich_report(text), width=width, full=full, colour=True)
            assert rows(without_colour(coloured)) == rows(plain)


@settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.text(st.characters(exclude_categories=())), st.integers(1, 100), st.booleans())
def test_any_text_is_safe_and_fits(text, width, full):
    rendered = render_report(rich_report(text), width=width, full=full)
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", rendered)
    assert max(map(cell_len, rendered.split("\n"))) <= width


def test_transcript_text_cannot_drive_the_terminal():
    hostile = "\x1b[31m[bold]a\x1b]0;title\x07\x1b]8;;link\x1b\\b\x9b2J\u202e\ud83d\x00\r\nc[/]"
    assert render_report(rich_report(hostile)) == render_report(rich_report("[bold]ab c[/]"))
    assert "[bold]ab c[/]" in render_snapshot(rich_report(hostile))


def test_figures():
    expected = {999: "999", 1000: "1.0k", 1150: "1.1k", 1250: "1.3k", 999949: "999.9k", 999950: "1.0M", -1250: "-1.3k"}
    assert {count: tokens(count) for count in expected} == expected
    assert [share(3, 2000), share(125, 2000), share(1, 0)] == ["0.2%", "6.3%", "0.0%"]


def test_snapshot():
    assert render_snapshot(bare_report()) == "● 8.0k/20.0k used · headroom 10.0k · pressure 44.4% · demo"
    assert render_snapshot(bare_report(), width=20) == "● 8.0k/20.0k used..."
    unknown = bare_report(**NO_WINDOW, approximationNote="Approximate")
    assert render_snapshot(unknown) == "● 8.0k used · headroom unavailable · pressure unavailable · demo"
    assert rows(render_snapshot(unknown, full=True)) == [
        "Model demo",
        "Context window unavailable",
        "Used 8.0k",
        "Usage unavailable",
        "Auto-compaction enabled",
        "Compaction reserve 2.0k",
        "Headroom unavailable",
        "Pressure unavailable",
        "Compacted no",
        "Approximate",
    ]


@pytest.mark.parametrize(
    ("window", "pressure", "code"), [(None, None, 2), (9, 69.9, 32), (9, 70, 33), (9, 90, 31), (9, None, 31)]
)
def test_the_dot_follows_pressure(window, pressure, code):
    snapshot = bare_report(contextWindow=window, pressurePercent=pressure)
    assert render_snapshot(snapshot, colour=True).startswith(f"\x1b[{code}m●")
