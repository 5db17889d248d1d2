"""Text that an agent's own program puts among the user's messages. It is never taken for what the user wrote."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ullage_server.engine.messages import marks

TextKind = Literal[
    "words",  # the user's own
    "rule",  # binds the model until a later text with the same name replaces it
    "attachment",  # belongs to one request
    "report",  # of a sub-agent or a job
    "summary",  # of earlier messages
    "output",  # of a command that the user ran
    "noise",  # is sent again when it matters
    "digest",  # ullage's own, like the next
    "gap",
    "unknown",  # more likely an instruction than noise
]


class Text(NamedTuple):
    """One note, or the user's words. A message or a result may hold several."""

    kind: TextKind
    text: str
    names: tuple[str, ...] = ()


class _Row(NamedTuple):
    kind: TextKind
    name: str  # may use the groups of `opening`
    opening: re.Pattern[str]


def _row(kind: TextKind, name: str, *openings: str) -> _Row:
    return _Row(kind, name, re.compile("|".join(openings)))


def _tags(*names: str) -> str:
    return f"<({'|'.join(names)})(?: [^>]{{0,200}})?>"


MODE, PLAN, SKILL = "the plan mode", "the approved plan", "the skill "
ASKS = re.compile("[?？؟]")
LAUNCHES_A_SKILL = "Launching skill"  # a result, after which the skill itself comes as a text
INSTRUCTION_FILE = re.compile(r"(?:\b(?:SKILL|AGENTS|CLAUDE|CLAUDE\.local|GEMINI)|\.claude/rules/\S*)\.md\b")
# Gemini CLI's approval does not repeat the plan, so its text is only in the call that wrote this file.
PLAN_FILE = re.compile(r"\.gemini[/\\].*[/\\]plans[/\\][^/\\]+\.md$")
SUMMARY_OPENINGS = (
    "This session is being continued from a previous conversation",
    "Another language model started to solve this problem",
    "<state_snapshot>",
)
_SETTINGS = (
    *("environment_context", "environment_details", "session_context", "permissions instructions", "model_switch"),
    *("collaboration_mode", "multi_agent_mode", "multi_agent_role", "skills_instructions", "personality_spec"),
    *("command_sessions", "codex_internal_context", "token_budget", "current_time_reminder"),
)
# These take arguments, but ask nothing of the model.
_LOCAL_COMMANDS = "model mode effort compact clear config resume rename add-dir theme mcp plugin export".split()
# What a text is, by how it opens. The first row that matches counts.
_IN_ANY_TEXT = (
    _row("rule", SKILL + r"\1", r"Base directory for this skill: (?:[^\n]*[/\\])?([^\n/\\]{1,100})"),
    _row("rule", SKILL + r"\1", r"<skill>\s*(?:<name>([^<]{1,100}))?"),
    _row("rule", "AGENTS.md", "# AGENTS.md instructions", "<user_instructions>"),
    _row("rule", "session_context", "This is the Gemini CLI. We are setting up"),
    _row("rule", r"\1", _tags(*_SETTINGS)),
    _row("report", "", _tags("task-notification", "subagent_notification", "teammate-message")),
    _row("report", "", r"\[SYSTEM NOTIFICATION", "Background execution update:"),
    _row("output", "", _tags("bash-[a-z]+", "user_shell_command", "local-command-std[a-z]+", "ullage-step")),
    _row("attachment", "", _tags("ide_[a-z_]+")),
    _row("noise", "", _tags("local-command-caveat", "command-[a-z]+", "turn_aborted", marks.RECALLED)),
    _row("noise", "", "Caveat: The messages below", r"Tool loaded\.\Z", r"\[Request interrupted[^]]*]\Z"),
    _row("noise", "", rf"/(?:{'|'.join(_LOCAL_COMMANDS)}|exit|quit)?\Z"),
    _row("noise", "", r"Skill \S+ is already loaded"),
    _row("digest", "", f"<{marks.DIGEST}>"),
    _row("gap", "", re.escape(marks.GAP) + r"\Z"),
    _row("summary", "", *map(re.escape, (marks.SUMMARY_OPENING, *SUMMARY_OPENINGS))),
    _row("unknown", "", "Stop hook feedback:", _tags("user-prompt-submit-hook", "hook_context")),
)
# These count only in what is known to be the host's: a `<system-reminder>`, or a system message.
_IN_A_NOTE = (
    _row("words", "", "The (?:user|coordinator) sent (?:a|a new|the following) message"),
    _row("rule", MODE, "Plan mode is active", "## Exited Plan Mode", "# Plan Mode", "Your operational mode has"),
    _row("rule", "the auto mode", "While auto mode is active", "## Exited Auto Mode"),
    _row("rule", "the date", "The date has changed", "Today's date is"),
    # Each of these adds to the earlier ones of its kind.
    _row("rule", "", rf"Note: \S*{INSTRUCTION_FILE.pattern} (?:was modified|changed)"),
    _row("rule", "", "# MCP Server Instructions", "# Environment", "SessionStart hook additional", "Available agent"),
    _row("rule", "", "The following (?:deferred tools|skills|tools|MCP servers have)", "<tools>"),
    _row("unknown", "", r"\w+(?::\S+)? hook additional context:"),
    _row("attachment", "", r"Called the \w+ tool with", r"Result of calling the \w+ tool", "The user selected"),
    _row(
        "noise", "", "Whenever you read a file", "Warning: the file exists but", r"Note: \S+ (?:was modified|changed)"
    ),
    _row(
        "noise", "", r"The (?:TodoWrite tool hasn't|task tools haven't) been used", r"Here are the existing|#\d+\. \["
    ),
    _row("noise", "", "This is a reminder that your todo list", "Your todo list has changed", "Plan mode still active"),
    _row("noise", "", "The user opened the file", "Token usage:", "USD budget:", "<total_tokens>", "<new-diagnostics>"),
    _row("noise", "", "The following MCP servers are still", r"Carry on\.\Z"),
    *_IN_ANY_TEXT,
)
_REMINDER = f"<{marks.NOTE}>"
# The notes that a host adds at the end of a result or a message, by how each opens and closes.
_AT_THE_END = (
    (_REMINDER, f"</{marks.NOTE}>"),
    (f"<{marks.RECALLED}>", f"</{marks.RECALLED}>"),
    ("<hook_context>", "</hook_context>"),
    ("--- Newly Discovered Project Context ---", "--- End Project Context ---"),
)
_TAG = re.compile(r"<([\w -]{1,40}?)(?: \w+=[^>]{0,200})?>")
_NAMES_A_FILE = re.compile(
    r"^(?:Contents of|Instructions from:|Instructions no longer present:|--- Context from:) (\S[^\n]{0,300}?)"
    r"(?: \([^\n]*\))?(?::| ---)?$",
    re.MULTILINE,
)
_COMMAND = re.compile(r"<command-name>/?([^<]{1,200})</command-name>.{0,400}?<command-args>\s*[^\s<]", re.DOTALL)
_ASKS_FOR_A_SUMMARY = re.compile(
    r"Your task is to create a detailed summary of (?:the|this) conversation|"
    r"You are performing a CONTEXT CHECKPOINT COMPACTION|"
    r"(?:[Gg]enerate (?:a new|the)|evaluate the) <state_snapshot>|"
    r"Provide a detailed (?:prompt for continuing|but concise summary of) our"
)
_MOST_NOTES = 30  # in one text


def read(text: str) -> list[Text]:
    """All that a text on the user's side holds."""
    found: list[Text] = []
    text = text.strip()
    while text and len(found) < _MOST_NOTES:
        tag = _TAG.match(text)
        block, closing, rest = text.partition(f"</{tag[1]}>") if tag else (text, "", "")
        command = _COMMAND.search(text[:1000]) if text.startswith("<command-") else None
        known = _note(block + closing) if text.startswith(_REMINDER) else _look_up(_IN_ANY_TEXT, block + closing)
        if known is None or (command and command[1] not in _LOCAL_COMMANDS):
            break
        if known.kind == "report" and not text.startswith(_REMINDER):  # the host adds a line of its own after it
            return [*found, known._replace(text=text)]
        found, text = [*found, known], rest.lstrip()
    words, notes = split_result(text)
    return [*found, *([Text("words", words)] if words else []), *notes]


def read_system(text: str) -> list[Text]:
    """A system message may hold several notes, with only a blank line between them."""
    if text.startswith(_REMINDER):
        return [each._replace(kind="unknown") if each.kind == "words" else each for each in read(text)]
    return [_note("\n\n".join(paragraphs)) for paragraphs in _runs(text.strip().split("\n\n"))]


def _runs(paragraphs: list[str]) -> Iterator[list[str]]:
    """A known note runs on to the next known one. Noise does not, since it could hide an unknown instruction."""
    run: list[str] = []
    kind, count = None, 0
    for paragraph in paragraphs:
        known = _look_up(_IN_A_NOTE, paragraph.lstrip())
        is_inside = run and run[0].startswith(("<", "[SYSTEM")) and kind != "noise" and not run[-1].endswith(">")
        if run and count < _MOST_NOTES and not is_inside and (known or kind == "noise") and not _is_heading(run):
            yield run
            run, count = [], count + 1
        kind = (known.kind if known else None) if not run else kind
        run.append(paragraph)
    yield run


def _is_heading(run: list[str]) -> bool:
    return len(run) == 1 and run[0].startswith("#") and "\n" not in run[0] and not run[0].startswith("#1")


def split_result(text: str) -> tuple[str, list[Text]]:
    """The text without the notes that the host has added at its end, and those notes."""
    notes: list[Text] = []
    while len(notes) < _MOST_NOTES:
        end = text[-80:].rstrip()
        start = next((text.rfind(opening) for opening, closing in _AT_THE_END if end.endswith(closing)), -1)
        if start < 0:
            break
        text, notes = text[:start].rstrip(), [_note(text[start:].rstrip()), *notes]
    return text, notes


def _note(text: str) -> Text:
    inside = text.removeprefix(_REMINDER).removesuffix(f"</{marks.NOTE}>").strip()
    known = _look_up(_IN_A_NOTE, inside)
    if known is None and (paths := _NAMES_A_FILE.findall(inside)):
        return Text("rule", text, tuple(paths))
    return known._replace(text=text) if known else Text("unknown", text)


def _look_up(table: tuple[_Row, ...], text: str) -> Text | None:
    for kind, name, opening in table:
        if found := opening.match(text):
            return Text(kind, text, (found.expand(name),) if name else ())
    return None


def asks_for_a_summary(text: str) -> bool:
    """Whether it holds the instruction with which an agent starts its own compaction."""
    return bool(_ASKS_FOR_A_SUMMARY.search(text))
