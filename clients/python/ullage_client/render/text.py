"""Text that is safe to print, measured in terminal cells."""

import re
from typing import Any

DEFAULT_WIDTH = 200
# Every glyph that ullage draws is one cell wide, and has a stand-in for terminals that lack it.
ASCII_STAND_INS = dict(zip("◆●•·█▒░…—→↳↓▁▂▃▄▅▆▇", "**--#+..->>v_.,:-=+", strict=True))
_WITHOUT_OWN_GLYPHS = str.maketrans(dict.fromkeys(ASCII_STAND_INS, " "))

_ESCAPE_SEQUENCE = (
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor moves
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c]*(?:\x07|\x1b\\|\x9c)"  # titles, links, clipboard
    r"|\x1b[ -/]*[0-~]"
)
_LINE_BREAKS = r"[\t-\r\x85\u2028\u2029]+"
# Other invisible characters go too, but scripts and emoji need these two.
_JOINERS = "\u200c\u200d"


def clean(text: str) -> str:
    """One line, without escape sequences, control characters, direction overrides or lone surrogates."""
    if text.isprintable():
        return text
    from unicodedata import category

    text = re.sub(_LINE_BREAKS, " ", re.sub(_ESCAPE_SEQUENCE, "", text))
    return "".join(char for char in text if char in _JOINERS or category(char) not in ("Cc", "Cf", "Cs"))


def clean_json(value: Any) -> Any:
    """Cleans every string of a result at once, so that no section can forget to."""
    if isinstance(value, dict):
        return {clean(key): clean_json(child) for key, child in value.items()}
    if isinstance(value, list):
        return [clean_json(child) for child in value]
    return clean(value) if isinstance(value, str) else value


def cells(text: str) -> int:
    # The one-line snapshot is nearly always this plain, and so starts without importing rich.
    if text.isascii() or text.translate(_WITHOUT_OWN_GLYPHS).isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def head(text: str, width: int) -> str:
    """As much of the start as fits."""
    if text.translate(_WITHOUT_OWN_GLYPHS).isascii():
        return text[: max(width, 0)]
    from rich.cells import set_cell_size

    start = set_cell_size(text, min(max(width, 0), cells(text)))
    return start if text.startswith(start) else start[:-1]  # rich leaves a space for half a wide character


def cut(text: str, width: int) -> str:
    if cells(text) <= width:
        return text
    return head(text, width - 1).rstrip() + "…" if width > 0 else ""


def cut_path(path: str, width: int) -> str:
    """Drops folders from the left, so that the file's name survives."""
    if cells(path) <= width:
        return path
    name = path
    for separator in re.finditer(r"[/\\]", path):
        if cells(path[separator.start() :]) < width:
            return "…" + path[separator.start() :]
        name = path[separator.end() :]
    return cut(name or path, width)


def relative_path(path: str, folder: str | None) -> str:
    """By text alone: the transcript may come from another machine."""
    prefix = (folder or "").rstrip("/\\")
    if prefix and path.startswith((prefix + "/", prefix + "\\")):
        return path[len(prefix) + 1 :] or path
    return path
