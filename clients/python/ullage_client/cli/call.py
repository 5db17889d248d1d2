"""`ullage call`: any method, in JSON."""

from argparse import ArgumentParser, Namespace

from ullage_client.cli import options
from ullage_client.cli.inputs import STDIN, decode, read_bytes
from ullage_client.cli.server import Server
from ullage_client.cli.terminal import print_json
from ullage_client.status import FINDING, SUCCESS, UsageError
from ullage_protocol import jsontext


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("method", metavar="METHOD", help="such as session/list")
    parser.add_argument("params", metavar="JSON", nargs="?", default="{}", help="the parameters, or - for stdin")
    parser.add_argument("--json", action="store_true", help="print one line, even on a terminal")
    options.add_no_daemon(parser)


def run(args: Namespace) -> int:
    try:
        params = jsontext.loads(decode(read_bytes(STDIN), STDIN) if args.params == STDIN else args.params)
    except jsontext.InvalidJson as error:
        raise UsageError(f"The parameters are not JSON: {error}.") from None
    if not isinstance(params, dict):
        raise UsageError('The parameters must be a JSON object, such as {"sessionId": "demo"}.')
    with Server(args) as server:
        result = server.call(args.method, params)
    print_json(result, compact=args.json)
    return FINDING if isinstance(result, dict) and result.get("verdict") == "tripwire" else SUCCESS
