"""`ullage report`: what fills the window."""

from argparse import ArgumentParser, Namespace

from ullage_client.cli import options
from ullage_client.cli.inputs import open_source
from ullage_client.cli.server import Server
from ullage_client.cli.terminal import print_json
from ullage_client.cli.watching import watch
from ullage_client.render.report import render_report
from ullage_client.status import SUCCESS, UsageError


def configure(parser: ArgumentParser) -> None:
    options.add_source(parser, default="this folder's newest transcript")
    options.add_display(parser, full="list everything, not a preview")
    parser.add_argument("--watch", action="store_true", help="draw it again whenever the conversation changes")
    parser.add_argument("--html", action="store_true", help="print one self-contained web page")
    options.add_common(parser)


def run(args: Namespace) -> int:
    if args.html and (args.watch or args.json):
        raise UsageError("--html goes with neither --watch nor --json.")
    with open_source(args, lasting=args.watch) as source, Server(args) as server:
        if args.watch:
            watch(server, source, args)
            return SUCCESS
        report = source.ask(server, "context/report", options.settings(args))
    if args.json:
        print_json(report)
    elif args.html:
        from ullage_client.render.web.page import render_html

        print(render_html(report, full=args.full))
    else:
        print(render_report(report, **options.display(args)))
    return SUCCESS
