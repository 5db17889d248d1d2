"""Whose turn must come between two messages, for the providers that mind. None stands for an end of the list."""

from ullage_server.engine.formats.vendors import CLAUDE_MODEL, OPENAI_MODEL
from ullage_server.engine.messages.view import Role, View


def may_be_strict(model: str) -> bool:
    """Any other model may be behind a chat template that needs the roles to take turns, as Mistral's and Gemma's do."""
    is_lenient = not model or CLAUDE_MODEL.search(model) or (OPENAI_MODEL.search(model) and "oss" not in model)
    return not is_lenient


def strictly_between(before: View | None, after: View | None) -> Role | None:
    """The user's side speaks first and last, and the two sides take turns."""
    if after is None:
        return "user" if before and before.role == "assistant" else None
    if after.role == "assistant":
        return None if before and before.is_users_side else "user"
    return "assistant" if before and before.is_users_side and after.role != "tool" else None
