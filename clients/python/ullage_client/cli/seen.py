"""`ullage seen`: what the model sees of an agent's history, and what has gone."""

import os
from argparse import ArgumentParser, Namespace

from ullage_client import discovery
from ullage_client.cli import options
from ullage_client.cli.inputs import open_source
from ullage_client.cli.server import Server
from ullage_client.cli.terminal import print_json
from ullage_client.render.seen import render_seen
from ullage_client.status import SUCCESS


def configure(parser: ArgumentParser) -> None:
    options.add_source(parser, default="this folder's newest transcript, or else the latest agent under ullage")
    options.add_display(parser, full="list everything, with the text that ullage sends in place of what has gone")
    options.add_json(parser)
    parser.set_defaults(no_daemon=False)  # a private server has seen no history


def run(args: Namespace) -> int:
    if args.session is None and args.file is None and discovery.newest_transcript(os.getcwd()) is None:
        with Server(args) as server:  # an agent of the user's own writes no transcript
            followed = [
                each for each in server.call("session/list", {})["sessions"] if each["sessionId"][:5] == "auto-"
            ]
        args.session = max(followed, key=lambda each: each["updatedAt"])["sessionId"] if followed else None
    with open_source(args) as source, Server(args) as server:
        seen = source.ask(server, "context/seen", {})
    if args.json:
        print_json(seen)
    else:
        print(render_seen(seen, **options.display(args)))
    return SUCCESS
