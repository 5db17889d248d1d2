"""`ullage report --watch`: the report again, each time that the server says it has changed."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator

from ullage_client.cli import options, terminal
from ullage_client.cli.inputs import Source
from ullage_client.cli.server import Server
from ullage_client.connection import Json
from ullage_client.render.layout import YELLOW, paint, wrap
from ullage_client.render.report import render_report
from ullage_client.render.text import clean
from ullage_client.transport import Disconnected
from ullage_protocol.errors import UllageError

# How soon a resized terminal or a lost server is noticed.
_TICK_SECONDS = 0.25


def watch(server: Server, source: Source, args: Namespace) -> None:
    """Until interrupted. A terminal is redrawn in place. A pipe gets one report after another."""
    in_place = terminal.takes_escapes(sys.stdout) and not args.json
    show, shown = _redraw if in_place else _append, None
    for state in _states(server, source, options.settings(args)):
        now = state, os.get_terminal_size(sys.stdout.fileno()) if in_place else None
        if now != shown:
            shown = now
            show(state, args)


def _states(server: Server, source: Source, settings: Json) -> Iterator[Json | str]:
    """On every tick, the current report, or why there is none for now."""
    source.ask(server, "context/subscribe", settings)
    while True:
        state: Json | str
        try:
            state = source.ask(server, "context/report", settings)
        except Disconnected:
            raise
        except UllageError as error:
            state = f"ullage: {error} Still watching."
        yield state
        while server.next_change(_TICK_SECONDS) is None:
            yield state


def _redraw(state: Json | str, args: Namespace) -> None:
    display = options.display(args)
    if isinstance(state, str):
        terminal.redraw(paint(wrap(clean(state), display["width"], YELLOW), display["width"], display["colour"]))
    else:
        terminal.redraw(render_report(state, **display))


def _append(state: Json | str, args: Namespace) -> None:
    if isinstance(state, str):
        terminal.tell(state)
    elif args.json:
        terminal.print_json(state, compact=True)
    else:
        print(render_report(state, **options.display(args)), end="\n\n")
    terminal.flush()
