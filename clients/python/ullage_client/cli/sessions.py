"""`ullage sessions`: the stored sessions."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from ullage_client.cli import options, terminal
from ullage_client.cli.server import Server
from ullage_client.render.sessions import render_session, render_sessions
from ullage_client.status import FINDING, SUCCESS, UsageError
from ullage_protocol.errors import NotFound

# Showing uses session/load, because session/get may append due reminders.
_METHODS = {"list": "session/list", "show": "session/load", "delete": "session/delete", "copy": "session/copy"}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=_METHODS, default="list", help="default: list")
    parser.add_argument(
        "id", metavar="ID", nargs="?", help="the session to show, delete or copy (default for copy: all)"
    )
    parser.add_argument("--to", choices=("files", "postgres"), help="the store to copy to, from the other")
    parser.add_argument("--auto", action="store_true", help="delete all that is kept of agents under ullage")
    parser.add_argument("--all", action="store_true", help="delete that, and every other session too")
    options.add_json(parser)
    options.add_no_daemon(parser)


def run(args: Namespace) -> int:
    if (args.to is None) == (args.action == "copy"):
        raise UsageError("`sessions copy` needs --to, and nothing else takes it.")
    if args.auto or args.all:
        return _delete_many(args)
    if args.action != "copy" and (args.id is None) != (args.action == "list"):
        raise UsageError(f"`sessions {args.action}` {'needs a' if args.id is None else 'takes no'} session ID.")
    params = {} if args.id is None else {"sessionId": args.id}
    params |= {"to": args.to} if args.to else {}
    width, colour = terminal.columns(sys.stdout), terminal.wants_colour()
    with Server(args) as server:
        result = server.call(_METHODS[args.action], params)
        if args.json:
            terminal.print_json(result)
            return SUCCESS
        for problem in result["problems"]:
            place = (problem.get("path") or problem.get("sessionId"), problem.get("line"))
            terminal.tell(f"{':'.join(str(part) for part in place if part) or 'ullage'}: {problem['message']}")
        if args.action == "list":
            print(render_sessions(result["sessions"], width=width, colour=colour))
        elif args.action == "copy":
            print(f"Copied {len(result['copied'])} session(s).")
            return FINDING if result["problems"] else SUCCESS
        elif args.action == "show":
            print(render_session(result, server.call("context/snapshot", params), width=width, colour=colour))
        else:
            print(f"Deleted session {result['sessionId']}.")
    return SUCCESS


def _delete_many(args: Namespace) -> int:
    if args.action != "delete" or args.id is not None:
        raise UsageError("--auto and --all go with `sessions delete`, in place of a session ID.")
    with Server(args) as server:
        listed = server.call("session/list", {})
        # A session that cannot be read is listed only as a problem.
        ids = {each.get("sessionId") or "" for each in (*listed["sessions"], *listed["problems"])} - {""}
        deleted = sorted(each for each in ids if args.all or each.startswith("auto-"))
        for session_id in deleted:
            with suppress(NotFound):  # it may have expired since it was listed
                server.call("session/delete", {"sessionId": session_id})
    if args.json:
        terminal.print_json({"deleted": deleted})
    else:
        print(f"Deleted {len(deleted)} session(s).")
    return SUCCESS
