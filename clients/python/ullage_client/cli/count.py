"""`ullage count`: the tokens of a conversation or a text."""

from argparse import ArgumentParser, Namespace

from ullage_client.cli import options
from ullage_client.cli.inputs import STDIN, decode, open_source, read_bytes
from ullage_client.cli.server import Server
from ullage_client.cli.terminal import print_json
from ullage_client.connection import Json
from ullage_client.status import SUCCESS, UsageError
from ullage_protocol.errors import Unreadable


def configure(parser: ArgumentParser) -> None:
    options.add_source(parser, default="stdin")
    parser.add_argument("--text", action="store_true", help="count FILE as plain text, even if it is a conversation")
    options.add_common(parser)


def run(args: Namespace) -> int:
    if args.text and args.session is not None:
        raise UsageError("--text counts a FILE, not a session.")
    with Server(args) as server:
        count = _count(server, args)
    if args.json:
        print_json(count)
    else:
        print(count["tokens"])
    return SUCCESS


def _count(server: Server, args: Namespace) -> Json:
    file = STDIN if args.file is None else args.file
    settings = options.settings(args)
    if args.text:
        data = read_bytes(file)
    else:
        with open_source(args, default=STDIN) as source:
            try:
                return source.ask(server, "context/count", settings)
            except Unreadable as error:
                if error.data.get("reason") != "unknownFormat":
                    raise
            data = read_bytes(source.params["path"])
    return server.call("context/count", {**settings, "text": decode(data, file)})
