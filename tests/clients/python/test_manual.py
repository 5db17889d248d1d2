import re
import subprocess
import sys

from tests.clients.python.support import output
from tests.support import ROOT
from ullage_client.cli import COMMANDS


def test_the_examples_in_the_manual_run(tmp_path, transcript):
    transcript.rename(tmp_path / "session.jsonl")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        done = subprocess.run([sys.executable, "-W", "error", "-c", example], cwd=tmp_path, capture_output=True)
        assert (done.returncode, done.stderr.decode()) == (0, ""), example


def test_the_manual_has_every_command_and_option():
    manual = (ROOT / "docs/cli.md").read_text("utf-8")
    for command in COMMANDS:
        assert f"`ullage {command}" in manual
    for command in COMMANDS.keys() - {"serve"}:
        for option in set(re.findall(r"--[a-z-]+", output(command, "--help"))):
            assert option in manual
