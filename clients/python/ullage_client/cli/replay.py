"""`ullage replay`: what a conversation would have cost if it had been fitted."""

import sys
from argparse import ArgumentParser, Namespace

from ullage_client.cli import options, terminal
from ullage_client.cli.inputs import open_source
from ullage_client.cli.server import Server
from ullage_client.render.replay import render_replay
from ullage_client.status import SUCCESS, UsageError


def configure(parser: ArgumentParser) -> None:
    options.add_source(parser, default="this folder's newest transcript")
    parser.add_argument(
        "--budget", metavar="N", type=options.token_figure, required=True, help="the largest prompt, such as 60k"
    )
    parser.add_argument("--html", action="store_true", help="print the report's web page, with the replay in it")
    options.add_width(parser)
    options.add_common(parser)


def run(args: Namespace) -> int:
    if args.html and args.json:
        raise UsageError("--html does not go with --json.")
    with open_source(args) as source, Server(args) as server:
        replay = source.ask(server, "context/replay", {"budget": args.budget, **options.settings(args)})
        report = source.ask(server, "context/report", options.settings(args)) if args.html else None
    if args.json:
        terminal.print_json(replay)
    elif report:
        from ullage_client.render.web.page import render_html

        print(render_html(report, replay=replay))
    else:
        print(render_replay(replay, width=args.width or terminal.columns(sys.stdout), colour=terminal.wants_colour()))
    return SUCCESS
