"""`ullage fit`: a conversation as a valid request within a budget."""

from argparse import ArgumentParser, Namespace

from ullage_client.cli import options, terminal
from ullage_client.cli.inputs import STDIN, open_source
from ullage_client.cli.server import Server
from ullage_client.render.edits import edit_lines, fit_summary
from ullage_client.status import SUCCESS


def configure(parser: ArgumentParser) -> None:
    options.add_source(parser, default="stdin")
    parser.add_argument("--budget", metavar="N", type=options.token_figure, help="default: the window less the reserve")
    parser.add_argument("--summarizer", metavar="NAME", help="a model in the config, to summarise what is dropped")
    parser.add_argument("--dry-run", action="store_true", help="list the edits in place of the request")
    options.add_common(parser)


def run(args: Namespace) -> int:
    params = {"budget": args.budget, "summarizer": args.summarizer, "dryRun": args.dry_run, **options.settings(args)}
    with open_source(args, default=STDIN) as source, Server(args) as server:
        result = source.ask(server, "context/fit", params)
    if args.json:
        terminal.print_json(result)
    elif args.dry_run:
        print(*edit_lines(result), *fit_summary(result), sep="\n")
    else:
        terminal.print_json(result["request"])
        for line in fit_summary(result):
            terminal.tell(line)
    return SUCCESS
