"""Names by which a session gives back an original: `m17` is a message, `m17.2` one part, `m3-m9` a range."""

from collections.abc import Iterable

from ullage_server.engine.messages.conversation import Entry


def handle_of(entry: Entry, call_id: str | None = None) -> str | None:
    """With `call_id`, the handle of that result alone, if no other has its id. None outside a session."""
    original = entry.original
    if original.serial is None:
        return None
    parts = original.view.parts
    found = [index for index, part in enumerate(parts) if part.kind == "result" and part.call_id == call_id]
    return f"m{original.serial}.{found[0]}" if len(found) == 1 and len(parts) > 1 else f"m{original.serial}"


def span_of(entries: Iterable[Entry]) -> str | None:
    serials = [serial for entry in entries if (serial := entry.original.serial) is not None]
    if not serials:
        return None
    return f"m{min(serials)}" if min(serials) == max(serials) else f"m{min(serials)}-m{max(serials)}"
