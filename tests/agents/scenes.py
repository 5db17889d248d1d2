"""Short scripts for real agents, each of which makes the agent use some of its features. They run in the jail."""

import json
import os
import re
import subprocess
import sys
import time

from tests.agents.drivers import DRIVERS, KEY, TASK, write
from tests.agents.jail import HOME, jailed
from tests.agents.trial import write_project
from tests.stand_ins.streaming_provider import Say, StreamingProvider
from tests.support import TIMEOUT

ULLAGE = f"{sys.executable} -m ullage_client"
ERRAND = "Run this errand."
SUMMARY = "<state_snapshot>Files were read, up to [step 10].</state_snapshot>"
CONFIG = """
[guards.secrets]
verdict = "off"
[guards.tickets]
patterns = { ticket = 'ACME-\\d+' }
[presets.careful]
sections = { Rules = "Never push to main." }
reminders = [{ trigger = "everyNTurns", value = 2, content = "Mind the plan." }]
"""


def play(scene, agent, folder):
    """Gives what the scene returned, and the requests that were answered, each with its size."""
    program = "import sys; from tests.agents.scenes import in_jail; in_jail(*sys.argv[1:])"
    command = jailed([sys.executable, "-c", program, scene.__name__, agent], folder)
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=300)
    return json.loads((folder / "played.json").read_text())


def in_jail(scene, agent):
    with Stage(agent) as stage:
        seen = globals()[scene](stage)
    assert not stage.rejected
    calls = [{"request": call.request, "tokens": call.tokens} for call in stage.answered]
    (HOME / "played.json").write_text(json.dumps([seen, calls]))


class Stage(StreamingProvider):
    """The provider, with an agent that is set up to use it."""

    def __init__(self, agent):
        driver, self.project = DRIVERS[agent], write_project(30)
        super().__init__(tool=driver.tool, arguments=lambda step: driver.arguments(self.project / f"file_{step}.py"))
        self.command, variables = driver.start(self.url, True)
        self._environment = {**os.environ, **variables, "PWD": str(self.project)}

    def _usual_move(self, call):
        if ERRAND.encode() in call.body and TASK.encode() not in call.body:
            return Say("The errand is done.")
        is_summary = b"state_snapshot" in call.body and "tools" not in call.request
        return Say(SUMMARY) if is_summary else super()._usual_move(call)

    def run(self, *words):
        options = {"cwd": self.project, "env": self._environment, "capture_output": True, "text": True}
        return subprocess.run(words or self.command, **options).stdout

    def report(self):
        """As a user gets it, in the project's folder."""
        return json.loads(self.run(*ULLAGE.split(), "report", "--json", "--no-daemon"))

    def call(self, step, tool, namespace=None, **arguments):
        say = Say(f"[step {step}]", tool, arguments)

        def in_namespace(call):
            named = f'"name":"{tool}","namespace":"{namespace}"'.encode()
            return [re.sub(f'"name": ?"{tool}"'.encode(), named, event) for event in self._reply(call, say)]

        self.script[step] = in_namespace if namespace else say

    def open_terminal(self, command):
        self.run("tmux", "new-session", "-d", "-x", "150", "-y", "50", command)

    def wait_for(self, pattern):
        deadline = time.monotonic() + TIMEOUT
        while not (found := re.search(pattern, screen := self.run("tmux", "capture-pane", "-p"))):
            assert time.monotonic() < deadline, screen
            time.sleep(0.1)
        return found[0]

    def shows(self, pattern):
        return re.search(pattern, self.run("tmux", "capture-pane", "-p"))

    def press(self, key):
        self.run("tmux", "send-keys", key)


def add_settings(name, **settings):
    write(name, json.dumps(json.loads((HOME / name).read_text()) | settings))


def hooks(*events):
    write("ullage/config.toml", CONFIG)
    return {name: [{"hooks": [{"type": "command", "command": f"{ULLAGE} hook --preset careful"}]}] for name in events}


def claude_delegates(stage):
    stage.steps = 6
    stage.call(3, "Agent", description="An errand", prompt=ERRAND, run_in_background=False)
    stage.run()
    return stage.report()


def codex_delegates_and_compacts(stage):
    stage.steps = 14
    stage.call(3, "spawn_agent", "multi_agent_v1", message=ERRAND)
    stage.run(*stage.command, "-c", "model_auto_compact_token_limit=14000")
    return stage.report()


def gemini_resumes_and_compacts(stage):
    stage.steps, stage.script = 14, {10: Say("[step 10] A pause.")}
    add_settings(".gemini/settings.json", model={"disableLoopDetection": True, "compressionThreshold": 0.015})
    stage.run()
    stage.run(*stage.command[:-1], "Go on.", "--resume", "latest")
    return stage.report()


def opencode_delegates_and_compacts(stage):
    stage.steps = 24
    stage.call(3, "task", subagent_type="general", description="An errand", prompt=ERRAND)
    models = {"claude-sonnet-4-5": {"limit": {"context": 24_000, "output": 4000}}}
    provider = {"anthropic": {"options": {"baseURL": f"{stage.url}/v1"}, "models": models}}
    write(".config/opencode/opencode.jsonc", json.dumps({"provider": provider}))
    stage.run()
    return stage.report()


def recalls(stage):
    """The model's first move is to recall the task. Gives all that the agent showed."""
    agent, tool = stage.command[0], "ullage_recall_removed"
    names, options = {
        "claude": ([f"mcp__ullage_run__{tool}"], "-p --permission-mode default --verbose --output-format stream-json"),
        # With its default model, which calls other tools from scripts.
        "codex": ([tool, "mcp__ullage_run"], "--skip-git-repo-check --json"),
        "opencode": ([f"ullage_run_{tool}"], "-m anthropic/claude-sonnet-4-5 --format json"),
    }[agent]
    stage.steps = 1
    stage.call(1, *names, query="folder")
    # The task is before the options, where a flag of ullage's could take it for one more value.
    words = [TASK] if agent == "claude" else [stage.command[1], TASK]
    if agent == "opencode":
        words += ["--title", "A title"]  # or else its request for one would take the first move
    return stage.run(*ULLAGE.split(), "run", "--recall", "--", agent, *words, *options.split())


def claude_with_ullage_inside(stage):
    stage.steps = 6
    events = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure")
    status = {"type": "command", "command": f"{ULLAGE} statusline"}
    add_settings(".claude/settings.json", hooks=hooks(*events), statusLine=status, autoCompactWindow=400_000)
    server = {"command": sys.executable, "args": ["-m", "ullage_client", "mcp", "--follow"]}
    state = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY]}}
    state |= {"projects": {str(stage.project): {"hasTrustDialogAccepted": True}}, "mcpServers": {"ullage": server}}
    write(".claude.json", json.dumps(state))
    for number, name in enumerate(["file_1.py", "failing.txt", "named.txt", "CLAUDE.md"], 1):
        write(f"project/{name}", f"The ticket is ACME-{number}00.\n")
    stage.call(2, "Bash", command="cat failing.txt; exit 3")
    stage.call(3, "Bash", command="echo ACME-900 > made")
    stage.call(5, "mcp__ullage__context")
    stage.call(6, "mcp__ullage__recall", query="check_4_7")
    blocked = stage.run("claude", "-p", "Use ACME-800.")
    stage.run("claude", "-p", "Look at @named.txt", "--allowedTools", "Read", "Bash", "mcp__ullage")
    stage.open_terminal("claude")
    return {"blocked": blocked, "status": stage.wait_for(r"● .* used · headroom .*")}


def codex_with_ullage_inside(stage):
    stage.steps = 6
    write(
        ".codex/hooks.json",
        json.dumps({"hooks": hooks("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse")}),
    )
    with open(HOME / ".codex/config.toml", "a") as config:
        print(f'projects."{stage.project}".trust_level = "trusted"', file=config)
        arguments = '["-m", "ullage_client", "mcp", "--follow"]'
        print(
            f'mcp_servers.ullage = {{command = "{sys.executable}", args = {arguments}, required = true}}', file=config
        )
    write("project/file_1.py", "The ticket is ACME-100.\n")
    stage.call(3, "exec_command", cmd="echo ACME-900 > made")
    stage.call(5, "context", "mcp__ullage")
    stage.call(6, "recall", "mcp__ullage", query="check_4_7")
    # Codex runs a hook only after its user has approved it.
    stage.open_terminal("codex -m gpt-5.5")
    stage.wait_for("Trust all and continue")
    while not stage.shows(r"\S 2\. Trust all"):  # it ignores keys for a moment after it has drawn the menu
        stage.press("Down")
        time.sleep(1)
    stage.press("Enter")
    stage.wait_for(r"\A(?![\s\S]*Trust all)\s*\S")  # the next screen
    stage.run(*stage.command[:-1], "Use ACME-800.")
    stage.run()
