import json

import pytest

from tests.clients.python.reports import NO_COST, SPEND, bare_report, rich_report
from tests.clients.python.support import output
from tests.support import ROOT
from ullage_client.render.replay import render_replay
from ullage_client.render.report import render_report
from ullage_client.render.text import cells
from ullage_client.render.web.page import render_html
from ullage_protocol.replay import Replay


def replay(original=(1000, 5000, 10_000), fitted=(1000, 4000, 3000), dollars=(2.0, 1.5), lowered=None, **changes):
    def bill(sizes, amount):
        return {
            "inputDollars": amount,
            "inputTokens": sum(sizes),
            "peakTokens": max(sizes, default=0),
            "cacheMisses": 1,
            "rereads": 0,
        }

    cached = {"originalCachedTokens": 0, "fittedCachedTokens": 0, "compacted": False}
    result = {
        "original": bill(original, dollars[0]),
        "fitted": bill(fitted, dollars[1]),
        "timeline": [{"originalTokens": a, "fittedTokens": b, **cached} for a, b in zip(original, fitted, strict=True)],
        "budget": 4000,
        "savedPercent": 25.0,
        "loggedInputDollars": 2.1,
        "modelErrorPercent": -4.8,
        "lowered": [{"threshold": 4000, "bill": bill(fitted, 1.4), "savedPercent": lowered, "compactions": 2}],
        "compactions": 1,
        "loggedCompactions": 0,
        "unfittedCalls": 0,
        "hiddenTokens": 0,
        "notes": [],
        **changes,
    }
    Replay.model_validate(result)
    return result


def test_both_curves_are_drawn_to_scale():
    text = render_replay(replay())
    rows = text.partition("Prompt at each call\n")[2].splitlines()[:10]
    first, last = ("".join(row.ljust(81)[column] for row in rows) for column in (9, 80))
    assert (first, last) == (" " * 9 + "█", "░" * 7 + "█" * 3)
    assert "It is 4.8% below the logged bill of $2.10" in text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "saved $0.50 (25.0%)"),
        ({"dollars": (None, None)}, "saved 25.0% of"),
        ({"dollars": (2.0, 2.5), "savedPercent": -25.0}, "added $0.50 (25.0%)"),
        ({"compactions": 0, "savedPercent": 0}, "nothing to save"),
        ({"compactions": 0, "budget": None}, "No compaction would have paid"),
        ({"lowered": 30.0}, "own compaction at 4k would have saved 30.0%"),
        ({"lowered": 20.0}, "Own at 4k"),
        ({"compactions": 0}, "only by repairs"),
        ({"compactions": 0, "unfittedCalls": 3}, "could not have fitted"),
        ({"original": [9], "fitted": [9]}, "1 call "),
        ({"original": [], "fitted": []}, "0 calls"),
    ],
)
def test_the_verdict(changes, words):
    assert words in render_replay(replay(**changes))
    assert words in render_html(bare_report(), replay=replay(**changes))


@pytest.mark.parametrize("width", [1, 12, 30, 80])
def test_a_replay_keeps_to_the_width_and_its_notes_stay_text(width):
    result = replay(notes=["<script>\x1b[2J 日本語"])
    text = render_replay(result, width=width)
    assert max(map(cells, text.splitlines())) <= width
    assert "\x1b" not in text
    assert "<script" not in render_html(bare_report(), replay=result)


@pytest.mark.parametrize("render", [render_report, render_html])
def test_the_report_shows_the_bill_and_says_what_is_unknown(render):
    assert all(words in render(rich_report()) for words in ("$1.50", "80.0% of input", "a pause of 10 min", "$0.40"))
    unpriced = NO_COST | {"byModel": [SPEND | {"model": "mine", "dollars": None}]}
    assert "price unknown" in render(bare_report(cost=unpriced))
    assert "$2.00, plus calls of unknown price" in render(bare_report(cost=unpriced | {"knownDollars": 2}))
    older = {key: value for key, value in bare_report().items() if key not in ("cost", "advice")}
    assert render(older) == render(bare_report())


def test_the_command_gives_json():
    result = json.loads(output("replay", str(ROOT / "docs/sample.jsonl"), "--budget", "12k", "--json"))
    assert result["fitted"]["peakTokens"] <= 12_000 < result["original"]["peakTokens"]


def test_the_sample_shows_what_fills_the_window_and_a_saving():
    text = output("replay", "--sample")
    assert all(words in text for words in ("Tool results", "Own at 100k", "ullage would have saved $"))


def test_the_command_takes_the_window_as_its_budget():
    result = json.loads(output("replay", str(ROOT / "docs/sample.jsonl"), "--budget", "window", "--json"))
    assert (result["budget"], result["compactions"]) == (200_000 - 16_384, 0)


def test_a_note_stands_under_the_total_that_it_is_about():
    spends = {"byModel": [SPEND | {"model": "mine"}], "bySubAgent": [SPEND | {"id": "a", "task": "Look."}]}
    text = render_report(bare_report(cost=NO_COST | spends | {"notes": ["Too low."]}))
    assert text.index("mine") < text.index("Too low.") < text.index("Cost by sub-agent")
