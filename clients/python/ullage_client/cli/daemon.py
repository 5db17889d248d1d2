"""`ullage daemon`: the warm daemon's status, or its end. Neither starts one."""

from argparse import ArgumentParser, Namespace

from ullage_client.cli import options, terminal
from ullage_client.connection import Json
from ullage_client.render.text import clean
from ullage_client.status import SUCCESS
from ullage_client.warm_daemon import ask_if_running
from ullage_protocol import locations


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("status", "stop"), default="status", help="default: status")
    options.add_json(parser)


def run(args: Namespace) -> int:
    result = ask_if_running(f"daemon/{args.action}")
    if args.json:
        terminal.print_json(result)
    elif result is None:
        print("The daemon is not running.")
    elif args.action == "stop":
        print(f"Stopped the daemon (pid {result['pid']}).")
    else:
        _print_status(result)
    return SUCCESS


def _print_status(status: Json) -> None:
    minutes, seconds = divmod(int(status["uptimeSeconds"]), 60)
    outdated = "" if status["build"] == locations.build_id() else " (outdated; the next command replaces it)"
    rows = {
        "Build": status["build"] + outdated,
        "Uptime": f"{minutes // 60}:{minutes % 60:02}:{seconds:02}",
        "Hot sessions": str(status["hotSessions"]),
        "Store": status["store"],
        "Config": status["config"],
        "Socket": locations.socket_path(),
    }
    print(f"The daemon is running (pid {status['pid']}).")
    for label, value in rows.items():
        print(f"  {label:<14}{clean(value)}")
