"""`ullage guard`: findings in text, or the text without them."""

import codecs
import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from ullage_client.cli import options, terminal
from ullage_client.cli.inputs import STDIN, decode, display_name, read_bytes
from ullage_client.cli.server import Server
from ullage_client.connection import Json
from ullage_client.render.text import clean
from ullage_client.status import FAILURE, FINDING, SUCCESS, UsageError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="*", help="text to check, or - for stdin (default: stdin)")
    parser.add_argument(
        "--direction", help="input, output, toolCall or toolResult (default: each message's own, else input)"
    )
    parser.add_argument(
        "--guard", dest="guards", metavar="NAME", action="append", help="run only this guard; may be repeated"
    )
    parser.add_argument("--redact", action="store_true", help="print the text with each finding replaced")
    options.add_json(parser)
    options.add_no_daemon(parser)


def run(args: Namespace) -> int:
    status = SUCCESS
    with Server(args) as server:
        for file in args.files or [STDIN]:
            try:
                status = max(status, _check(server, file, args))
            except UsageError as error:  # As with grep, one unreadable file does not hide findings in the rest.
                terminal.tell(f"ullage: {error}")
                status = FAILURE
    return status


def _check(server: Server, file: str, args: Namespace) -> int:
    data = read_bytes(file)
    text = decode(data, file)
    chosen = {name: value for name in ("direction", "guards", "redact") if (value := getattr(args, name))}
    result = server.call("guard/check", {"text": text, "document": not args.direction, **chosen})
    if args.json:
        terminal.print_json(result)
    elif args.redact:
        for line in _finding_lines(result, text, display_name(file)):
            terminal.tell(line)
        # Bytes, so that the encoding, the byte-order mark and the line ends pass through.
        sys.stdout.buffer.write(_encoded_like(data, result["redactedText"]))
    else:
        for line in _finding_lines(result, text, display_name(file)):
            print(clean(line))
    return FINDING if result["verdict"] == "tripwire" else SUCCESS


def _encoded_like(original: bytes, text: str) -> bytes:
    encoding = json.detect_encoding(original)
    if original.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):  # Python would write the machine's order.
        return f"\ufeff{text}".encode(f"{encoding}-be")
    return text.encode(encoding)


def _finding_lines(result: Json, text: str, name: str) -> Iterator[str]:
    line, position = 1, 0
    for finding in sorted(result["findings"], key=lambda finding: finding["start"]):
        line += text.count("\n", position, finding["start"])
        position = finding["start"]
        yield f"{name}:{line}: {finding['verdict']} {finding['guard']}/{finding['rule']}"
    if result["verdict"] != "pass" and not result["findings"]:
        yield f"{name}: {result['verdict']} {result['reason']}"
