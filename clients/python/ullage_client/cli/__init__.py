"""The `ullage` command.

Each command is a module with `configure(parser)` and `run(args) -> exit status`. Only the one that runs is imported.
"""

import argparse
import gc
import sys
from importlib import import_module
from typing import NoReturn

from ullage_client.cli import terminal
from ullage_client.status import BROKEN_PIPE, FAILURE, FINDING, INTERRUPTED, SUCCESS, UsageError, explain
from ullage_protocol import VERSION
from ullage_protocol.errors import CannotFit, Tripwire

COMMANDS = {
    "run": "Run an agent, and fit each of its requests into a budget.",
    "proxy": "Fit the requests that are sent to a local port, and forward them.",
    "report": "Show what fills the context window, what it cost, and what to do about it.",
    "seen": "Show what the model sees of an agent under ullage, and what has gone.",
    "replay": "Show what ullage would have sent and saved in a conversation.",
    "snapshot": "Show how full the context window is, in one line.",
    "count": "Count the tokens of a conversation or a text.",
    "fit": "Print a conversation as a valid request within a budget.",
    "lint": "List what a provider would reject, or repair it.",
    "guard": "Check text for secrets and other findings, or redact them.",
    "sessions": "List, show, delete or copy stored sessions.",
    "newest": "Print the path of this folder's newest transcript.",
    "render": "Print a stored report or snapshot as text.",
    "call": "Call any method of the server.",
    "serve": "Run the server on stdin and stdout.",
    "mcp": "Offer the context and recall tools to an MCP host.",
    "statusline": "Draw Claude Code's status line.",
    "hook": "Answer a Claude Code hook: guards, reminders and sections.",
    "worker": "Run queued sub-agents, until stopped.",
    "daemon": "Show or stop the warm daemon.",
}
# Claude Code runs these. To it, status 2 means "block the user", so they have `show_failure(message)` and exit with 0.
_HOSTED = ("hook", "statusline")


class _HostedParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def main() -> int:
    gc.freeze()  # Spares a short process from collecting its own imports, at exit above all.
    terminal.prepare()
    argv = sys.argv[1:]
    name = next((word for word in argv if word in COMMANDS), None)
    if name in _HOSTED:  # Put first, so that its own parser sees even a misplaced option.
        argv.insert(0, argv.pop(argv.index(name)))
    try:
        try:
            return _run(argv)
        finally:
            terminal.flush()
    except BrokenPipeError:
        return BROKEN_PIPE
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if name in _HOSTED:
            import_module(f"{__name__}.{name}").show_failure(explain(error))
            return SUCCESS
        terminal.tell(f"ullage: {explain(error)}")
        return FINDING if isinstance(error, Tripwire | CannotFit) else FAILURE


def _run(argv: list[str]) -> int:
    name, arguments = (argv[0], argv[1:]) if argv and argv[0] in COMMANDS else _choose_command(argv)
    command = import_module(f"{__name__}.{name}")
    if name == "serve":  # The server parses its own options.
        args = argparse.Namespace(server_options=arguments)
    else:
        parser = (_HostedParser if name in _HOSTED else argparse.ArgumentParser)(
            f"ullage {name}", description=COMMANDS[name], formatter_class=_help_formatter, allow_abbrev=False
        )
        command.configure(parser)
        # The options that follow an agent's name are the agent's.
        args = parser.parse_args(arguments) if name == "run" else parser.parse_intermixed_args(arguments)
    status: int = command.run(args)
    return status


def _choose_command(argv: list[str]) -> tuple[str, list[str]]:
    """Deals with what may stand before a command's name."""
    parser = argparse.ArgumentParser(
        "ullage",
        usage="ullage COMMAND [options]",
        description="How full an AI agent's context window is, and what filled it.\n\ncommands:\n"
        + "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items()),
        epilog="`ullage COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"ullage {VERSION}")
    parser.add_argument("--no-daemon", action="store_true", help="use a private server, not the warm daemon")
    parser.add_argument("command", metavar="COMMAND", nargs="?", choices=COMMANDS, help=argparse.SUPPRESS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.command is None:
        parser.exit(FAILURE, parser.format_help())
    return args.command, ["--no-daemon", *args.arguments] if args.no_daemon else args.arguments


def _help_formatter(prog: str) -> argparse.HelpFormatter:
    # Without a width, argparse imports shutil and its compression modules to find one.
    return argparse.HelpFormatter(prog, max_help_position=30, width=min(terminal.columns(sys.stdout), 100) - 2)
