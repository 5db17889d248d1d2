"""What `ullage proxy` and `ullage run` share."""

import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from ullage_client.cli import options, terminal
from ullage_client.cli.server import Server
from ullage_client.connection import Json
from ullage_client.proxy.savings import Savings
from ullage_protocol.errors import NotFound, UllageError

if TYPE_CHECKING:
    from ullage_client.proxy.server import Proxy

_OPTIONS = ("budget", "recall", "auto_recall", "summarizer", "preset", "guard_appends", "guards")
_NAMED_IN_CONFIG = {"summarizer", "preset", "guards"}


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--budget",
        metavar="N",
        type=options.budget,
        help="the largest request, or `window` (default: compact when it pays)",
    )
    add("--recall", action="store_const", const=True, help="let the model fetch what was removed")
    add("--no-auto-recall", dest="auto_recall", action="store_const", const=False, help="never add back what was said")
    add("--summarizer", metavar="NAME", help="a model in the config, to summarise what is dropped")
    add("--preset", metavar="NAME", help="sections and reminders from the config")
    add("--guard-appends", metavar="MODE", help="what a tripwire does: off, redact or reject (default: the config's)")
    add("--guard", dest="guards", metavar="NAME", action="append", help="a guard to use; repeatable (default: all)")
    options.add_no_daemon(parser)
    options.add_settings(parser)


def make_proxy(args: Namespace, savings: Savings) -> "Proxy":
    # These are slow to import, and a usage error or --help does not need them.
    from pydantic.alias_generators import to_snake

    from ullage_client.http.options import Options, prepare_params
    from ullage_client.proxy.server import Proxy

    if args.no_daemon:
        os.environ["ULLAGE_NO_DAEMON"] = "1"
    chosen = {name: value for name in _OPTIONS if (value := getattr(args, name)) is not None}
    chosen |= {to_snake(name): value for name, value in options.settings(args).items()}
    params = prepare_params(cast(Options, chosen))
    if chosen.keys() & _NAMED_IN_CONFIG:
        _check_names(args, params)
    return Proxy(on_call=savings.add, on_unfitted=savings.add_unfitted, on_charge=savings.add_charge, **chosen)


def _check_names(args: Namespace, params: Json) -> None:
    """Prepares a request that is never sent. A wrong name would otherwise leave a whole run unfitted."""
    trial = {"request": {"messages": [{"role": "user", "content": "Hello"}]}, "format": "openai-chat", "dryRun": True}
    with Server(args) as server:
        try:
            server.call("context/prepare", params | trial)
        except NotFound:
            raise
        except UllageError:
            pass  # It is reported with the first request that meets it.


def send_warnings_to(show: Callable[[str], object]) -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show(record.getMessage())

    logging.getLogger("ullage_client").addHandler(Handler(logging.WARNING))


def tell(message: str) -> None:
    terminal.tell(message if message.startswith("ullage ") else f"ullage: {message}")
