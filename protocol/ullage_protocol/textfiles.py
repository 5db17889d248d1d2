"""Text as people save it: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""

import json


def decode(data: bytes) -> str:
    """Raises UnicodeDecodeError rather than guess a legacy code page."""
    return data.decode(json.detect_encoding(data))


def sniff_encoding(head: bytes) -> tuple[str, int]:
    """The encoding of a file that starts with `head`, with its byte order, and the length of its byte-order mark."""
    detected = json.detect_encoding(head)
    for encoding in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if head.startswith(mark := "\ufeff".encode(encoding)):
            return encoding, len(mark)
    # Callers rely on UTF-8 unless the zero bytes fall exactly as those of ASCII text would.
    is_like_ascii = list(map(bool, head[:4])) == list(map(bool, "text".encode(detected)[:4]))
    return detected if is_like_ascii else "utf-8", 0
