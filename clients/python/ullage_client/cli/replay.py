"""`ullage replay`: what fills the window, and what ullage would have sent and saved."""

import sys
from argparse import ArgumentParser, Namespace

from ullage_client.cli import options, terminal
from ullage_client.cli.inputs import open_source, spooled
from ullage_client.cli.sample import sample_lines
from ullage_client.cli.server import Server
from ullage_client.render.replay import render_replay
from ullage_client.status import SUCCESS, UsageError


def configure(parser: ArgumentParser) -> None:
    options.add_source(parser, default="this folder's newest transcript")
    parser.add_argument("--sample", action="store_true", help="a made-up conversation, in place of FILE")
    parser.add_argument(
        "--budget",
        metavar="N",
        type=options.budget,
        help="the largest request, or `window` (default: compact when it pays)",
    )
    parser.add_argument("--html", action="store_true", help="print the report's web page, with the replay in it")
    options.add_width(parser)
    options.add_common(parser)


def run(args: Namespace) -> int:
    if args.html and args.json:
        raise UsageError("--html does not go with --json.")
    if args.sample and (args.file, args.session) != (None, None):
        raise UsageError("--sample does not go with FILE or --session.")
    opened = spooled(sample_lines(), "the sample") if args.sample else open_source(args)
    with opened as source, Server(args) as server:
        replay = source.ask(server, "context/replay", {"budget": args.budget, **options.settings(args)})
        report = {} if args.json else source.ask(server, "context/report", options.settings(args))
    if args.json:
        terminal.print_json(replay)
    elif args.html:
        from ullage_client.render.web.page import render_html

        print(render_html(report, replay=replay))
    else:
        width = args.width or terminal.columns(sys.stdout)
        print(render_replay(replay, report=report, width=width, colour=terminal.wants_colour()))
    return SUCCESS
