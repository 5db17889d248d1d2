"""Whose model a name stands for. A vendor's rules hold in whichever format its model is reached."""

import re

OPENAI_MODEL = re.compile(r"(^|[/:.])(gpt-|chatgpt|o\d|codex|computer-use)")
CLAUDE_MODEL = re.compile(r"claude|opus|sonnet|haiku")
GEMINI_MODEL = re.compile(r"gemini")

_VERSION = re.compile(r"(?<![\dv:])(\d)(?:[-.](\d))?(?![\db])")


def version_of(model: str) -> tuple[int, int] | None:
    """Of a Claude or Gemini model, whatever a gateway or a cloud has put before its name."""
    name = CLAUDE_MODEL.search(model) or GEMINI_MODEL.search(model)
    found = _VERSION.search(model, name.start()) if name else None
    return (int(found[1]), int(found[2] or 0)) if found else None
