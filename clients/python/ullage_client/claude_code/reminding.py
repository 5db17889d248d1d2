"""Hands the model the sections and reminders of the ullage session that has the conversation's id."""

from contextlib import suppress

from ullage_client.claude_code.event import Event
from ullage_client.claude_code.reply import Reply
from ullage_client.connection import Ask
from ullage_protocol.errors import AlreadyExists, NotFound

_BEFORE_A_MODEL_CALL = ("SessionStart", "UserPromptSubmit", "PostToolUse", "PostToolUseFailure")
# After the other kinds of start, `resume` and `fork`, the history still holds the sections.
_FRESH_STARTS = ("startup", "clear", "compact")


def remind(ask: Ask, event: Event, reply: Reply, preset: str | None) -> None:
    name, session = event.get("hook_event_name"), {"sessionId": event.get("session_id")}
    # A reminder is given once, so it must not be spent on a blocked prompt or on a sub-agent.
    if name not in _BEFORE_A_MODEL_CALL or reply.blocks or event.get("agent_id") or not session["sessionId"]:
        return
    lacks_sections = name == "SessionStart" and event.get("source") in _FRESH_STARTS
    try:
        sections = ask("section/render", session)["text"]
    except NotFound:
        if preset is None:
            return
        with suppress(AlreadyExists):  # Hooks of parallel tool calls race.
            ask("session/create", {**session, "preset": preset, "cwd": event.get("cwd")})
            lacks_sections = True
        sections = ask("section/render", session)["text"]
    if name == "SessionStart" and event.window():
        ask("session/update", {**session, **event.window()})  # Later events may not tell it.
    try:
        if path := event.transcript():
            for reminder in ask("inject/check", {**session, "path": path, **event.window()})["reminders"]:
                reply.tell_model(reminder)
    finally:
        # Last, because the model may see only the start of a long text.
        if lacks_sections and sections:
            reply.tell_model(sections)
