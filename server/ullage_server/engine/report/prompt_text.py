"""Reads back from a system prompt's text what went into it."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import escape, unescape

from ullage_protocol.prompt import ContextFile, Skill

_QUOTES = {"&quot;": '"', "&apos;": "'"}
_INSTRUCTIONS_OPENING = re.compile(r'<project_instructions path="([^"\n]*)">\n')
_HEADING = re.compile(r"^## (.+)$", re.MULTILINE)
_NAMES_A_FILE = re.compile(r"^~|[/\\]|\b(AGENTS|CLAUDE|SYSTEM|APPEND_SYSTEM)\.md$", re.IGNORECASE)
# "## Build / test" and "## CI/CD" are headings inside a file, though they hold a slash.
_LOOKS_LIKE_A_PATH = re.compile(r"^([~./\\]|[A-Za-z]:)|\.\w+$")
_LISTED_SKILL = re.compile(r"^- ([^\s]+): .*\(file: [^\n]*\)$", re.MULTILINE)
_SNIPPET = re.compile(r"^- ([\w.-]+): (.+)$", re.MULTILINE)


def enclosed(text: str, opening: re.Pattern[str], closing: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each opening with its body, in linear time."""
    position = 0
    while (found := opening.search(text, position)) and (position := text.find(closing, found.end())) >= 0:
        yield found, text[found.end() : position]


def _last_element(text: str, name: str) -> str:
    """The last, because a later system message replaces a section."""
    bodies = [body for _, body in enclosed(text, re.compile(f"<{name}>"), f"</{name}>")]
    return bodies[-1].strip() if bodies else ""


def _region(text: str, opening: str, *closings: str) -> str:
    rest = text.partition(opening)[2]
    return rest[: min((end for closing in closings if (end := rest.find(closing)) >= 0), default=len(rest))]


def context_files(prompt: str) -> list[ContextFile]:
    tagged = {found[1]: body for found, body in enclosed(prompt, _INSTRUCTIONS_OPENING, "\n</project_instructions>")}
    if tagged:
        return [ContextFile(path=path, content=content) for path, content in tagged.items()]
    region = _region(prompt, "\n\n# Project Context\n\n", "\n\nThe following skills provide", "\nCurrent date: ")
    headings = [h for h in _HEADING.finditer(region) if _NAMES_A_FILE.search(h[1]) and _LOOKS_LIKE_A_PATH.search(h[1])]
    ends = [heading.start() for heading in headings[1:]] + [len(region)]
    return [
        ContextFile(path=heading[1], content=region[heading.end() : end].removeprefix("\n\n").removesuffix("\n\n"))
        for heading, end in zip(headings, ends, strict=False)
    ]


def skill_entry(skill: Skill) -> str:
    """The text that advertises one skill. The preamble that all share belongs to the base prompt."""
    if skill.disable_model_invocation:
        return ""
    fields = {"name": skill.name, "description": skill.description, "location": skill.file_path}
    quotes = {mark: entity for entity, mark in _QUOTES.items()}
    lines = [f"    <{tag}>{escape(value, quotes)}</{tag}>" for tag, value in fields.items()]
    return "\n".join(["  <skill>", *lines, "  </skill>"])


def skill_entries(prompt: str) -> dict[str, str]:
    """By name: pi's elements, or Codex's list."""
    entries = {}
    for _, body in enclosed(prompt, re.compile("<skill>"), "</skill>"):
        name, description, path = (
            unescape(_last_element(body, tag), _QUOTES) for tag in ("name", "description", "location")
        )
        if name:
            entries[name] = skill_entry(Skill(name=name, description=description, file_path=path))
    return entries or {
        found[1]: found[0] for found in _LISTED_SKILL.finditer(_last_element(prompt, "skills_instructions"))
    }


def guidelines(prompt: str) -> str:
    older = _region(
        prompt,
        "\nGuidelines:\n",
        "\n\nPi documentation",
        "\n\n# Project Context",
        "\n\n<project_context>",
        "\nCurrent date: ",
    )
    return _last_element(prompt, "rules") or older.strip()


def bullets(section: str) -> list[str]:
    return [line.strip()[2:] for line in section.split("\n") if line.strip().startswith("- ")]


def tool_snippets(prompt: str) -> dict[str, str]:
    return dict(_SNIPPET.findall(_last_element(prompt, "tools") or _region(prompt, "\nAvailable tools:\n", "\n\n")))


def appended(prompt: str) -> str:
    return _last_element(prompt, "addendum")
