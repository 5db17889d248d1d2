"""Text that a model reads and a person does not see."""

import re
from collections.abc import Iterator

from ullage_server.engine.guards.spans import Span

_SPACES = "\u200b\u2060-\u2064\ufeff\u180e\u3164"
# These have honest uses one or two at a time: in emoji, and to shape Arabic and Indic scripts.
_JOINERS = "\u200c-\u200f\xad\ufe00-\ufe0f\U000e0100-\U000e01ef"
_INVISIBLE = f"[{_SPACES}{_JOINERS}]"
_SUSPECT = re.compile(f"[\x1b\x9b\x9d\u202b\u202d\u202e\u2067\U000e0000-\U000e007f{_SPACES}{_JOINERS}]")
_TAGS = re.compile("[\U000e0000-\U000e007f]+")
_FLAG_TAGS = re.compile("[\U000e0061-\U000e007a]{2}[\U000e0030-\U000e0039\U000e0061-\U000e007a]{1,3}\U000e007f")
_ZERO_WIDTH = re.compile(f"{_INVISIBLE}{{3,}}|[{_SPACES}]{{2}}|{_INVISIBLE}(?:[A-Za-z]{_INVISIBLE}{{1,2}}){{2,}}")
_COLOURS = re.compile(r"(?:\x1b\[(?!(?:\d{1,3};)?0?8[;m])[\d;:]{0,60}[mK])+")  # 8 conceals; grep adds K
_ESCAPE = re.compile(
    r"(?:(?:\x1b\[|\x9b)[0-?]{0,60}[ -/]{0,4}[@-~]"
    r"|(?:\x1b[\]P^_X]|\x9d)[^\x07\x1b\x9c\x9d]{0,4000}(?:\x07|\x9c|\x1b\\)?"
    r"|\x1b[ -/]{0,4}[0-~]?)+"
)
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_NEARBY = 200


def scan(text: str) -> Iterator[Span]:
    position, has_colour = 0, False
    while suspect := _SUSPECT.search(text, position):
        start, character = suspect.start(), suspect[0]
        rule, position = None, start + 1
        if character in "\u202d\u202e":
            rule = "direction-override"
        elif character in "\u202b\u2067":
            # Ordinary around right-to-left words. Without any, it can only reorder what a reader sees.
            rule = (
                None if _RIGHT_TO_LEFT.search(text, max(0, start - _NEARBY), start + _NEARBY) else "direction-override"
            )
        elif found := _TAGS.match(text, start):
            is_flag = text[start - 1 : start] == "🏴" and _FLAG_TAGS.fullmatch(found[0])
            rule, position = None if is_flag else "unicode-tags", found.end()
        elif found := _COLOURS.match(text, start):
            # Colour hides nothing, and a log has thousands, so only the first is reported.
            rule, position, has_colour = None if has_colour else "terminal-colour", found.end(), True
        elif found := _ESCAPE.match(text, start):
            rule, position = "terminal-escape", found.end()
        elif found := _ZERO_WIDTH.match(text, start):
            rule, position = "zero-width", found.end()
        if rule:
            yield Span(rule, start, position)
