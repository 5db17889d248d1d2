"""The todo list, as the tools of Claude Code, Codex, Gemini CLI and opencode write it."""

import re

from ullage_server.engine.compaction.digest.model import Call, Memory, PlanItem
from ullage_server.engine.messages.loose_json import as_object, as_text

_TEXT_KEYS = ("content", "step", "description", "subject", "title", "text", "task")
_CHECKBOX = re.compile(r"^\W*?\[(.)\] +(.+)$", re.MULTILINE)
_NEW_NUMBER = re.compile(r"#(\w+)")
_MOST_ITEMS, _LONGEST_ITEM = 200, 600
DONE = ("completed", "done", "cancelled")


def note_plan(memory: Memory, call: Call, result: str) -> None:
    arguments = call.arguments or {}
    listed = next((value for value in arguments.values() if isinstance(value, list)), None)
    ticked = [item for value in arguments.values() for item in _CHECKBOX.findall(as_text(value))]
    if "taskId" in arguments:
        key = str(arguments["taskId"])
        item = memory.plan.setdefault(key, PlanItem(f"#{key}", "pending"))
        item.status, memory.plan_at = as_text(arguments.get("status")) or item.status, -1
        item.text = f"#{key} {arguments['subject']}" if as_text(arguments.get("subject")) else item.text
        if item.status == "deleted":
            del memory.plan[key]
    elif "subject" in arguments:
        key = found[1] if (found := _NEW_NUMBER.search(result)) else str(len(memory.plan) + 1)
        if key in memory.plan or memory.plan_at >= 0:  # the numbers have started again, so this is a new list
            memory.plan = {}
        text = ": ".join(filter(None, (as_text(arguments.get(name)) for name in ("subject", "description"))))
        memory.plan[key], memory.plan_at = PlanItem(f"#{key} {text[:_LONGEST_ITEM]}", "pending"), -1
    elif listed is not None or ticked:
        items = [PlanItem(text, "completed" if box in "xX" else "pending") for box, text in ticked]
        items = items if listed is None else list(map(_item, listed))
        memory.plan, memory.plan_at = {f"item {n}": item for n, item in enumerate(items) if item.text}, call.at
    while len(memory.plan) > _MOST_ITEMS:
        del memory.plan[
            next((key for key, item in memory.plan.items() if item.status in DONE), next(iter(memory.plan)))
        ]


def _item(given: object) -> PlanItem:
    fields = as_object(given)
    text = as_text(given) or next(filter(None, (as_text(fields.get(key)) for key in _TEXT_KEYS)), "")
    status = as_text(fields.get("status")) or ("completed" if fields.get("done") is True else "pending")
    return PlanItem(text[:_LONGEST_ITEM], status[:20])
