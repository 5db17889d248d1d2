"""Whose turn must come between two messages, for the providers that mind. None stands for an end of the list."""

from ullage_server.engine.messages.view import Role, View


def around_system(before: View | None, after: View | None) -> Role | None:
    """A system message follows a user message, and is last or comes before a reply. No request ends with a reply."""
    if after is None:
        return "user" if before and before.role == "assistant" else None
    if before and before.role == "system" and after.role != "assistant":
        return "assistant"
    return "user" if after.role == "system" and not (before and before.is_users_side) else None


def strictly_between(before: View | None, after: View | None) -> Role | None:
    """The user's side speaks first, and the two sides take turns."""
    if after is None or after.role == "system" or (before and before.role == "system"):
        return around_system(before, after)
    if after.role == "assistant":
        return None if before and before.is_users_side else "user"
    return "assistant" if before and before.is_users_side and after.role != "tool" else None
