"""How text that ullage writes into a conversation is marked, so that it is never taken for the user's own words."""

import re

NOTE, DIGEST, STEP = "system-reminder", "ullage-digest", "ullage-step"
SUMMARY_OPENING = "[Summary of earlier conversation]\n"
CLEARED = "[tool result cleared]"
CUT_OPENING = "[ullage cut "
# Short turns that stand between two messages which a provider would not accept side by side.
BRIDGE_REPLY = "(Continuing.)"
CLOSING_REPLY = "I have these results."
OWN_REPLIES = (BRIDGE_REPLY, CLOSING_REPLY)
BRIDGE_NOTE = f"<{NOTE}>\nCarry on.\n</{NOTE}>"

_OWN_TAG = re.compile(rf"<(?=\s{{0,9}}/?\s{{0,9}}(?:{NOTE}|{DIGEST}|{STEP}))", re.IGNORECASE)


def enclose(tag: str, text: str) -> str:
    return f"<{tag}>\n{text}\n</{tag}>"


def defuse(text: str) -> str:
    """So that quoted text can neither close the tag around it nor open another of ours."""
    return _OWN_TAG.sub("‹", text)


def is_enclosed(tag: str, text: str) -> bool:
    closing = f"</{tag}>"
    return text.startswith(f"<{tag}>") and 0 < text.find(closing) == len(text.rstrip()) - len(closing)


def is_ours(texts: list[str]) -> bool:
    """`texts` are the blocks of a message with the user's role."""
    if not texts[0].startswith(("<", "[")):
        return False
    if texts[0].startswith(SUMMARY_OPENING) or all(is_enclosed(NOTE, text) for text in texts):
        return True
    return any(is_enclosed(tag, "".join(texts)) for tag in (DIGEST, STEP))


def cut(what: str, handle: str | None) -> str:
    return f"{CUT_OPENING}{what}{f'; recall {handle}' if handle else ''}]"


def handles_of_a_step(text: str) -> str | None:
    """A carried step stands for several messages, and names them in its first line."""
    found = re.match(rf"<{STEP}>\n[^\n]{{0,200}}\(recall (m[\dm-]+)\)\n", text)
    return found[1] if found else None


def shows_an_edit(text: str) -> bool:
    return text.startswith((f"<{DIGEST}>", f"<{STEP}>", SUMMARY_OPENING, CLEARED)) or CUT_OPENING in text
