import html
import json
import os
import re
import subprocess

import pytest

from tests.clients.python.reports import bare_report, rich_report
from tests.clients.python.support import output, pi_records
from tests.support import ROOT, TIMEOUT, program, write_jsonl
from ullage_client.render.web.page import render_html

MARKUP = "</style></code><script>document.title='x'</script><img src=x> & é"
# The page forbids scripts, so a frame around it takes the measurements.
MEASURING_FRAME = """<iframe src="report.html" width="%d" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = query => [...page.querySelectorAll(query)];
  const style = frames[0].getComputedStyle(page.body), width = each => each.getBoundingClientRect().width;
  document.querySelector("pre").textContent = JSON.stringify({
    paper: style.backgroundColor, ink: style.color, labels: all("code").map(each => each.textContent),
    active: all("script, img, link, [src], [href]").length,
    headroom: width(all(".bar .headroom")[0]) / width(all(".bar")[0]),
    curve: width(all("polyline")[0]), curves: all("svg.original polyline, svg.fitted polyline").map(each => ({
      top: each.getBoundingClientRect().top, width: width(each), colour: frames[0].getComputedStyle(each).stroke,
    })),
    text: page.body.innerText, spills: page.documentElement.scrollWidth > frames[0].innerWidth,
  });
};
</script>"""


def measure(folder, *, dark, width):
    (folder / "frame.html").write_text(MEASURING_FRAME % width)
    switches = [
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
        *("--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom"),
        f"--user-data-dir={folder / f'profile-{dark}'}",
        f"--blink-settings=preferredColorScheme={0 if dark else 1}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    command = [program("chromium"), *switches, (folder / "frame.html").as_uri()]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=TIMEOUT).stdout
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dumped)[1]))


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour))) / (3 * 255)


def test_the_page_in_a_browser_light_and_dark(tmp_path, loopback_only):
    path = write_jsonl(tmp_path / "pi.jsonl", pi_records(text=MARKUP))
    options = ("--context-window", "10k", "--no-compaction")
    (tmp_path / "report.html").write_text(output("report", path, "--html", "--full", *options), "ascii")
    headroom = json.loads(output("snapshot", path, "--json", *options))["headroomTokens"]
    for dark, width in ((False, 1000), (True, 360)):
        page = measure(tmp_path, dark=dark, width=width)
        assert (brightness(page["ink"]) - brightness(page["paper"])) * (1 if dark else -1) > 0.7
        assert MARKUP in page["labels"]
        assert (page["active"], page["spills"]) == (0, False)
        assert page["headroom"] == pytest.approx(headroom / 10_000, abs=0.01)
        assert page["curve"] > width / 2


def test_a_replay_draws_both_curves_in_a_browser(tmp_path, loopback_only):
    markup = output("replay", str(ROOT / "docs/sample.jsonl"), "--budget", "12k", "--html")
    (tmp_path / "report.html").write_text(markup, "ascii")
    for dark, width in ((False, 1000), (True, 360)):
        page = measure(tmp_path, dark=dark, width=width)
        original, fitted = page["curves"]
        assert original["top"] + 40 < fitted["top"]
        assert original["colour"] != fitted["colour"]
        assert original["width"] == fitted["width"] > width / 2
        assert (page["active"], page["spills"]) == (0, False)
        assert all(words in page["text"] for words in ("would have saved $", "the same steps", "Cost $0.42", "Advice"))


def test_every_string_of_a_report_stays_text():
    page = render_html(rich_report(MARKUP + '"\x1b[2J\ud83d'), full=True)
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|<img|\x1b|&#55357;|url\(|https?:", page)
    assert page.count("</style>") == 1


def test_compactions_are_marked_even_before_the_next_call():
    timeline = [{"promptTokens": size, "growth": None, "compacted": size == 3000} for size in (15000, 3000, 17000)]
    compaction = {"tokensBefore": 15000, "tokensAfter": 3000, "removed": 9, "shortened": 0, "handles": None}

    def marks(compactions):
        page = render_html(bare_report(timeline=timeline, compacted=True, compactions=[compaction] * compactions))
        return re.findall(r'<line x1="([\d.]+)%"[^>]*class="compaction"', page)

    assert marks(1) == ["16.67"]
    assert marks(2) == ["16.67", "83.33"]


def test_what_a_report_lacks_is_left_out():
    unknown = dict.fromkeys(("contextWindow", "usagePercent", "headroomTokens", "pressurePercent"))
    body = render_html(bare_report({"other": 0}, usedTokens=0, **unknown)).partition("<body>")[2]
    assert "the window is unknown" in body
    assert not re.search("Headroom|Pressure|Growth|Largest|None", body)
