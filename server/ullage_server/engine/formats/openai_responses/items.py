"""The kinds of item in Responses, and how each is read."""

from typing import Any, cast

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import content
from ullage_server.engine.formats.content import CONTENT_KINDS, Treatment
from ullage_server.engine.messages.loose_json import as_list, as_object, as_objects, as_text
from ullage_server.engine.messages.view import Nature, Part, Role, ToolSpec, View

# The client answers each of these with an item whose kind ends in `_output`.
_CALLS = ("function_call", "custom_tool_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call")
# These pair in the same way, but the provider may answer them, or leave the answer out. So they are never repaired.
_OTHER_CALLS = ("clock_call", "multi_agent_call", "video_metadata_call", "video_read_call", "program")
_PROVIDER_WORK = ("web_search_call", "file_search_call", "image_generation_call", "code_interpreter_call", "mcp_call")
KINDS: dict[str, Treatment] = {
    **CONTENT_KINDS,
    "message": "message",
    "agent_message": "message",
    "reasoning": "thinking",
    **dict.fromkeys(_CALLS, "call"),
    **{f"{kind}_output": "result" for kind in _CALLS},
    **dict.fromkeys((*_OTHER_CALLS, "tool_search_call", "mcp_approval_request"), "providerCall"),
    **{f"{kind}_output": "providerResult" for kind in _OTHER_CALLS},
    "tool_search_output": "providerResult",
    "mcp_approval_response": "providerResult",
    **dict.fromkeys((*_PROVIDER_WORK, "mcp_list_tools"), "providerWork"),
    "additional_tools": "tools",
    "configuration_update": "setting",
    "compaction_trigger": "setting",
    "current_time_reminder": "data",
    "reasoning_deadline": "data",
    "compaction": "summary",
    "item_reference": "reference",
}
ARGUMENT_KEYS = ("arguments", "input", "action", "actions", "operation")
_ROLES: dict[str, Role] = {
    "providerCall": "assistant",
    "providerWork": "assistant",
    "reference": "assistant",  # clients send their own items whole, and refer to the model's
    "providerResult": "tool",
    "setting": "system",
}


def read_item(item: JsonObject) -> View:
    """Of any item but a message with a role."""
    kind = as_text(item.get("type")) or "item_reference"
    treatment = "unknown" if kind in CONTENT_KINDS or kind == "message" else KINDS.get(kind, "unknown")
    match treatment:
        case "message":
            is_report = as_text(item.get("author")).startswith(f"{as_text(item.get('recipient'))}/")
            # An agent's task comes from the agent above it. One below it only reports.
            return View(
                "other" if is_report and item.get("recipient") else "user", content.read_content(item.get("content"))
            )
        case "thinking":
            shown = content.read_content([*as_list(item.get("summary")), *as_list(item.get("content"))])
            sealed = len(as_text(item.get("encrypted_content")))
            return View("assistant", [Part("thinking", content.join_parts(shown).text, sealed_length=sealed)])
        case "call":
            given = next((item[key] for key in ARGUMENT_KEYS if item.get(key) is not None), None)
            call = content.read_call(item.get("call_id"), item.get("name") or kind, given)
            call.is_open, call.links = item.get("async") is True, content.links_in(item.get("caller"))
            return View("assistant", [call])
        case "result" if item.get("name") and not item.get("call_id") and not item.get("id"):
            return View("system", content.read_content(item.get("output")))  # Codex sends its goal so, with no call
        case "result":
            output = _shell_text(item.get("output")) if kind == "shell_call_output" else item.get("output")
            return View("tool", [content.read_result(item.get("call_id") or item.get("id"), output)])
        case "tools":
            return View("system", [content.read_tools(item.get("tools"))])
    part = content.read_opaque(item, cast(Nature, treatment), kind)
    if kind == "tool_search_output" and item.get("execution") == "client":
        part.loaded_tools = tuple(tool.name for deferred in (False, True) for tool in _tools_in(item, deferred))
    is_unknown_call = treatment == "unknown" and kind.endswith("_call")
    return View("assistant" if is_unknown_call else _ROLES.get(treatment, "other"), [part])


def _tools_in(item: JsonObject, deferred: bool) -> tuple[ToolSpec, ...]:
    return content.read_tools(item.get("tools"), deferred=deferred).tools


def _shell_text(output: Any) -> Any:
    def text_of(run: JsonObject) -> str:
        outcome = as_object(run.get("outcome"))
        ending = "Timed out" if outcome.get("type") == "timeout" else ""
        ending = f"Exit code {outcome['exit_code']}" if outcome.get("exit_code") else ending
        return "\n".join(filter(None, (as_text(run.get("stdout")), as_text(run.get("stderr")), ending)))

    return list(map(text_of, as_objects(output))) if isinstance(output, list) else output
