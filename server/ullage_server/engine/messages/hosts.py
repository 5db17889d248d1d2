"""Text that an agent's own program puts in the user's messages. It is never taken for what the user wrote."""

import re

from ullage_server.engine.messages.view import View

_INSTRUCTION_TAGS = "system-reminder|environment_context|user_instructions|session_context|environment_details|skill"
_OTHER_TAGS = (
    "command-name|command-message|command-args|local-command-[a-z]+|bash-[a-z]+|task-notification|ide_[a-z_]+|"
    "user-prompt-submit-hook|turn_aborted|subagent_notification|user_shell_command|teammate-message"
)
_BLOCK = re.compile(rf"<({_INSTRUCTION_TAGS}|{_OTHER_TAGS})(?: [^>]{{0,200}})?>")
_COMMAND = re.compile(r"<command-name>(/?[^<]{1,200})</command-name>")
_ARGUMENTS = re.compile(r"<command-args>(.*?)</command-args>", re.DOTALL)
# These take arguments, but ask nothing of the model.
_LOCAL_COMMANDS = re.compile(
    r"/?(model|mode|effort|compact|clear|config|resume|rename|add-dir|theme|mcp|plugin|export)"
)
_BARE_COMMAND = re.compile(r"/[\w:-]{0,40}")
SKILL_OPENING = "Base directory for this skill:"
_INSTRUCTION_OPENINGS = (SKILL_OPENING, "# AGENTS.md instructions", "This is the Gemini CLI. We are setting up")
SUMMARY_OPENINGS = (
    "This session is being continued from a previous conversation",
    "Another language model started to solve this problem",
    "<state_snapshot>",
)
_NOTICE_OPENINGS = ("[Request interrupted", "Caveat: The messages below", "Stop hook feedback:", "[SYSTEM NOTIFICATION")


def typed_words(view: View) -> str:
    """What the user wrote in a message, if anything."""
    if view.role != "user":
        return ""
    return "\n".join(filter(None, (_typed(part.text) for part in view.parts if part.kind == "text")))


def is_request(view: View) -> bool:
    """It holds the user's words, or something that they attached."""
    has_attachment = any(part.kind == "opaque" or (part.kind == "text" and part.media) for part in view.parts)
    return view.role == "user" and (has_attachment or bool(typed_words(view)))


def gives_instructions(view: View) -> bool:
    """Such as a project's AGENTS.md."""
    text = view.text.lstrip()
    opening = _BLOCK.match(text)
    return text.startswith(_INSTRUCTION_OPENINGS) or bool(opening and re.fullmatch(_INSTRUCTION_TAGS, opening[1]))


def _typed(text: str) -> str:
    text = text.strip()
    if text.startswith((*_INSTRUCTION_OPENINGS, *SUMMARY_OPENINGS, *_NOTICE_OPENINGS)) or _BARE_COMMAND.fullmatch(text):
        return ""
    if text.startswith("<command-") and (command := _COMMAND.search(text)):
        arguments = found[1].strip() if (found := _ARGUMENTS.search(text)) else ""
        return f"{command[1]} {arguments}" if arguments and not _LOCAL_COMMANDS.fullmatch(command[1]) else ""
    while opening := _BLOCK.match(text):
        text = text.partition(f"</{opening[1]}>")[2].lstrip()
        if opening[1] == "task-notification":  # the host adds a line of its own after it
            return ""
    reminder = text.find("\n<system-reminder>") if text.endswith("</system-reminder>") else -1
    return text if reminder < 0 else text[:reminder].rstrip()
