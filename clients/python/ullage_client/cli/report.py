"""`ullage report`: what fills the window."""

from argparse import ArgumentParser, Namespace

from ullage_client.cli import options
from ullage_client.cli.inputs import open_source
from ullage_client.cli.server import Server
from ullage_client.cli.status import SUCCESS
from ullage_client.cli.terminal import print_json
from ullage_client.render.report import render_report


def configure(parser: ArgumentParser) -> None:
    options.add_source(parser, default="this folder's newest transcript")
    options.add_display(parser, full="list everything, not a preview")
    options.add_json(parser)
    options.add_no_daemon(parser)
    options.add_settings(parser)


def run(args: Namespace) -> int:
    with open_source(args) as source, Server(args) as server:
        report = source.ask(server, "context/report", options.settings(args))
    if args.json:
        print_json(report)
    else:
        print(render_report(report, **options.display(args)))
    return SUCCESS
