"""What a tool call does, judged by the names that coding agents commonly give their tools and arguments."""

import re
from typing import Literal, NamedTuple

from ullage_server.engine.messages.loose_json import as_text
from ullage_server.engine.messages.view import Part

_PATH_KEYS = ("path", "file_path", "filePath", "notebook_path", "filename", "file_name", "file", "target_file")
_CHANGES = re.compile(r"edit|write|create|patch|replace|insert|delete|remove|append|update", re.IGNORECASE)
_READS = re.compile(r"read|view|open|cat\b|get_file", re.IGNORECASE)
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$", re.MULTILINE)
_SHELL_READ = re.compile(r"(?:cat|nl -ba|(?:head|tail)(?: -n)?(?: ?-?\d+)?|sed -n \S+) ['\"]?([\w./~@+-]+)['\"]?")


class Activity(NamedTuple):
    action: Literal["read", "change", "run", "other"]
    files: tuple[str, ...] = ()
    command: str = ""


def activity(call: Part) -> Activity:
    arguments = call.arguments or {}
    given = arguments.get("command") or arguments.get("cmd")
    command = " ".join(map(as_text, given)) if isinstance(given, list) else as_text(given)
    patch = as_text(arguments.get("input") or arguments.get("patch")) or command if arguments else call.text
    if patched := _PATCHED_FILE.findall(patch):
        return Activity("change", tuple(dict.fromkeys(patched)))
    if path := next((value for key in _PATH_KEYS if (value := as_text(arguments.get(key)))), None):
        # An editor tool with sub-commands is named for editing even when it only views.
        verb = command if command.isidentifier() else call.name
        if _READS.search(verb) and not _CHANGES.search(verb):
            return Activity("read", (path,))
        if _CHANGES.search(verb):
            return Activity("change", (path,))
    if shown := _SHELL_READ.fullmatch(command):
        return Activity("read", (shown[1],), command)
    return Activity("run", command=command) if command else Activity("other")
