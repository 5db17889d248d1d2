"""Text as people save it: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Without a mark, leading ASCII gives the encoding away by where its zero bytes fall.
_ZERO_PATTERNS = {"x000": "utf-32-le", "000x": "utf-32-be", "x0x0": "utf-16-le", "0x0x": "utf-16-be"}


def sniff_encoding(head: bytes) -> tuple[str, int]:
    """The encoding of a file that starts with `head`, and the length of its byte-order mark."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding, len(mark)
    return _ZERO_PATTERNS.get("".join("x" if byte else "0" for byte in head[:4]), "utf-8"), 0


def decode(data: bytes) -> str:
    """Raises UnicodeDecodeError rather than guess a legacy code page."""
    encoding, mark_length = sniff_encoding(data)
    return data[mark_length:].decode(encoding)
