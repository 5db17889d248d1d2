"""`ullage render`: a stored result as text, without a server."""

import json
from argparse import ArgumentParser, Namespace
from functools import partial

from ullage_client.cli import options
from ullage_client.cli.inputs import STDIN, decode, read_bytes
from ullage_client.render.page import FULL_HINT
from ullage_client.render.report import render_report
from ullage_client.render.snapshot import render_snapshot
from ullage_client.status import SUCCESS, UsageError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "kind", choices=("report", "snapshot"), help="what the JSON on stdin is; a report is also a snapshot"
    )
    options.add_display(parser, full="list everything, not a preview")
    parser.add_argument("--colour", action="store_true", help="use colour, even in a pipe")
    parser.add_argument("--hint", metavar="TEXT", default=FULL_HINT, help="how a preview says to see the rest")


def run(args: Namespace) -> int:
    stored = decode(read_bytes(STDIN), STDIN)
    display = options.display(args)
    display["colour"] |= args.colour
    render = partial(render_report, hint=args.hint) if args.kind == "report" else render_snapshot
    try:
        text = render(json.loads(stored), **display)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise UsageError(f"stdin is not a {args.kind}, as `ullage {args.kind} --json` prints it.") from None
    print(text)
    return SUCCESS
