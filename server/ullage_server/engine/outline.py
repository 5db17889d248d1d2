"""Which files are prompts, and the sections of one."""

import re
from typing import NamedTuple

_PROMPT_FILE = re.compile(
    r"(^|/)(\.?(agents|claude|gemini|skill|system|append_system|copilot-instructions)(\.local|\.override)?\.md|\.cursorrules)$"
    r"|(^|[/._-])prompt\.(md|txt)$|\.(prompt|instructions\.md|mdc)$|(^|/)(prompts|\.claude/(agents|commands))/[^/]+\.(md|txt)$",
    re.IGNORECASE,
)
_LANDMARK = re.compile(r"^ {0,3}(?:(#{1,6})(?=\s)|(`{3,}|~{3,}))", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\ufeff?---\r?\n.*?^---\s*$", re.MULTILINE | re.DOTALL)


class Heading(NamedTuple):
    start: int
    end: int  # of its section, subsections included


def is_prompt_file(path: str) -> bool:
    return bool(_PROMPT_FILE.search(path.replace("\\", "/")))


def headings(text: str) -> list[Heading]:
    found: list[Heading] = []
    still_open: list[tuple[int, int]] = []  # the level and position of each
    fence = ""
    front_matter = _FRONT_MATTER.match(text)
    for landmark in _LANDMARK.finditer(text, front_matter.end() if front_matter else 0):
        if landmark[2]:
            fence = landmark[2] if not fence else "" if landmark[2].startswith(fence) else fence
        elif not fence:
            while still_open and still_open[-1][0] >= len(landmark[1]):
                position = still_open.pop()[1]
                found[position] = Heading(found[position].start, landmark.start())
            still_open.append((len(landmark[1]), len(found)))
            found.append(Heading(landmark.start(), len(text)))
    return found
