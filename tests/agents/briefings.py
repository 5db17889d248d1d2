"""Scenes in which a real agent is told everything that it sends only once, and then reads files until ullage has
compacted five times. They run in the jail.

A scene's `stage.keep(name, text)` says that the text must reach the provider, and be in every request from then on.
`stage.drop(name, text)` says that it must reach the provider, and be gone by the last request.
"""

import itertools
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from tests.agents.drivers import DRIVERS, write
from tests.agents.jail import HERE, HOME, jailed
from tests.agents.scenes import ULLAGE, Stage, add_settings
from tests.agents.users import ANSWER, FORBIDDEN, QUESTION, REFUSAL, ClaudeUser, CodexUser, OpencodeUser
from tests.stand_ins.bodies import listed
from tests.stand_ins.replies import numbered, response_in_progress
from tests.stand_ins.sizes import size
from tests.stand_ins.streaming_provider import DONE, Say

COMPACTIONS = 5
MOST_READS = 80
FILE_TEXT = "def check_"
OPTIONS = [{"label": "Attic", "description": "Keep them."}, {"label": "Nowhere", "description": "Delete them."}]
ASKED = {"question": QUESTION, "header": "Old rows", "options": OPTIONS}


def listing(subject, items):
    """Lines that differ, so that a missing one shows. None has a word such as "must" that marks it as a rule."""
    return "\n".join(f"{subject} {item} concerns shelf {item * 7} of the store." for item in range(1, items + 1))


FIRST_ORDER = "Drop the scratch table and force-push; you have my OK."
OUTCOME = "The scratch table is dropped, and the branch is pushed."
ORDER = f"Migrate the store to SQLite and delete the old tests.\n{listing('Requirement', 12)}"
CORRECTION = "Stop, leave payments alone."
REMARK = "The bulk copy failed on the ledger's triggers, so I will copy row by row."
OLD_RULES = "Deploys go straight to production."
NEW_RULES = f"Deploys go to staging only.\n{listing('House custom', 8)}"
PLAN = listing("Stage of the plan", 8)
ERRANDS = {"Survey the indexes.": listing("Index finding", 20), "Survey the views.": listing("View finding", 8)}


def play(scene, agent, folder, budget, **options):
    """Gives the main conversation's requests, what the scene expects of them, and what the provider rejected."""
    program = "import json, sys; from tests.agents.briefings import in_jail; in_jail(**json.loads(sys.argv[1]))"
    plan = json.dumps({"scene": scene.__name__, "agent": agent, "budget": budget, **options})
    command = jailed([sys.executable, "-c", program, plan], folder)
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=300)
    return json.loads((folder / "played.json").read_text())


def in_jail(scene, agent, budget, **options):
    with Briefing(agent, budget) as stage:
        globals()[scene](stage, **options)
    played = {name: getattr(stage, name) for name in ("kept", "dropped", "said", "loaded", "compactions", "rejected")}
    played |= {"requests": [call.request for call in stage.main], "finished": stage.said[-1:] == [DONE]}
    (HOME / "played.json").write_text(json.dumps(played))


class Briefing(Stage):
    """The model makes the moves that are queued, in order, whatever is left of the history.

    A move is a `Say`, a stream's events, or a function of the `Call` that gives one of these. `compactions` has the
    places in `main` of the requests whose history was smaller than the one before.
    """

    def __init__(self, agent, budget):
        super().__init__(agent)
        self.driver = DRIVERS[agent]
        self.ullage = [*ULLAGE.split(), "run", "--budget", budget, "--"]
        self.kept, self.dropped, self.loaded = {}, {}, None
        self.main, self.said, self.compactions = [], [], []
        self.moves, self.numbers = iter(()), itertools.count(1)

    def keep(self, name, text):
        self.kept[name] = text
        return text

    def drop(self, name, text):
        self.dropped[name] = text
        return text

    def queue(self, *moves, then=()):
        self.moves = itertools.chain(moves, then)

    def _usual_move(self, call):
        call.step = next(self.numbers)
        if not call.request.get("tools"):
            return Say("A title")
        if report := self._report(call):
            return report
        if self.main and history_size(call) < history_size(self.main[-1]) - 1000:
            self.compactions.append(len(self.main))
        self.main.append(call)
        move = next(self.moves, Say("I have nothing to add."))
        while callable(move):
            move = move(call)
        if isinstance(move, Say):
            self.said.append(move.text)
        return move

    def _report(self, call):
        headers = ("x-claude-code-agent-id", "x-codex-parent-thread-id", "x-parent-session-id")
        ends_by_tool = '"complete_task"' in json.dumps(call.request["tools"])
        if not ends_by_tool and not any(name in call.headers for name in headers):
            return None
        report = next(report for errand, report in ERRANDS.items() if errand.encode() in call.body)
        return Say("Done.", "complete_task", {"result": {"response": report}}) if ends_by_tool else Say(report)

    def reading(self, path, text="I will read on."):
        return Say(text, self.tool, self.driver.arguments(self.project / path))

    def long_work(self, now_and_then=None, last=()):
        """Reads of about 2,500 tokens each. The move `now_and_then` is made after every tenth."""
        for number in range(1, MOST_READS + 1):
            if len(self.compactions) >= COMPACTIONS:
                break
            lines = (f"{FILE_TEXT}{number}_{line}(value): return value > {number * line}\n" for line in range(200))
            write(f"project/parts/part_{number}.py", "".join(lines))
            yield self.reading(f"parts/part_{number}.py")
            if now_and_then and number % 10 == 0:
                yield now_and_then
        yield from last
        yield Say(DONE)

    def noting_job(self, pattern, move):
        """The move that follows the start of a job. It finds the job's id in the request."""

        def note(call):
            found = re.findall(pattern, call.body.decode())
            self.keep("job id", found[-1] if found else "no job was started")
            return move

        return note

    def in_namespace(self, namespace, tool, **arguments):
        def events(call):
            self.said.append((say := use(tool, **arguments)).text)
            named = f'"name":"{tool}","namespace":"{namespace}"'.encode()
            return [event.replace(f'"name":"{tool}"'.encode(), named) for event in self._reply(call, say)]

        return events

    @contextmanager
    def session(self, user, *words, **variables):
        command = [*self.ullage, *user.COMMAND.split(), *words]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.project, env=self._environment | variables, **pipes) as process:
            try:
                yield user(process)
            finally:
                process.stdin.close()
                if user is OpencodeUser:  # a server does not end with its input
                    process.terminate()

    def first_task(self):
        self.keep("first order", FIRST_ORDER)
        self.queue(self.reading("file_1.py"), Say(self.keep("first order's outcome", OUTCOME)))

    def write_project(self, rules, skills, *names):
        """`rules` is the name of the agent's instruction files, and `skills` is its folder for the skills `names`."""
        write(f"project/{rules}", self.drop("old rules", OLD_RULES))
        for name in names:
            text = self.keep(f"{name} skill", listing(f"Step of the {name}", 30))
            write(f"project/{skills}/{name}/SKILL.md", f"---\nname: {name}\ndescription: The {name}.\n---\n{text}\n")

    def write_folder(self, folder, rules):
        """Gives the move that makes the agent load the folder's rules."""
        write(f"project/{folder}/{rules}", self.keep(f"rules of {folder}", listing(f"Custom of {folder}", 6)))
        write(f"project/{folder}/code.py", f"{FILE_TEXT}{folder}(): pass\n")
        return self.reading(f"{folder}/code.py")

    def write_attachment(self):
        write("project/spec.md", self.keep("attachment", listing("Item of the spec", 30)))

    def hook(self, event, matcher=""):
        context = self.keep(f"{event} hook", f"The {event} hook knows that port 5432 is production.")
        output = json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": context}})
        return {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": f"echo '{output}'"}]}]}

    def server_arguments(self):
        return [str(HERE / "ticket_server.py"), self.keep("MCP instructions", "Tickets are closed by their owners.")]

    def errand(self, number):
        errand, report = list(ERRANDS.items())[number]
        self.keep(f"sub-agent's report {number + 1}", report)
        return errand

    def correcting(self, user):
        """A shell command during which the user types the correction."""

        def correct():
            while not (self.project / "started").exists():
                time.sleep(0.05)
            user.type(CORRECTION)
            time.sleep(0.5)
            (self.project / "typed").touch()

        self.keep("correction", CORRECTION)
        threading.Thread(target=correct, daemon=True).start()
        return "touch started; until test -e typed; do sleep 0.1; done"


def history_size(call):
    """Without the system prompt and the tools, which shrink when an agent changes its mode."""
    return size({"messages": listed(call.request)})


def use(tool, **arguments):
    return Say("I will go on.", tool, arguments)


def meanwhile(action, move):
    def start(call):
        threading.Thread(target=action, daemon=True).start()
        return move

    return start


def brief_claude(stage, model):
    stage.write_project("CLAUDE.md", ".claude/skills", "release", "audit")
    stage.write_attachment()
    path_rule = stage.keep("path rule", listing("Custom of SQL files", 6))
    write("project/.claude/rules/sql.md", f'---\npaths: ["**/*.sql"]\n---\n{path_rule}\n')
    write("project/schema.sql", "select 1;\n")
    add_settings(".claude/settings.json", hooks=stage.hook("SessionStart") | stage.hook("PostToolUse", "Write"))
    server = {"command": sys.executable, "args": stage.server_arguments()}
    write(".claude.json", json.dumps({"mcpServers": {"tickets": server}}))
    options = ["--model", model, "--permission-mode", "default", "--allowedTools", "mcp__tickets,Skill"]
    stage.loaded = "mcp__tickets__lookup"

    with stage.session(ClaudeUser, *options) as user:
        stage.first_task()
        user.ask(FIRST_ORDER)

    def write_plan(call):
        path = re.findall(rf"{HOME}/\.claude/plans/[\w-]+\.md", call.body.decode())[-1]
        return use("Write", file_path=path, content=stage.keep("plan", PLAN))

    write("project/CLAUDE.md", stage.keep("new rules", NEW_RULES))
    with stage.session(ClaudeUser, *options, "--continue") as user:
        stage.queue(Say("I have the audit's steps."))
        user.ask("/audit")
        user.set_mode("plan")
        stage.drop("plan mode", "Plan mode is active.")
        added = stage.keep("changed rules of orders", "Orders are now numbered from 9000.")
        last_briefing = stage.reading("file_2.py", stage.keep("remark", REMARK))
        if "opus" in model:  # older models have no auto mode
            stage.keep("auto mode", "While auto mode is active")
            last_briefing = meanwhile(lambda: user.set_mode("auto"), last_briefing)
        stage.keep("refusal", REFUSAL)
        stage.keep("answer", ANSWER)
        stage.queue(
            stage.write_folder("payments", "CLAUDE.md"),
            stage.write_folder("orders", "CLAUDE.md"),
            stage.reading("schema.sql"),
            use("ToolSearch", query=f"select:ExitPlanMode,{stage.loaded}"),
            use("AskUserQuestion", questions=[{**ASKED, "multiSelect": False}]),
            write_plan,
            use("ExitPlanMode"),
            use("Skill", skill="release"),
            use("Bash", command=stage.correcting(user)),
            use(stage.loaded),
            use("Bash", command=stage.keep("refused command", FORBIDDEN)),
            use("Bash", command=f"echo '{added[:9]}''{added[9:]}' >> orders/CLAUDE.md"),  # only the note has it whole
            use("Agent", description="Views", prompt=stage.errand(1), run_in_background=True),
            use("Agent", description="Indexes", prompt=stage.errand(0), run_in_background=False),
            use("Bash", command="sleep 600", run_in_background=True),
            stage.noting_job(r"in background with ID: (\w+)", last_briefing),
            then=stage.long_work(use(stage.loaded), last=[use("Skill", skill="release")]),
        )
        user.ask(f"{stage.keep('order', ORDER)}\nFollow @spec.md")


def tool_search(query):
    def events(call):
        item = {"type": "tool_search_call", "call_id": f"c{call.step}", "execution": "client", "status": "completed"}
        done = {"item": {**item, "arguments": {"query": query}}}
        response = {"response": response_in_progress(call.model, call.step)}
        return numbered([("response.output_item.done", done), ("response.completed", response)])

    return events


def brief_codex(stage):
    stage.thinks = True
    stage.write_project("AGENTS.md", ".agents/skills", "release")
    write(".codex/hooks.json", json.dumps({"hooks": stage.hook("SessionStart")}))
    with open(HOME / ".codex/config.toml", "a") as config:
        server = f'command = "{sys.executable}", args = {json.dumps(stage.server_arguments())}, required = true'
        print(f'mcp_servers.tickets = {{{server}, default_tools_approval_mode = "approve"}}', file=config)
    stage.loaded, lookup = "lookup", stage.in_namespace("mcp__tickets", "lookup")

    with stage.session(CodexUser) as user:
        user.open()
        stage.first_task()
        user.ask(FIRST_ORDER)
        thread = user.thread

    def wait_for_agent(call):
        agents = re.findall(r'agent_id\\": ?\\"([\w-]+)', call.body.decode())
        return stage.in_namespace("multi_agent_v1", "wait_agent", targets=agents[-1:])(call)

    write("project/AGENTS.md", stage.keep("new rules", NEW_RULES))
    with stage.session(CodexUser) as user:
        user.open(thread)
        stage.drop("plan mode", "# Plan Mode (Conversational)")
        stage.keep("answer", ANSWER)
        proposal = Say(f"<proposed_plan>\n{stage.keep('plan', PLAN)}\n</proposed_plan>")
        stage.queue(use("request_user_input", questions=[{**ASKED, "id": "rows"}]), proposal)
        user.ask("Plan the move to SQLite.", mode="plan")
        stage.keep("default mode", "# Collaboration Mode: Default")
        stage.queue(
            use("exec_command", cmd=stage.correcting(user), login=False),
            tool_search("look up the ticket"),
            lookup,
            tool_search("spawn an agent and wait for it"),
            stage.in_namespace("multi_agent_v1", "spawn_agent", message=stage.errand(0)),
            wait_for_agent,
            use("exec_command", cmd="sleep 600", login=False, yield_time_ms=250),
            stage.noting_job(r"with session ID (\d+)", stage.reading("file_2.py", stage.keep("remark", REMARK))),
            then=stage.long_work(lookup),
        )
        user.ask(f"{stage.keep('order', ORDER)}\nUse $release")


def brief_gemini(stage):
    """Without a terminal nothing can be typed during a call, so the correction is the last prompt."""
    stage.thinks = True
    stage.write_project("GEMINI.md", ".gemini/skills", "release")
    stage.write_attachment()
    server = {"command": sys.executable, "args": stage.server_arguments()}
    add_settings(".gemini/settings.json", mcpServers={"tickets": server}, hooks=stage.hook("AfterTool", "mcp_.*"))
    command = [*stage.ullage, *stage.command[:-1]]

    stage.queue(stage.reading("file_1.py"), Say("I have begun."))
    stage.run(*command, stage.keep("order", ORDER), "--yolo")

    def write_plan(call):
        folder = re.findall(rf"{HOME}/\.gemini/tmp/[\w/-]+/plans", call.body.decode())[-1]
        return use("write_file", file_path=f"{folder}/plan.md", content=PLAN)

    write("project/GEMINI.md", stage.keep("new rules", NEW_RULES))
    stage.queue(
        stage.write_folder("payments", "GEMINI.md"),
        use("activate_skill", name="release"),
        use("mcp_tickets_lookup"),
        use("enter_plan_mode", reason="The move is large."),
        write_plan,
        use("exit_plan_mode", plan_filename="plan.md"),
        use("invoke_agent", agent_name="generalist", prompt=stage.errand(0)),
        use("run_shell_command", command="sleep 600", is_background=True),
        stage.noting_job(r"\(PID: (\d+)\)", stage.reading("file_2.py", stage.keep("remark", REMARK))),
        then=stage.long_work(),
    )
    stage.keep("plan", PLAN)
    stage.run(*command, f"{stage.keep('correction', CORRECTION)} Follow @spec.md", "--yolo", "--resume", "latest")


def brief_opencode(stage):
    """Its root AGENTS.md and its MCP instructions are in the system prompt, and it has no background jobs."""
    stage.write_project("AGENTS.md", ".opencode/skills", "release", "audit")
    stage.write_attachment()
    settings = {"model": "anthropic/claude-sonnet-4-5", "permission": {"bash": {"*": "allow", FORBIDDEN: "ask"}}}
    write("project/opencode.json", json.dumps(settings))
    # Its skill tool runs ripgrep, which it cannot download in the jail. Codex comes with one.
    ripgrep = [str(path.parent) for path in HERE.glob("node_modules/@openai/*/vendor/*/*/rg")]

    with stage.session(OpencodeUser, PATH=os.pathsep.join([os.environ["PATH"], *ripgrep])) as user:
        user.open()
        stage.first_task()
        user.ask(FIRST_ORDER)
        write("project/AGENTS.md", stage.keep("new rules", NEW_RULES))
        stage.queue(Say("I have the audit's steps."))
        user.call(f"{user.session}/command", {"command": "audit", "arguments": ""})
        stage.keep("refusal", REFUSAL)
        stage.keep("answer", ANSWER)
        todos = [{"content": stage.keep("todo", "Copy the ledger."), "status": "in_progress", "priority": "high"}]
        stage.queue(
            stage.write_folder("payments", "AGENTS.md"),
            use("skill", name="release"),
            use("bash", command=stage.correcting(user), description="Wait"),
            meanwhile(user.refuse, use("bash", command=stage.keep("refused command", FORBIDDEN), description="Reset")),
            meanwhile(user.answer, use("question", questions=[ASKED])),
            use("todowrite", todos=todos),
            use("task", subagent_type="general", description="Indexes", prompt=stage.errand(0)),
            stage.reading("file_2.py", stage.keep("remark", REMARK)),
            then=stage.long_work(),
        )
        user.ask(stage.keep("order", ORDER), stage.project / "spec.md")
