"""`ullage lint`: what a provider would reject."""

from argparse import ArgumentParser, Namespace

from ullage_client.cli import options, terminal
from ullage_client.cli.inputs import STDIN, display_name, open_source
from ullage_client.cli.server import Server
from ullage_client.render.text import clean
from ullage_client.status import FINDING, SUCCESS


def configure(parser: ArgumentParser) -> None:
    options.add_source(parser, default="stdin")
    parser.add_argument("--repair", action="store_true", help="print the repaired request; FILE is never written")
    options.add_common(parser)


def run(args: Namespace) -> int:
    with open_source(args, default=STDIN) as source, Server(args) as server:
        result = source.ask(server, "context/lint", {"repair": args.repair, **options.settings(args)})
    name = args.session or display_name(args.file or STDIN)
    if args.json:
        terminal.print_json(result)
    else:
        if args.repair:
            terminal.print_json(result["request"])
        show = terminal.tell if args.repair else print
        for problem in result["problems"]:
            place = f"{name}:{problem['line']}" if problem["line"] else name
            line = f"{place}: {problem['severity']} {problem['rule']} at {problem['path']}: {problem['message']}"
            show(clean(f"{line} Fix: {problem['fix']}"))
    has_errors = any(problem["severity"] == "error" for problem in result["problems"])
    return FINDING if has_errors and not args.repair else SUCCESS
