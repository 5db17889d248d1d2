"""`ullage proxy`: fits the requests that are sent to a local port, and forwards them to one provider."""

import signal
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress

from ullage_client.cli import proxying
from ullage_client.proxy.savings import Savings
from ullage_client.status import SUCCESS


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"{text!r} is not a port; write a number from 0 to 65535")
    return int(text)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--upstream", metavar="URL", required=True, help="the provider's base URL")
    parser.add_argument("--port", metavar="N", type=_port, default=0, help="default: 0, which picks a free one")
    proxying.add_options(parser)


def run(args: Namespace) -> int:
    savings = Savings()
    proxy = proxying.make_proxy(args, savings)
    base_url = proxy.route(args.upstream, args.port)
    proxying.send_warnings_to(proxying.tell)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), proxy:
        print(base_url, flush=True)
        while True:
            time.sleep(3600)
    for line in savings.lines():
        proxying.tell(line)
    return SUCCESS
