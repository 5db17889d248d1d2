"""Recall as a tool that a model can call."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import ValidationError

from ullage_protocol.base import JsonObject, explain
from ullage_protocol.errors import UllageError
from ullage_protocol.fitting import RecallParams
from ullage_protocol.recall_tool import ARGUMENTS, DESCRIPTION, LENT_NAME, NAME, SCHEMA
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages.conversation import Entry, Frame
from ullage_server.engine.messages.view import Part
from ullage_server.engine.session.archive import Archive
from ullage_server.engine.session.recall import recall

_PAGE_CHARACTERS = 8000


def definition(message_format: Format) -> JsonObject:
    return message_format.tool_definition(NAME, DESCRIPTION, SCHEMA)


def _tool_names(message_format: Format, frame: Frame) -> list[str]:
    entries = message_format.frame_entries(frame)
    return [tool.name for entry in entries for part in entry.view.parts for tool in part.tools]


def is_callable(message_format: Format, frame: Frame) -> bool:
    """The caller's own tool counts too, such as that of ullage's MCP server."""
    return any("recall" in name.lower() for name in _tool_names(message_format, frame))


def is_lent(message_format: Format, frame: Frame) -> bool:
    """Whether the agent declares the tool, and leaves the answers to ullage."""
    return any(name.endswith(LENT_NAME) for name in _tool_names(message_format, frame))


def _is_recall(call: Part) -> bool:
    return call.name == NAME or call.name.endswith(LENT_NAME)


def with_tool(message_format: Format, frame: Frame) -> Frame:
    """Unchanged if the caller answers the tool itself, or has no tools and so may not expect a call."""
    tools = message_format.tools_in(frame.fields) if message_format.tools_key in frame.fields else []
    if not tools or any(tool.name == NAME for tool in message_format.tool_specs(frame.fields)):
        return frame
    changed = message_format.tool_fields([*tools, definition(message_format)], frame.fields)
    return replace(frame, fields=frame.fields | changed)


def answer(call: Part, archive: Archive) -> Part:
    """The same history always gives the same answer, whatever its context holds."""
    result = Part("result", call_id=call.call_id, name=call.name)
    given = {key: value for key, value in (call.arguments or {}).items() if key in ARGUMENTS and value}
    try:
        page = recall(archive, set(), RecallParams(session_id="any", max_characters=_PAGE_CHARACTERS, **given))
    except ValidationError as error:
        return replace(result, text=explain(error), is_error=True)
    except UllageError as error:
        return replace(result, text=error.message, is_error=True)
    texts = [f"[{item.handle}, {item.role}]\n{item.text}" for item in page.items] or ["Nothing was found."]
    more = [f"There is more. Call again with the cursor {page.next_cursor}."] if page.next_cursor else []
    return replace(result, text="\n\n".join([*texts, *more]))


def calls_in(message_format: Format, messages: Sequence[JsonObject]) -> list[Part]:
    return [call for each in messages for call in message_format.read(each).of_kind("call") if call.name == NAME]


def with_answers(message_format: Format, message: JsonObject, earlier: list[Entry]) -> JsonObject:
    """With the real answers in place of what the agent said: an error for an unknown tool, or a receipt."""
    waiting: list[Part] = []
    start = next((n + 1 for n in range(len(earlier) - 1, -1, -1) if earlier[n].view.role == "assistant"), 0)
    while start and earlier[start - 1].view.role == "assistant":
        start -= 1
    for entry in earlier[start:]:
        waiting += [call for call in entry.view.of_kind("call") if _is_recall(call)]
    for index, part in enumerate(message_format.read(message).parts if waiting else ()):
        calls = (call for call in waiting if part.kind == "result" and part.answers(call))
        if call := next(calls, None):
            waiting = [each for each in waiting if each is not call]
            message = message_format.with_new_result(message, index, answer(call, Archive.of(earlier[:start])))
    return message
