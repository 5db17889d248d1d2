"""What a tool call does, judged by the names that agents commonly give their tools and arguments."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from ullage_server.engine.messages import shell
from ullage_server.engine.messages.loose_json import as_text
from ullage_server.engine.messages.view import Part

# `plan` writes a todo list, `ask` returns the user's answer, and `instruct` returns instructions such as a skill.
Action = Literal["read", "change", "run", "plan", "ask", "instruct", "other"]
ToolRoles = Mapping[str, Action]

# By name, in small letters and without underscores.
_KNOWN: dict[str, Action] = {
    **dict.fromkeys(("todowrite", "updateplan", "writetodos", "taskcreate", "taskupdate", "updatetodolist"), "plan"),
    **dict.fromkeys(("askuserquestion", "askuser", "requestuserinput", "question", "askfollowupquestion"), "ask"),
    **dict.fromkeys(("skill", "activateskill", "loadskill"), "instruct"),
}
_PATH_KEYS = (
    "path",
    "file_path",
    "filePath",
    "absolute_path",
    "notebook_path",
    "filename",
    "file_name",
    "file",
    "target_file",
)
_CHANGES = re.compile(r"edit|write|create|patch|replace|insert|delete|remove|append|update", re.IGNORECASE)
_READS = re.compile(r"read|view|open|cat\b|get_file", re.IGNORECASE)
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)


class Activity(NamedTuple):
    action: Action
    files: tuple[str, ...] = ()
    command: str = ""


def activity(call: Part, roles: ToolRoles | None = None) -> Activity:
    """`roles` is the user's word on what their tools do."""
    arguments = call.arguments or {}
    given = arguments.get("command") or arguments.get("cmd")
    command = " ".join(map(as_text, given)) if isinstance(given, list) else as_text(given)
    if _is_script(call):
        command = "\n".join(shell.commands_in(call.text))
    path = next((value for key in _PATH_KEYS if (value := as_text(arguments.get(key)))), None)
    if role := (roles or {}).get(call.name) or _KNOWN.get(call.name.lower().replace("_", "")):
        first = next(filter(None, map(as_text, arguments.values())), "")
        files = tuple(filter(None, [path or first])) if role in ("read", "change") else ()
        return Activity(role, files, (command or first) if role == "run" else "")
    if "*** " in call.text and (patched := _PATCHED_FILE.findall(patch_in(call) or command)):
        return Activity("change", tuple(dict.fromkeys(patched)))
    if path:
        # An editor tool with sub-commands is named for editing even when it only views.
        verb = command if command.isidentifier() else call.name
        if _READS.search(verb) and not _CHANGES.search(verb):
            return Activity("read", (path,))
        if _CHANGES.search(verb):
            return Activity("change", (path,))
    if shown := shell.files_shown(command):
        return Activity("read", shown, command)
    return Activity("run", command=command) if command else Activity("other")


def _is_script(call: Part) -> bool:
    return call.name == "exec" and call.arguments is None


def patch_in(call: Part) -> str:
    arguments = call.arguments
    if arguments is None:
        return shell.patches_in(call.text) if _is_script(call) else call.text
    return next(filter(None, (as_text(arguments.get(key)) for key in ("input", "patch", "patchText", "diff"))), "")
