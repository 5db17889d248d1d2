import json
import random
import string

import pytest


def api_key(seed=0):
    return "sk-ant-api03-" + "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=93)) + "AA"


def test_a_secret_trips_and_is_never_repeated(server):
    text = f'日本語 🙂 \ud800 \0 key = "{api_key()}" for the task-list'
    result = server.call("guard/check", text=text, guards=["secrets"], redact=True)
    (finding,) = result["findings"]
    assert (result["verdict"], text[finding["start"] : finding["end"]]) == ("tripwire", api_key())
    assert api_key()[20:40] not in json.dumps(result) + server.stderr()
    assert server.call("guard/check", text="the task-list") == {"verdict": "pass", "reason": None, "findings": []}


def test_a_warning_never_hides_a_tripwire(server, home):
    (home / "config.toml").write_text(
        "[guards.first]\npatterns = ['draft']\nverdict = 'warn'\n"
        "[guards.second]\npatterns = {ticket = 'ACME-\\d+'}\nverdict = {output = 'off'}\n"
        "[guards.third]\npatterns = ['(?i)todo']\nverdict = 'warn'\n"
    )
    result = server.call("guard/check", text="é draft ACME-12 TODO")
    assert [(each["guard"], each["start"], each["end"]) for each in result["findings"]] == [
        ("first", 2, 7),
        ("second", 8, 15),
        ("third", 16, 20),
    ]
    assert (result["verdict"], result["reason"].split(";")[0]) == ("tripwire", "second: ticket")
    assert server.call("guard/check", text="draft ACME-12", direction="output")["verdict"] == "warn"
    assert server.call("guard/check", text="ACME-12", guards=[])["verdict"] == "pass"
    assert "first" in server.error("guard/check", text="x", guards=["frist"]).message


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[guards.a]\npatterns = ['(?=x)']", "RE2"),
        ("[gaurds.a]", "gaurds"),
        ("= 1", "line 1"),
        ("[guards.secret]", "built-in"),
    ],
)
def test_a_bad_config_is_never_ignored(server, home, config, cause):
    (home / "config.toml").write_text(config)
    error = server.error("guard/check", text="x")
    assert (error.kind, cause in error.message, "config.toml" in error.message) == ("unreadable", True, True)
