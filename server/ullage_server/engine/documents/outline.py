"""Which files are prompts, and the sections of one."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt

_INSTRUCTIONS = r"(^|/)\.?(AGENTS|CLAUDE|GEMINI|SKILL|SYSTEM|APPEND_SYSTEM)(\.local|\.override)?\.md$"
_PROMPT_FILE = re.compile(
    r"(^|/)(copilot-instructions\.md|\.cursorrules)$|(^|[/._-])prompt\.(md|txt)$"
    r"|\.(prompt|(instructions|agent)\.md|mdc)$|(^|/)(prompts|\.claude/(agents|commands|rules))/.+\.(md|txt)$",
    re.IGNORECASE,
)
_IN_A_MANUAL = re.compile(r"(^|/)docs?/[^/]+$")
_BLOCKS = MarkdownIt("commonmark").disable("inline")
# Not `str.splitlines`, which also splits at characters that editors and Markdown do not.
LINE_END = re.compile(r"\r\n|\r|\n")
_FRONT_MATTER = re.compile(r"\ufeff?---\r?\n.*?^---\s*$", re.MULTILINE | re.DOTALL)


class Heading(NamedTuple):
    start: int
    end: int  # of its section, subsections included


def is_prompt_file(path: str) -> bool:
    path = path.replace("\\", "/")
    # Many file systems ignore case, but `docs/agents.md` is a page about agents.
    case = re.NOFLAG if _IN_A_MANUAL.search(path) else re.IGNORECASE
    return bool(re.search(_INSTRUCTIONS, path, case) or _PROMPT_FILE.search(path))


def headings(text: str) -> list[Heading]:
    found: list[Heading] = []
    still_open: list[tuple[str, int]] = []  # the tag and position of each
    front_matter = _FRONT_MATTER.match(text)
    body = front_matter.end() if front_matter else len(text) - len(text.removeprefix("\ufeff"))
    line_starts = [body, *(end.end() for end in LINE_END.finditer(text, body))]
    for token in _BLOCKS.parse(text[body:]):
        if token.type == "heading_open" and token.level == 0 and token.map:
            start = line_starts[token.map[0]]
            while still_open and still_open[-1][0] >= token.tag:
                position = still_open.pop()[1]
                found[position] = Heading(found[position].start, start)
            still_open.append((token.tag, len(found)))
            found.append(Heading(start, len(text)))
    return found
