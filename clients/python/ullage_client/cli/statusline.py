"""`ullage statusline`: the gauge, for the conversation that Claude Code names on stdin."""

import os
from argparse import ArgumentParser, Namespace

from ullage_client.claude_code.event import Event
from ullage_client.cli import options
from ullage_client.cli.inputs import STDIN, read_bytes
from ullage_client.cli.server import Server
from ullage_client.connection import Json
from ullage_client.render.snapshot import render_snapshot
from ullage_client.render.text import clean
from ullage_client.status import SUCCESS


def configure(parser: ArgumentParser) -> None:
    options.add_display(parser, full="one row for each figure")
    options.add_no_daemon(parser)
    options.add_settings(parser)


def run(args: Namespace) -> int:
    event = Event(read_bytes(STDIN))
    path = event.transcript()
    # A conversation that is not being saved has only its last call's usage to go by.
    usage = event.get("context_window", "current_usage")
    last_call = [{"role": "assistant", "content": [], "usage": usage}] if usage else []
    source: Json = {"path": path} if path else {"request": last_call, "format": "pi"}  # pi's replies hold their usage
    settings = {"model": event.get("model", "id"), **event.window(), **options.settings(args)}
    with Server(args) as server:
        snapshot = server.call("context/snapshot", {**source, **settings})
    snapshot["modelName"] = args.model or event.get("model", "display_name") or snapshot["modelName"]
    # Claude Code reads a pipe, and shows its colours.
    print(render_snapshot(snapshot, **options.display(args) | {"colour": not os.environ.get("NO_COLOR")}))
    return SUCCESS


def show_failure(message: str) -> None:
    """On stdout, because Claude Code shows nothing else."""
    print(f"ullage: {clean(message)}")
