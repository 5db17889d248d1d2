"""The standard streams: their width, colour and encoding."""

import codecs
import io
import json
import os
import sys
from contextlib import suppress
from typing import TextIO

from ullage_client.connection import Progress
from ullage_client.render.text import ASCII_STAND_INS, DEFAULT_WIDTH, clean, cut

_ERASE_LINE = "\r\x1b[K"
_HOME, _ERASE_BELOW = "\x1b[H", "\x1b[J"


def prepare() -> None:
    """Makes every stream usable, even one that is closed or cannot encode what a report draws."""
    codecs.register_error("ullage-stand-ins", _stand_ins)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="ullage-stand-ins")


def _stand_ins(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(ASCII_STAND_INS.get(glyph, "?") for glyph in error.object[error.start : error.end]), error.end


def flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)
        raise


def _discard(stream: TextIO) -> None:
    """Otherwise Python flushes again on its way out, and complains."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def columns(stream: TextIO) -> int:
    setting = os.environ.get("COLUMNS", "")
    if setting.isdecimal() and int(setting) > 0:
        return int(setting)
    with suppress(OSError, ValueError):
        return os.get_terminal_size(stream.fileno()).columns or DEFAULT_WIDTH
    return DEFAULT_WIDTH


def takes_escapes(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour() -> bool:
    return takes_escapes(sys.stdout) and not os.environ.get("NO_COLOR")


def tell(message: str) -> None:
    """One line on stderr. Messages name files, and a file's name can hold escape sequences."""
    try:
        print(clean(message), file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def print_json(result: object, *, compact: bool = False) -> None:
    """Indented for a person, and one line for a program."""
    indented = sys.stdout.isatty() and not compact
    print(json.dumps(result, indent=2) if indented else json.dumps(result, separators=(",", ":")))


def redraw(text: str) -> None:
    """Overwrites the screen in place. It sets no terminal mode, so however we end, there is none to restore."""
    rows = os.get_terminal_size(sys.stdout.fileno()).lines
    lines = text.split("\n")
    # The last row is for the cursor: a line more would scroll the top away.
    if 2 < rows <= len(lines):
        lines[rows - 2 :] = [cut(f"… and {len(lines) - rows + 2} more lines", columns(sys.stdout))]
    print(_HOME + "".join(f"{_ERASE_LINE}{line}\n" for line in lines) + _ERASE_BELOW, end="", flush=True)


class ProgressLine:
    """A line on stderr that is overwritten by each step, and erased at the end."""

    def __init__(self) -> None:
        self.enabled = takes_escapes(sys.stderr)
        self._showing = False

    def show(self, step: Progress) -> None:
        percentage = None if step.percentage is None else f"{step.percentage:.0f}%"
        text = " ".join(filter(None, (step.title, step.message, percentage)))
        self._showing = True
        print(_ERASE_LINE + cut(clean(text), columns(sys.stderr) - 1), end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._showing:
            self._showing = False
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
