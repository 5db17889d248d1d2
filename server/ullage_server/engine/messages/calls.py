"""What a tool call does, judged by the names that agents commonly give their tools and arguments."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from ullage_server.engine.messages import shell
from ullage_server.engine.messages.loose_json import as_text
from ullage_server.engine.messages.view import Part, ToolSpec

# `read` and `change` are about files, and `run` is a shell command. `plan` writes a todo list, `ask` returns the
# user's answer, `instruct` returns instructions such as a skill, and `report` returns a sub-agent's findings.
# A `lookup` changes nothing. Any `other` call may have a lasting effect.
Action = Literal["read", "change", "run", "plan", "ask", "instruct", "report", "lookup", "other"]
ToolRoles = Mapping[str, Action]

# By name, in small letters and without underscores.
_KNOWN: dict[str, Action] = {
    **dict.fromkeys(("todowrite", "updateplan", "writetodos", "updatetodolist"), "plan"),
    **dict.fromkeys(("taskcreate", "taskupdate", "tasklist", "taskget"), "plan"),
    **dict.fromkeys(("askuserquestion", "askuser", "requestuserinput", "question", "askfollowupquestion"), "ask"),
    **dict.fromkeys(("skill", "activateskill", "loadskill", "enterplanmode", "exitplanmode"), "instruct"),
    **dict.fromkeys(("task", "agent", "waitagent", "invokeagent", "delegatetoagent", "codebaseinvestigator"), "report"),
    **dict.fromkeys(("bashoutput", "taskoutput", "writestdin"), "lookup"),
}
_WORD_OF_A_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ONLY_LOOKS = frozenset(
    "get list search find fetch lookup look read show describe retrieve browse grep glob ls calculate think recall "
    "inspect screenshot".split()
)
_ONLY_LOOKS_IF_FIRST = ("query", "view", "check", "count", "status")  # later in a name, each may be a noun
_MAY_ACT = frozenset(
    "and or then create update delete remove send set add book cancel write save mark in out execute run change post "
    "submit clear".split()
)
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
    if command:
        return Activity("run", command=command)
    words = [word.lower() for word in _WORD_OF_A_NAME.findall(call.name.rpartition("__")[2])]
    looks = not _ONLY_LOOKS.isdisjoint(words) or any(word in _ONLY_LOOKS_IF_FIRST for word in words[:1])
    return Activity("lookup" if looks and _MAY_ACT.isdisjoint(words) else "other")


def roles_with(tools: Iterable[ToolSpec], configured: ToolRoles) -> ToolRoles:
    """The user's word comes before a tool's own annotation. That comes before its name, unless the name says `read`."""
    hinted: dict[str, Action] = {
        tool.name: "lookup" if tool.is_read_only else "other"
        for tool in tools
        if tool.is_read_only is not None and not (_READS if tool.is_read_only else _CHANGES).search(tool.name)
    }
    return {**hinted, **configured}


def _is_script(call: Part) -> bool:
    return call.name == "exec" and call.arguments is None


def patch_in(call: Part) -> str:
    arguments = call.arguments
    if arguments is None:
        return shell.patches_in(call.text) if _is_script(call) else call.text
    return next(filter(None, (as_text(arguments.get(key)) for key in ("input", "patch", "patchText", "diff"))), "")
