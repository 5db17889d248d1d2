"""What the tests of both editors put on disk."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

from tests.support import ROOT, user

SAMPLE = ROOT / "docs/sample.jsonl"
# Each is active in one of the places where the editors show text.
MARKUP = "<b>bold</b> &amp; %{1+1} $(zap)"
HIDDEN_TEXT_ON_LINE_3 = "# Rules\n\nBe kind." + "".join(chr(0xE0000 + ord(letter)) for letter in "or not") + "\n"


def install_program(folder):
    """An `ullage` that notes the process id of each server, so that a test can end it."""
    path = folder / "ullage"
    path.write_text(
        "#!/bin/sh\n"
        f'[ "$1" = serve ] && echo $$ > {shlex.quote(str(folder / "server.pid"))}\n'
        f'ULLAGE_NO_DAEMON=1 exec {shlex.quote(sys.executable)} -m ullage_client "$@"\n'
    )
    path.chmod(0o755)
    return path


def start_transcript(project, name):
    """A copy of the sample, where pi would keep it for this project."""
    folder = Path.home() / ".pi/agent/sessions" / f"--{re.sub('^/', '', str(project)).replace('/', '-')}--"
    folder.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copyfile(SAMPLE, folder / name))


def append_reply(transcript, total_tokens):
    last = json.loads(transcript.read_text().splitlines()[-1])
    question = {"type": "message", "id": last["id"] + "q", "parentId": last["id"], "message": user("Go on.")}
    usage = {"input": total_tokens - 20, "output": 20, "cacheRead": 0, "cacheWrite": 0}
    reply = {
        **question,
        "id": last["id"] + "r",
        "parentId": question["id"],
        "message": {**last["message"], "usage": usage},
    }
    with transcript.open("a") as file:
        file.write(f"{json.dumps(question)}\n{json.dumps(reply)}\n")


def write_request_with_markup(path):
    path.write_text(json.dumps({"model": MARKUP, "messages": [user(MARKUP)]}))
    return path
