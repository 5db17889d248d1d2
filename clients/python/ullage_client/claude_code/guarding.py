"""Turns the server's verdict on a prompt, a tool call or a tool's output into what Claude Code can do about it."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from ullage_client.claude_code.event import Event
from ullage_client.claude_code.reply import Reply
from ullage_client.connection import Ask, Json
from ullage_client.status import UsageError


class _Traffic(NamedTuple):
    field: str
    direction: str
    noun: str


_TRAFFIC = {
    "UserPromptSubmit": _Traffic("prompt", "input", "prompt"),
    "PreToolUse": _Traffic("tool_input", "toolCall", "tool call"),
    "PostToolUse": _Traffic("tool_response", "toolResult", "tool output"),
    "PostToolUseFailure": _Traffic("error", "toolResult", "tool error"),
}
# The server reports a broken guard as a tripwire. It is our failure, and must not stop the user.
_FAULTS = ("guard-crashed", "guard-timed-out")
_OUTSIDE_TOOLS = ("WebFetch", "WebSearch", "mcp__")
_ESC = r"(?:\x1b|\\u001b)"  # as it stands in text, or in JSON
_ESCAPE = re.compile(rf"{_ESC}|[\x9b\x9d]")
# Colours but for 8, which conceals; the cursor's moves; erasing; and the two ends of a link.
_DRAWING = re.compile(rf"{_ESC}(?:\[(?!(?:\d+;)?0?8[;m])[\d;:]*[mA-HJK]|\[\?25[hl]|\]8;;|\\)")
_ABOUT_PLACEHOLDERS = (
    "ullage replaced parts of this output with [REDACTED:...] placeholders. The originals are unchanged, so do not "
    "write a placeholder back to a file."
)


def guard(ask: Ask, event: Event, reply: Reply) -> None:
    name = event.get("hook_event_name")
    if name not in _TRAFFIC:
        return
    field, direction, noun = _TRAFFIC[name]
    if (value := event.get(field)) is None:
        raise UsageError(f"The {name} event has no {field}.")
    if name == "PreToolUse" and event.get("tool_name") in ("Edit", "MultiEdit"):
        value = _without_replaced_text(value)
    # As one text, because a key such as "password" says what its value is.
    params = {
        "text": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
        "direction": direction,
    }
    findings = ask("guard/check", params)["findings"]
    if faults := [each for each in findings if each["rule"] in _FAULTS]:
        reply.tell_user(f"This {noun} was not fully checked ({_named(faults)}).")
    routine = _routine_rules(event, params["text"]) if direction == "toolResult" else set()
    if warnings := [each for each in findings if each["verdict"] == "warn" and each["rule"] not in routine]:
        reply.tell_user(f"Warning about this {noun} ({_named(warnings)}).")
    trips = [each for each in findings if each["verdict"] == "tripwire" and each["rule"] not in _FAULTS]
    if not trips:
        return
    blocked = f"ullage blocked this {noun} ({_named(trips)})."
    if name == "UserPromptSubmit" and event.get("source") not in (None, "user", "sdk"):
        reply.block_prompt(f"{blocked} You did not type it: a notification or a scheduled prompt was dropped.")
    elif name == "UserPromptSubmit":
        reply.block_prompt(f"{blocked} Take that part out, or allow it in ullage's config.")
    elif name == "PreToolUse":
        reply.deny_call(f"{blocked} Leave that part out, or ask the user.")
    elif name == "PostToolUse":
        # Only the guards that tripped, so that what merely drew a warning stays readable.
        guards = sorted({each["guard"] for each in trips})
        redacted = ask("guard/check", {**params, "guards": guards, "redact": True})["redactedText"]
        reply.replace_output(redacted if isinstance(value, str) else json.loads(redacted))
        reply.tell_model(_ABOUT_PLACEHOLDERS)
        reply.tell_user(f"Redacted this {noun} ({_named(trips)}).")
    else:
        reply.tell_user(f"The model sees this {noun} ({_named(trips)}): Claude Code lets no hook change it.")


def _routine_rules(event: Event, output: str) -> set[str]:
    """Programs colour and redraw their output, and Claude Code adds reminders to it. One in a web page is forged."""
    rules = {"terminal-colour"}
    if not _ESCAPE.search(_DRAWING.sub("", output)):
        rules.add("terminal-escape")
    if not str(event.get("tool_name")).startswith(_OUTSIDE_TOOLS):
        rules.add("reminder-tag")
    return rules


def _without_replaced_text(arguments: Any) -> Any:
    """An edit that takes a secret out of a file has to quote it."""
    if isinstance(arguments, list):
        return [_without_replaced_text(each) for each in arguments]
    if isinstance(arguments, dict):
        return {key: _without_replaced_text(value) for key, value in arguments.items() if key != "old_string"}
    return arguments


def _named(findings: Iterable[Json]) -> str:
    return ", ".join(dict.fromkeys(f"{each['guard']}/{each['rule']}" for each in findings))
