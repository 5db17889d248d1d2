"""`ullage run`: runs an agent behind a proxy of its own."""

import os
import shutil
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from collections import Counter
from functools import cache

from ullage_client.cli import proxying
from ullage_client.cli.server import Server
from ullage_client.proxy import agents, child
from ullage_client.proxy.agents.launch import Launch
from ullage_client.proxy.savings import Savings
from ullage_client.status import CANNOT_START, NOT_FOUND, UsageError, explain
from ullage_client.warm_daemon import saved_base_urls


def configure(parser: ArgumentParser) -> None:
    parser.usage = "ullage run [options] -- COMMAND..."
    parser.add_argument("command", metavar="COMMAND", nargs=REMAINDER, help="the agent, and its arguments")
    parser.add_argument("--upstream", metavar="URL", help="the provider's base URL (default: the agent's own)")
    proxying.add_options(parser)


def _tell_of_bypasses(args: Namespace, bypasses: list[str]) -> None:
    for bypass in bypasses:
        proxying.tell(bypass)
    if bypasses and _has_guard(args):
        raise UsageError(
            "A guard is set, and could not check those calls. To run without it, pass --guard-appends off."
        )


def _has_guard(args: Namespace) -> bool:
    if args.guard_appends:
        return bool(args.guard_appends != "off")
    with Server(args) as server:
        return bool(server.call("daemon/status")["guardsAppends"])


def run(args: Namespace) -> int:
    words = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not words:
        raise UsageError("Name the agent to run, as in: ullage run -- claude")
    if not (program := shutil.which(words[0])):
        is_file = os.sep in words[0] and os.path.exists(words[0])
        proxying.tell(f"{words[0]}: {'not executable' if is_file else 'command not found'}")
        return CANNOT_START if is_file else NOT_FOUND
    savings = Savings()
    proxy = proxying.make_proxy(args, savings)
    launch = Launch([program, *words[1:]], cache(proxy.route), args.upstream, offers_recall=bool(args.recall))
    agents.set_up(launch)
    _tell_of_bypasses(args, launch.bypasses)
    proxy.network_variables = launch.network

    # On a terminal, a warning would land in the middle of the agent's screen, so it waits for the end.
    held: Counter[str] = Counter()
    proxying.send_warnings_to((lambda warning: held.update([warning])) if sys.stderr.isatty() else proxying.tell)
    with proxy:
        try:
            status = child.run(launch.command, {**os.environ, **launch.variables, **saved_base_urls(launch.variables)})
        except OSError as error:
            proxying.tell(explain(error))
            return CANNOT_START
    for warning, times in held.items():
        proxying.tell(warning if times == 1 else f"{warning} ({times} times)")
    for line in savings.lines():
        proxying.tell(line)
    return status
