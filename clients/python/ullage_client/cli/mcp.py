"""`ullage mcp`: an MCP server on stdio, bound to one conversation."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

from ullage_client.cli import options
from ullage_client.cli.inputs import newest_transcript, open_source
from ullage_client.cli.server import Server
from ullage_client.connection import Json
from ullage_client.status import SUCCESS, UsageError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", nargs="?", help="a transcript or saved request (default: this folder's newest)"
    )
    parser.add_argument("--session", metavar="ID", help="a stored session, in place of FILE")
    parser.add_argument("--follow", action="store_true", help="take this folder's newest transcript anew at each call")
    options.add_no_daemon(parser)
    options.add_settings(parser)


def run(args: Namespace) -> int:
    conversation = _conversation(args)
    if find_spec("mcp") is None:
        raise UsageError("`ullage mcp` needs an extra. In ullage's folder, run: pip install '.[mcp]'")
    from ullage_client.mcp_server.tools import build_server

    def ask(method: str, params: Json) -> Json:
        # A connection for each call, so that the daemon may idle out or be upgraded under a long-lived host.
        with Server(args) as server:
            return server.call(method, {**params, **conversation()})

    build_server(ask, options.settings(args)).run("stdio")
    return SUCCESS


def _conversation(args: Namespace) -> Callable[[], Json]:
    if args.file is None and args.session is None:
        # Not yet: a host starts its MCP servers before it writes, so the newest now is the conversation before.
        return _newest if args.follow else cache(_newest)
    if args.follow:
        raise UsageError("--follow takes neither FILE nor --session.")
    with open_source(args, lasting=True) as source:
        return lambda: source.params


def _newest() -> Json:
    return {"path": newest_transcript(remedy="The user can name one: ullage mcp FILE.").path}
