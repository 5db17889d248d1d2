"""`ullage snapshot`: how full the window is."""

from argparse import ArgumentParser, Namespace

from ullage_client.cli import options
from ullage_client.cli.inputs import open_source
from ullage_client.cli.server import Server
from ullage_client.cli.terminal import print_json
from ullage_client.render.snapshot import render_snapshot
from ullage_client.status import SUCCESS


def configure(parser: ArgumentParser) -> None:
    options.add_source(parser, default="this folder's newest transcript")
    options.add_display(parser, full="one row for each figure")
    options.add_common(parser)


def run(args: Namespace) -> int:
    with open_source(args) as source, Server(args) as server:
        snapshot = source.ask(server, "context/snapshot", options.settings(args))
    if args.json:
        print_json(snapshot, compact=True)
    else:
        print(render_snapshot(snapshot, **options.display(args)))
    return SUCCESS
