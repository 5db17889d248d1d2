"""`ullage worker`: hands this process over to a server that takes runs from the queue."""

from argparse import ArgumentParser, Namespace

from ullage_client.cli import serve


def configure(parser: ArgumentParser) -> None:
    parser.set_defaults(server_options=["--worker"])


def run(args: Namespace) -> int:
    return serve.run(args)
