"""How text that ullage writes into a conversation is marked, so that it is never taken for the user's own words."""

import re

NOTE, DIGEST, RECALLED = "system-reminder", "ullage-digest", "ullage-recalled"
SUMMARY_OPENING = "[Summary of earlier conversation]\n"
CLEARED = "[tool result cleared]"
CUT_OPENING = "[ullage cut "
GAP = f"{CUT_OPENING}some turns here]"
RESTORED = "\n\n[ullage had removed the earlier result of this call. Here it is again.]\n"
# For a history that opens with a reply, where the provider needs the user to speak first.
OPENING_NOTE = f"<{NOTE}>\nCarry on.\n</{NOTE}>"
# Stored sessions hold tool output under this tag, in the user's role.
_STORED_STEP = "ullage-step"

_OWN_TAG = re.compile(rf"<(?=\s{{0,9}}/?\s{{0,9}}(?:{NOTE}|ullage-))", re.IGNORECASE)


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
    if all(text == GAP or is_enclosed(NOTE, text) for text in texts):
        return True
    whole = "".join(texts)
    is_summary = whole.startswith(SUMMARY_OPENING) and f"<{DIGEST}>" not in whole
    return is_summary or any(is_enclosed(tag, whole) for tag in (DIGEST, RECALLED, _STORED_STEP))


def cut(what: str, handle: str | None) -> str:
    return f"{CUT_OPENING}{what}{f'; recall {handle}' if handle else ''}]"


def shows_an_edit(text: str) -> bool:
    return text.startswith((SUMMARY_OPENING, CLEARED)) or CUT_OPENING in text or f"<{DIGEST}>\n" in text
