"""`ullage hook`: one event of Claude Code's or Codex's on stdin, and the reply on stdout."""

import threading
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from ullage_client.claude_code.event import Event
from ullage_client.claude_code.guarding import guard
from ullage_client.claude_code.reminding import remind
from ullage_client.claude_code.reply import Reply
from ullage_client.cli import options, terminal
from ullage_client.cli.inputs import STDIN, read_bytes
from ullage_client.cli.server import Server
from ullage_client.status import SUCCESS, UsageError, explain


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 3600:
        raise ArgumentTypeError(f"{text!r} is not a number of seconds, above 0 and up to 3600")
    return float(text)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--preset", metavar="NAME", help="give each conversation this preset's sections and reminders")
    parser.add_argument("--timeout", metavar="SECONDS", type=_seconds, default=25, help="then give up (default: 25)")
    options.add_no_daemon(parser)


def run(args: Namespace) -> int:
    event = Event(read_bytes(STDIN))
    if not isinstance(name := event.get("hook_event_name"), str):
        raise UsageError("The event has no hook_event_name.")
    reply = Reply(name, for_codex=event.is_from_codex)
    # A thread that can be abandoned, whether it is stuck starting the server or waiting for it.
    worker = threading.Thread(target=_answer, args=(event, reply, args), name="ullage-hook", daemon=True)
    worker.start()
    worker.join(args.timeout)
    if worker.is_alive():
        reply.tell_user(_failure(f"The server did not answer in {args.timeout:g} s."))
    if answer := reply.to_json():
        terminal.print_json(answer, compact=True)
    return SUCCESS


def show_failure(message: str) -> None:
    reply = Reply()
    reply.tell_user(_failure(message))
    terminal.print_json(reply.to_json(), compact=True)


def _answer(event: Event, reply: Reply, args: Namespace) -> None:
    try:
        with Server(args) as server:
            guard(server.call, event, reply)
            remind(server.call, event, reply, args.preset)
    except Exception as error:
        reply.tell_user(_failure(explain(error)))


def _failure(cause: str) -> str:
    return f"The hook failed, and the agent carries on. {cause}"
