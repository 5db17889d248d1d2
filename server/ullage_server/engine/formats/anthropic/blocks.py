"""The kinds of block in Anthropic Messages, and how each is read."""

from typing import Any, cast

from ullage_server.engine.formats import content
from ullage_server.engine.formats.content import CONTENT_KINDS, Treatment
from ullage_server.engine.messages.loose_json import as_object, as_text
from ullage_server.engine.messages.view import Nature, Part

KINDS: dict[str, Treatment] = {
    **CONTENT_KINDS,
    "thinking": "thinking",
    "redacted_thinking": "thinking",
    "tool_use": "call",
    "tool_result": "result",
    "server_tool_use": "providerCall",
    "mcp_tool_use": "providerCall",
    "web_search_tool_result": "providerResult",
    "web_fetch_tool_result": "providerResult",
    "advisor_tool_result": "providerResult",
    "code_execution_tool_result": "providerResult",
    "bash_code_execution_tool_result": "providerResult",
    "text_editor_code_execution_tool_result": "providerResult",
    "tool_search_tool_result": "providerResult",
    "mcp_tool_result": "providerResult",
    "container_upload": "data",
    "mcp_tool_listing": "data",
    "fallback": "data",
    "tool_addition": "setting",
    "tool_removal": "setting",
    "compaction": "summary",
}


def read_block(block: Any) -> Part:
    fields = as_object(block)
    kind, status = as_text(fields.get("type")), fields.get("status")
    if kind in CONTENT_KINDS or kind not in KINDS:
        return content.read_block(block)
    match KINDS[kind]:
        case "call":
            part = content.read_call(fields.get("id"), fields.get("name"), fields.get("input"))
            part.links = content.links_in(fields.get("caller"))  # code that the provider runs can call tools
        case "result":
            is_error = fields.get("is_error") is True or status == "failed"
            part = content.read_result(fields.get("tool_use_id"), fields.get("content"), is_error=is_error)
            part.is_open = status == "running"
        case "thinking":
            part = Part("thinking", as_text(fields.get("thinking")), sealed_length=len(as_text(fields.get("data"))))
        case "summary":
            part = Part("opaque", as_text(fields.get("content")), name=kind, nature="summary")
        case nature:
            part = content.read_opaque(block, cast(Nature, nature))
    return part
