"""One real agent on one long task, against the stand-in provider. Both run in the jail.

    python -m tests.agents.trial claude FOLDER --steps 300 --window 80000 [--bare] [-- OPTIONS OF ULLAGE RUN]

FOLDER becomes the agent's HOME. It gets the agent's own logs, `requests.jsonl.gz` with what the provider received, and
`outcome.json`.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.agents.drivers import DRIVERS, KEY
from tests.agents.jail import HOME, jailed
from tests.stand_ins.streaming_provider import DONE, StreamingProvider

FILE_LINES = 60


def run_trial(agent, folder, *, steps, window=10**7, bare=False, configured=False, look_at=0, threshold=0, options=()):
    """`bare` leaves ullage out. `configured` names the provider in the agent's settings, and not in a variable.

    At the step `look_at`, the model waits while a user looks at the status line, the report and `ullage seen`.
    """
    plan = {
        "agent": agent,
        "steps": steps,
        "window": window,
        "bare": bare,
        "configured": configured,
        "threshold": threshold,
    }
    folder.mkdir(parents=True, exist_ok=True)
    program = "import json, sys; from tests.agents.trial import in_jail; in_jail(**json.loads(sys.argv[1]))"
    command = [sys.executable, "-c", program, json.dumps({**plan, "look_at": look_at, "options": options})]
    subprocess.run(jailed(command, folder), stdin=subprocess.DEVNULL, check=True, timeout=120 + 5 * steps)
    return json.loads((folder / "outcome.json").read_text())


def in_jail(agent, steps, window, bare, configured, threshold, look_at, options):
    driver, project = DRIVERS[agent], write_project(steps)
    with StreamingProvider(steps, window, tool=driver.tool) as provider:
        provider.arguments = lambda step: driver.arguments(project / f"file_{step}.py")
        shown = {}
        provider.script[look_at] = lambda call: shown.update(look(project))
        command, variables = driver.start(provider.url, configured)
        if threshold:
            variables |= {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": str(threshold + 33_000)}
            command += ["-c", f"model_auto_compact_token_limit={threshold}"] if agent == "codex" else []
        settings = {path: path.read_bytes() for path in HOME.rglob("*") if path.is_file()}
        ullage = [] if bare else [sys.executable, "-m", "ullage_client", "run", *options, "--"]
        environment = {**os.environ, **variables, "PWD": str(project)}
        done = subprocess.run([*ullage, *command], cwd=project, env=environment, capture_output=True, text=True)
    with gzip.open(HOME / "requests.jsonl.gz", "wt", compresslevel=1) as log:
        for call in provider.calls:
            record = {"method": call.method, "path": call.path, "headers": dict(call.headers), "body": call.request}
            print(json.dumps({**record, "standInTokens": call.tokens}), file=log)
    outcome = {
        "status": done.returncode,
        "finished": DONE in done.stdout,
        "steps": max((call.step for call in provider.answered), default=1) - 1,
        "calls": len(provider.answered),
        "rejected": provider.rejected,
        "overflows": len(provider.overflows),
        "peak": max((call.tokens for call in provider.answered), default=0),
        "compactions": compactions(provider.answered),
        "tokens": sum(call.tokens for call in provider.answered),
        "bill": round(provider.bill.total),
        "keyArrived": all(KEY in str(call.headers) for call in provider.answered),
        "edited": [str(path) for path, content in settings.items() if path.read_bytes() != content],
        "stderr": done.stderr[-1000:],
        "shown": shown,
    }
    (HOME / "outcome.json").write_text(json.dumps(outcome, indent=2))


def look(project):
    def ullage(*words, given=""):
        command = [sys.executable, "-m", "ullage_client", *words]
        environment = {**os.environ, "NO_COLOR": "1", "COLUMNS": "110"}
        done = subprocess.run(command, cwd=project, env=environment, input=given, capture_output=True, text=True)
        return done.stdout or done.stderr

    event = json.dumps({"transcript_path": ullage("newest").strip()})
    return {"statusline": ullage("statusline", given=event), "report": ullage("report"), "seen": ullage("seen")}


def write_project(files):
    project = HOME / "project"
    project.mkdir()
    for number in range(1, files + 1):
        lines = (f"def check_{number}_{line}(value): return value > {number * line}\n" for line in range(FILE_LINES))
        (project / f"file_{number}.py").write_text("".join(lines))
    return project


def compactions(calls):
    """How often a step's request was smaller than the one before, whether ullage or the agent made it so."""
    largest = {}
    for call in calls:
        largest[call.step] = max(call.tokens, largest.get(call.step, 0))
    return sum(1 for step, tokens in largest.items() if tokens < largest.get(step - 1, 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("agent", choices=DRIVERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("options", nargs="*")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--window", type=int, default=10**7)
    parser.add_argument("--look-at", metavar="STEP", type=int, default=0, help="record what a user sees there")
    parser.add_argument("--threshold", type=int, default=0, help="at which Claude Code or Codex compacts by itself")
    parser.add_argument("--bare", action="store_true", help="without ullage")
    parser.add_argument("--configured", action="store_true", help="name the provider in the agent's settings")
    print(json.dumps(run_trial(**vars(parser.parse_intermixed_args())), indent=2))


if __name__ == "__main__":
    main()
