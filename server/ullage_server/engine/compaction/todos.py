"""The todo list, as the tools of Claude Code, Codex, Gemini CLI and opencode write it."""

import re
from typing import NamedTuple

from ullage_server.engine.messages.loose_json import as_object, as_text
from ullage_server.engine.messages.view import Part

DONE = ("completed", "done", "cancelled")
_TEXT_KEYS = ("content", "step", "description", "subject", "title", "text", "task")
_CHECKBOX = re.compile(r"^\W*?\[(.)\] +(.+)$", re.MULTILINE)
_NEW_NUMBER = re.compile(r"#(\w+)")
_STATUS = "pending|in_progress|completed"
_LISTED = re.compile(rf"^\W*#(\w+)\.? \[({_STATUS})\]|^Task #(\w+):.*\nStatus: ({_STATUS})", re.MULTILINE)


class Todo(NamedTuple):
    status: str
    text: str


Todos = dict[str, Todo]  # in the list's own order


def writes_the_list(call: Part) -> bool:
    arguments = call.arguments or {}
    return "taskId" not in arguments and "subject" not in arguments and _whole_list(call) is not None


def after(todos: Todos, call: Part, result: str) -> Todos:
    arguments = call.arguments or {}
    if writes_the_list(call):
        return {f"item {n}": item for n, item in enumerate(_whole_list(call) or ()) if item.text}
    if "taskId" in arguments:
        key = str(arguments["taskId"])
        status, text = todos.get(key) or Todo("pending", f"#{key}")
        subject = as_text(arguments.get("subject"))
        todos = todos | {
            key: Todo(as_text(arguments.get("status")) or status, f"#{key} {subject}" if subject else text)
        }
    elif "subject" in arguments:
        key = found[1] if (found := _NEW_NUMBER.search(result)) else str(len(todos) + 1)
        text = ": ".join(filter(None, (as_text(arguments.get(name)) for name in ("subject", "description"))))
        is_new_list = key in todos or "item 0" in todos
        todos = ({} if is_new_list else todos) | {key: Todo("pending", f"#{key} {text}")}
    # Another agent may have changed a task. Only its number and status are taken from the result.
    for found in _LISTED.finditer(result):
        key, status = filter(None, found.groups())
        todos = todos | {key: Todo(status, todos[key].text if key in todos else f"#{key}")}
    return {key: item for key, item in todos.items() if item.status != "deleted"}


def _whole_list(call: Part) -> list[Todo] | None:
    values = (call.arguments or {}).values()
    if (listed := next((value for value in values if isinstance(value, list)), None)) is not None:
        return list(map(_item, listed))
    ticked = (item for value in values for item in _CHECKBOX.findall(as_text(value)))
    return [Todo("completed" if box in "xX" else "pending", text) for box, text in ticked] or None


def _item(given: object) -> Todo:
    fields = as_object(given)
    text = as_text(given) or next(filter(None, (as_text(fields.get(key)) for key in _TEXT_KEYS)), "")
    return Todo(as_text(fields.get("status"))[:20] or ("completed" if fields.get("done") is True else "pending"), text)
