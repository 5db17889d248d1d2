"""Whose model a name stands for. A vendor's rules hold in whichever format its model is reached."""

import re

OPENAI_MODEL = re.compile(r"(^|[/:.])(gpt-|chatgpt|o\d|codex|computer-use)")
CLAUDE_MODEL = re.compile(r"claude|opus|sonnet|haiku|fable|mythos")
GEMINI_MODEL = re.compile(r"gemini")
# These refuse a reply that has lost its reasoning.
NEEDS_ITS_REASONING = re.compile(r"deepseek|kimi")

_VERSION = re.compile(r"(?<![\dv:])(\d)(?:[-.](\d))?(?![\db])")


def is_a_vendors(model: str) -> bool:
    """Whether only its vendor and the large clouds serve it. With no model named, that is assumed."""
    name = model.lower()
    is_known = any(each.search(name) for each in (CLAUDE_MODEL, GEMINI_MODEL, OPENAI_MODEL))
    return not name or (is_known and "oss" not in name)


def version_of(model: str) -> tuple[int, int] | None:
    """Of a Claude or Gemini model, whatever a gateway or a cloud has put before its name."""
    name = CLAUDE_MODEL.search(model) or GEMINI_MODEL.search(model)
    found = _VERSION.search(model, name.start()) if name else None
    return (int(found[1]), int(found[2] or 0)) if found else None


def cache_seconds(model: str, asked: str | None) -> int | None:
    """How long its provider keeps a prompt, if it says so. `asked` is the request's own choice, such as `1h`."""
    if lifetime := re.fullmatch(r"(\d{1,3})([mh])", asked or ""):
        return int(lifetime[1]) * (60 if lifetime[2] == "m" else 3600)
    if CLAUDE_MODEL.search(name := model.lower()):
        return 300
    if not (OPENAI_MODEL.search(name) and is_a_vendors(name)):
        return None
    version = re.search(r"gpt-(\d)(?:\.(\d+))?", name)
    return 1800 if version and (int(version[1]), int(version[2] or 0)) >= (5, 6) else 600


def binds_thinking(model: str) -> bool | None:
    """Whether the model refuses its thinking once anything before it has changed. None if the name is no clue."""
    if NEEDS_ITS_REASONING.search(model):
        return False
    version = version_of(model) if CLAUDE_MODEL.search(model) else None
    return None if version is None else version >= ((5, 1) if "fable" in model else (5, 5))
