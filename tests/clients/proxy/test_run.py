"""`ullage run` as the parent of small programs. tests/agents has the real agents."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clients.python.support import ULLAGE, complaint, on_terminal, output, ullage, unix_only
from tests.stand_ins.streaming_provider import DONE, StreamingProvider
from tests.support import TIMEOUT

GUARDED = "guard_appends = 'reject'"
THREE_SDKS = """
import anthropic, openai
from google import genai
hello = [{"role": "user", "content": "Hello"}]
claude = anthropic.Anthropic(api_key="a")
print(claude.messages.create(model="claude-opus-5", max_tokens=9, messages=hello).content[0].text)
print(openai.OpenAI(api_key="o").chat.completions.create(model="gpt-5", messages=hello).choices[0].message.content)
with genai.Client(api_key="g", http_options={"api_version": "v1beta"}) as client:
    print(client.models.generate_content(model="gemini-2.5-pro", contents="Hello").text)
"""
REPORTS_SIGNALS = """
import signal, sys
waited = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
signal.pthread_sigmask(signal.SIG_BLOCK, waited)
print("ready", flush=True)
while (number := signal.sigwait(waited)) != signal.SIGTERM:
    print(signal.Signals(number).name, flush=True)
sys.exit(7)
"""


@pytest.fixture
def run(upstream):
    """The start of a command line that runs a Python program."""
    return ["run", "--upstream", upstream.url, "--", sys.executable, "-c"]


def test_each_sdk_reaches_the_base_url_that_the_user_had_set(upstream, tmp_path):
    with StreamingProvider() as second:
        variables = {
            "ANTHROPIC_BASE_URL": f"{upstream.url}/a",
            "OPENAI_BASE_URL": f"{second.url}/o/v1",
            "GOOGLE_GEMINI_BASE_URL": f"{upstream.url}/g/",
        }
        done = ullage("run", "--", sys.executable, "-c", THREE_SDKS, env=variables, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, f"{DONE}\n" * 3), done.stderr
    assert [call.path for call in upstream.calls + second.calls] == [
        "/a/v1/messages",
        "/g/v1beta/models/gemini-2.5-pro:generateContent",
        "/o/v1/chat/completions",
    ]
    assert "ullage: 3 model calls cost" in done.stderr


def test_the_program_keeps_its_arguments_streams_and_status(run):
    program = "import sys; print(sys.argv[1:], input()); sys.exit(42)"
    done = ullage(*run, program, "--budget", "--", "hook", "--help", input="typed")
    assert (done.returncode, done.stdout) == (42, "['--budget', '--', 'hook', '--help'] typed\n")
    assert "No model call was fitted" in done.stderr


@unix_only
def test_a_program_that_is_killed_or_cannot_start_gives_a_shell_s_status(run, tmp_path):
    assert ullage(*run, "import os; os.kill(os.getpid(), 9)").returncode == 137
    (tmp_path / "notes").touch()
    assert ullage("run", "--", tmp_path / "notes").returncode == 126
    assert ullage("run", "no-such-agent").returncode == 127
    assert "Name the agent" in complaint("run", "--")


@unix_only
def test_signals_are_passed_on(run):
    command = [*ULLAGE, *run, REPORTS_SIGNALS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        assert process.stdout.readline() == "ready\n"
        for number in (signal.SIGINT, signal.SIGHUP):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name}\n"
        process.terminate()
        assert process.wait(TIMEOUT) == 7


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid and bash")
def test_under_a_shell_ctrl_c_arrives_once_and_a_program_can_suspend_itself(run):
    program = "import os, signal; signal.raise_signal(signal.SIGTSTP)\n" + REPORTS_SIGNALS.replace(
        "flush=True)\nsys", "flush=True); os.kill(os.getppid(), signal.SIGTERM)\nsys"
    )
    ours, theirs = os.openpty()
    script = 'set -m; "$@"; echo stopped; fg > /dev/null; echo "status $?"'
    command = ["setsid", "--ctty", "bash", "-c", script, "bash", *ULLAGE, *run, program]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, stderr=theirs, text=True) as shell:
        assert [shell.stdout.readline(), shell.stdout.readline()] == ["stopped\n", "ready\n"]
        os.write(ours, b"\x03")
        assert shell.stdout.read() == "SIGINT\nstatus 7\n"
    os.close(ours)
    os.close(theirs)


@unix_only
def test_on_a_terminal_warnings_wait_until_the_program_has_ended(run):
    program = (
        "import os, urllib.request as web\n"
        "web.urlopen(web.Request(os.environ['OPENAI_BASE_URL'] + '/model/m/invoke', b'{}')); print('ended')"
    )
    assert on_terminal(*run, program).startswith("ended\nullage is sending a request unchanged.")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_daemon_that_the_program_starts_does_not_inherit_the_proxy(upstream):
    nested = ["run", "--", *ULLAGE, "run", "--", *ULLAGE]
    status = json.loads(output(*nested, "call", "daemon/status", env={"OPENAI_BASE_URL": upstream.url}))
    variables = Path(f"/proc/{status['pid']}/environ").read_text().split("\0")
    assert [each for each in variables if each.startswith(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"))] == [
        f"OPENAI_BASE_URL={upstream.url}"
    ]


def test_checking_a_preset_s_name_leaves_no_session(run, home):
    (home / "config.toml").write_text("[presets.careful]\nsections = { Rules = 'Never push.' }")
    output("run", "--preset", "careful", *run[1:], "pass")
    assert json.loads(output("call", "session/list"))["sessions"] == []


@pytest.mark.parametrize(
    ("options", "config", "starts"),
    [
        ("", "", True),
        ("--guard-appends redact", "", False),
        ("", GUARDED, False),
        ("--guard-appends off", GUARDED, True),
    ],
)
def test_a_bypass_is_told_at_the_start_and_a_guard_refuses_it(run, home, options, config, starts):
    (home / "config.toml").write_text(config)
    program = "import sys; print('started', file=sys.stderr)"
    done = ullage("run", *options.split(), *run[1:], program, env={"CLAUDE_CODE_USE_BEDROCK": "1"})
    first, second, *_ = done.stderr.splitlines()
    assert first == "ullage: The environment sets CLAUDE_CODE_USE_BEDROCK, so model calls may bypass ullage."
    assert (done.returncode, second[:22]) == ((0, "started") if starts else (2, "ullage: A guard is set"))
