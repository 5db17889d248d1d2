"""Frameworks' own message shapes. They resemble a provider's, so a fit would misread them and lose calls or results."""

from ullage_protocol.base import JsonObject
from ullage_server.engine.messages.loose_json import as_object, as_objects, as_text

_VERCEL_PARTS = ("tool-call", "tool-result", "tool-approval-request", "tool-approval-response")
_LANGCHAIN_KINDS = ("human", "ai", "system", "tool", "HumanMessage", "AIMessage", "ToolMessage")
_AUTOGEN_KINDS = ("SystemMessage", "UserMessage", "AssistantMessage", "FunctionExecutionResultMessage", "TextMessage")
_OTHER_ID_KEYS = {"toolCallId", "call_id", "callId", "tool_use_id"}
_INTERACTION_KINDS = ("user_input", "model_output", "function_result")


def foreign_shape(message: JsonObject) -> str | None:
    kind, has_role = message.get("type"), "role" in message
    parts, blocks = as_objects(message.get("parts")), as_objects(message.get("content"))
    if any(block.get("type") in _VERCEL_PARTS for block in blocks) or "toolInvocations" in message:
        return "a message of Vercel's AI SDK"
    if has_role and "content" not in message and any("type" in part for part in parts):
        return "a UI message of Vercel's AI SDK"
    if any("part_kind" in part for part in parts):
        return "a message of pydantic-ai"
    has_bare_calls = any("args" in call for call in as_objects(message.get("tool_calls")))
    if has_bare_calls or (not has_role and (kind in _LANGCHAIN_KINDS or "lc" in message)):
        return "a message of LangChain"
    if not has_role and kind in _AUTOGEN_KINDS:
        return "a message of AutoGen"
    if not has_role and "callId" in message and as_text(kind):
        return "an item of the OpenAI Agents SDK for JavaScript"
    if not has_role and kind in _INTERACTION_KINDS:
        return "a step of Gemini's Interactions API"
    if isinstance(message.get("parts"), str):
        return "the shorthand of Gemini's SDK, with text for `parts`"
    if message.get("role") == "tool" and "tool_call_id" not in message and message.keys() & _OTHER_ID_KEYS:
        return "a tool result of an SDK that renames `tool_call_id`"
    if "blocks" in message and "additional_kwargs" in message:
        return "a message of LlamaIndex"
    if has_role and ("modelId" in as_object(message.get("modelInfo")) or "tokens" in as_object(message.get("metrics"))):
        return "a message of Cline's history file, which keeps what Cline no longer sends"
    if "toolCalls" in message:
        return "a message of an SDK that renames `tool_calls` to `toolCalls`"
    return None
