"""The kinds of block in Bedrock Converse, and how each is read. A block has one key, which names its kind."""

from typing import Any, cast

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import content
from ullage_server.engine.formats.content import Treatment
from ullage_server.engine.formats.media import read_file
from ullage_server.engine.messages.loose_json import as_list, as_object, as_text, compact
from ullage_server.engine.messages.view import Nature, Part

KINDS: dict[str, Treatment] = {
    "text": "text",
    "json": "text",
    "image": "file",
    "document": "file",
    "video": "file",
    "audio": "file",
    "toolUse": "call",
    "toolResult": "result",
    "reasoningContent": "thinking",
    "cachePoint": "mark",
    "guardContent": "message",  # wraps a text or an image
    "citationsContent": "message",  # wraps texts
    "searchResult": "data",
    "toolAddition": "setting",
    "toolRemoval": "setting",
}


def read_blocks(blocks: Any, *, is_reply: bool = False) -> list[Part]:
    if isinstance(blocks, str):
        return [Part("text", blocks)]
    return [_read_block(block, is_reply) for block in as_list(blocks)]


def _read_block(block: Any, is_reply: bool) -> Part:
    kind = next((key for key in as_object(block) if key in KINDS), None)
    if kind is None:
        return content.read_opaque(block, "unknown", next(iter(as_object(block)), ""))
    value = block[kind]
    fields = as_object(value)
    match KINDS[kind]:
        case "text":
            return Part("text", as_text(value) if kind == "text" else compact(value))
        case "file":
            return _read_media(kind, fields, block)
        case "call" if fields.get("type") == "server_tool_use":
            return content.read_opaque(value, "providerCall", kind)
        case "call":
            return content.read_call(fields.get("toolUseId"), fields.get("name"), fields.get("input"))
        case "result" if is_reply:
            return content.read_opaque(value, "providerResult", kind)
        case "result":
            inner = read_blocks(fields.get("content"))
            return content.join_result(fields.get("toolUseId"), inner, is_error=fields.get("status") == "error")
        case "thinking":
            text = as_text(as_object(fields.get("reasoningText")).get("text"))
            return Part("thinking", text, sealed_length=len(as_text(fields.get("redactedContent"))))
        case "mark":
            return Part("mark")
        case "message" if "image" in fields:
            return _read_media("image", as_object(fields["image"]), block)
        case "message":
            return content.join_parts(read_blocks(fields.get("content") or [fields.get("text")]))
        case nature:
            return content.read_opaque(value, cast(Nature, nature), kind)


def _read_media(kind: str, fields: JsonObject, block: JsonObject) -> Part:
    source = as_object(fields.get("source"))
    given = source.get("text") or source.get("content")
    inner = read_blocks(given) if given else [read_file(f"{kind}/", as_text(source.get("bytes")), block)]
    return content.join_parts([Part("text", as_text(fields.get("context"))), *inner])
