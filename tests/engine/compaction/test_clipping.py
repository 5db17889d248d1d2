"""A text that has to be cut is cut by what it is."""

import json
import re

from tests.engine.compaction.histories import TASK, step


def clipped(server, result):
    fitted = server.call("context/fit", request=[TASK, *step("run", {}, result)], budget=700, counter="o200k")
    return fitted["request"][-1]["content"][0]["content"]


def test_a_log_keeps_its_errors_and_loses_its_decoration(server):
    lines = [f"\x1b[32mok\x1b[0m module {n} compiled" for n in range(900)]
    lines[300], lines[600] = "src/a.c:4: error: no such type", "\r".join(f"{n}% [=====>    ]" for n in range(99))
    text = clipped(server, "\n".join(lines))
    assert ("module 299 compiled\nsrc/a.c:4: error: no such type\nok module 301" in text, "\x1b" in text) == (
        True,
        False,
    )
    assert re.search(r"\[ullage cut [\d,]+ characters\]", text)


def test_json_stays_json_and_keeps_its_shape(server):
    rows = [{"id": n, "note": "long " * 200} for n in range(300)]
    kept = json.loads(clipped(server, json.dumps({"rows": rows, "total": 300}, indent=2)))
    assert (kept["total"], list(kept["rows"][0])) == (300, ["id", "note"])
    assert any(re.fullmatch(r"\[ullage cut \d+ items\]", str(each)) for each in kept["rows"])


def test_a_diff_keeps_whole_hunks(server):
    hunks = [f"@@ -{n},2 +{n},2 @@\n context {n}\n-old line {n}\n+new line {n}" for n in range(200)]
    text = clipped(server, "\n".join(["diff --git a/x b/x", *hunks[:100], "diff --git a/y b/y", *hunks[100:]]))
    assert 5 < text.count("@@ -") == len([hunk for hunk in hunks if f"{hunk}\n" in text])
    assert "diff --git a/y b/y" in text


def test_a_record_that_is_cut_hard_keeps_its_ids_and_is_never_only_placeholders(server):
    methods = {f"card_{n}771": {"about": "long " * 300, "id": f"card_{n}771"} for n in range(4)}
    record = {f"field_{n}": "text " * 50 for n in range(60)} | {"methods": methods, "orders": ["NTIRXF", "4WQ150"]}
    kept = json.loads(clipped(server, json.dumps(record)))
    assert (kept["orders"], list(kept["methods"])) == (record["orders"], list(methods))
