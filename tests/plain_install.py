"""Tries an install that has no extra, away from the checkout: `python -m tests.plain_install VENV`.

The tests run on the source with every extra, so they cannot see a missing dependency or a file that the wheel lacks.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.stand_ins.streaming_provider import DONE, StreamingProvider
from tests.support import ROOT, TIMEOUT, assistant, user

BUDGET = 2000
HISTORY = [each for turn in range(40) for each in (user(f"Question {turn}."), assistant("An answer. " * 100))]
REQUEST = json.dumps({"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [*HISTORY, user("Go on.")]})
CALLER = f"""
import os, sys, httpx2
from ullage_client.http import http_client
client = http_client(budget={BUDGET}) if "fitting" in sys.argv else httpx2.Client()
url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {{"content-type": "application/json"}}
print(client.post(url, content=sys.stdin.read(), headers=headers, timeout={TIMEOUT}).text)
"""


def check(venv, home, provider):
    ullage, caller = venv / "bin/ullage", [venv / "bin/python", "-c", CALLER]
    variables = {"HOME": home, "ULLAGE_HOME": f"{home}/ullage", "ULLAGE_NO_DAEMON": "1"}
    options = {"cwd": home, "stdout": subprocess.PIPE, "text": True}

    def output(*command, base_url=provider.url):
        environment = variables | {"ANTHROPIC_BASE_URL": base_url}
        return subprocess.run(command, input=REQUEST, env=environment, check=True, timeout=TIMEOUT, **options).stdout

    assert "used" in output(ullage, "report", ROOT / "docs/sample.jsonl")
    assert DONE in output(*caller, "fitting")
    assert DONE in output(ullage, "run", "--budget", str(BUDGET), "--", *caller)
    serving = [ullage, "proxy", "--budget", str(BUDGET), "--upstream", provider.url]
    with subprocess.Popen(serving, env=variables, **options) as proxy:
        try:
            assert DONE in output(*caller, base_url=proxy.stdout.readline().strip())
        finally:
            proxy.terminate()
    assert [call.tokens <= BUDGET for call in provider.answered] == [True] * 3


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, StreamingProvider() as provider:
        check(Path(sys.argv[1]).absolute(), home, provider)
    print("A plain install works.")
