"""Options that several commands share."""

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from ullage_client.cli import terminal

_MULTIPLIERS = {"k": 1_000, "m": 1_000_000}
# Each is the `dest` of an option, and the setting's name on the wire.
_SETTINGS = ("model", "format", "contextWindow", "reserveTokens", "compactionEnabled", "counter", "charsPerToken")


def token_figure(text: str) -> int:
    """Refuses `200.000` and `1,5M`, which mean different numbers in different countries."""
    figure = text.strip().lower()
    if re.fullmatch(r"\d+|\d{1,3}(,\d{3})+|\d+(_\d+)+", figure):
        return int(figure.replace(",", ""))
    if match := re.fullmatch(r"(\d+)(?:\.(\d+))?([km])", figure):
        whole, fraction, unit = match.groups("")
        tokens, remainder = divmod(int(whole + fraction) * _MULTIPLIERS[unit], 10 ** len(fraction))
        if not remainder:
            return int(tokens)
    fault = "is ambiguous" if re.fullmatch(r"\d+([.,]\d+)+[km]?", figure) else "is not a number of tokens"
    raise ArgumentTypeError(f"{text!r} {fault}; write a whole number such as 200000, 200,000, 200k or 1.5M")


def budget(text: str) -> int | str:
    return text if text == "window" else token_figure(text)


def _width(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the method's result as JSON")


def add_no_daemon(parser: ArgumentParser) -> None:
    parser.add_argument("--no-daemon", action="store_true", help="use a private server, not the warm daemon")


def add_common(parser: ArgumentParser) -> None:
    add_json(parser)
    add_no_daemon(parser)
    add_settings(parser)


def add_source(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "file", metavar="FILE", nargs="?", help=f"a transcript or saved request, or - for stdin (default: {default})"
    )
    parser.add_argument("--session", metavar="ID", help="a stored session, in place of FILE")


def add_display(parser: ArgumentParser, full: str) -> None:
    parser.add_argument("--full", action="store_true", help=full)
    add_width(parser)


def add_width(parser: ArgumentParser) -> None:
    parser.add_argument("--width", metavar="N", type=_width, help="columns to fit (default: the terminal's, else 200)")


def display(args: Namespace) -> dict[str, Any]:
    """The keyword arguments of a rendering function."""
    return {"width": args.width or terminal.columns(sys.stdout), "full": args.full, "colour": terminal.wants_colour()}


def add_settings(parser: ArgumentParser) -> None:
    """The server checks names and ranges, so that they are defined once."""
    add = parser.add_argument_group("settings").add_argument
    add("--model", help="picks the window and the counting rules")
    add("--format", help="the message format, such as anthropic or openai-chat (default: detected)")
    add("--context-window", dest="contextWindow", metavar="N", type=token_figure, help="such as 200k or 1M")
    add("--reserve-tokens", dest="reserveTokens", metavar="N", type=token_figure, help="room kept free for compaction")
    add("--no-compaction", dest="compactionEnabled", action="store_const", const=False, help="keep no reserve")
    add("--counter", help="auto, o200k, cl100k or ratio (default: auto)")
    add("--chars-per-token", dest="charsPerToken", metavar="X", type=float, help="for --counter ratio (default: 4)")


def settings(args: Namespace) -> dict[str, Any]:
    return {name: value for name in _SETTINGS if (value := getattr(args, name)) is not None}
