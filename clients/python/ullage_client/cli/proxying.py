"""What `ullage proxy` and `ullage run` share."""

import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ullage_client.cli import options, terminal
from ullage_client.proxy.savings import Savings
from ullage_client.status import UsageError

if TYPE_CHECKING:
    from ullage_client.proxy.server import Proxy

_OPTIONS = ("budget", "recall", "summarizer", "preset", "guard_appends", "guards")


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--budget", metavar="N", type=options.token_figure, help="default: the window less the reserve")
    add("--recall", action="store_const", const=True, help="let the model fetch what was removed")
    add("--summarizer", metavar="NAME", help="a model in the config, to summarise what is dropped")
    add("--preset", metavar="NAME", help="sections and reminders from the config")
    add("--guard-appends", metavar="MODE", help="what a tripwire does: off, redact or reject (default: the config's)")
    add("--guard", dest="guards", metavar="NAME", action="append", help="a guard to use; repeatable (default: all)")
    options.add_no_daemon(parser)
    options.add_settings(parser)


def make_proxy(args: Namespace, savings: Savings) -> "Proxy":
    if not all(map(find_spec, ("uvicorn", "httpx2"))):
        raise UsageError("The proxy needs an extra. In ullage's folder, run: pip install '.[proxy]'")
    from pydantic.alias_generators import to_snake

    from ullage_client.proxy.server import Proxy

    if args.no_daemon:
        os.environ["ULLAGE_NO_DAEMON"] = "1"
    chosen = {name: value for name in _OPTIONS if (value := getattr(args, name)) is not None}
    chosen |= {to_snake(name): value for name, value in options.settings(args).items()}
    return Proxy(on_call=savings.add, **chosen)


def send_warnings_to(show: Callable[[str], object]) -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show(record.getMessage())

    logging.getLogger("ullage_client").addHandler(Handler(logging.WARNING))


def tell(message: str) -> None:
    terminal.tell(message if message.startswith("ullage ") else f"ullage: {message}")
