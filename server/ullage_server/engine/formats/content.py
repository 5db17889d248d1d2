"""Content blocks that all formats have under slightly different names: text, images, documents."""

import re
from contextlib import suppress
from typing import Any, Literal

from ullage_protocol import jsontext
from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.media import read_file, read_image
from ullage_server.engine.messages.loose_json import as_list, as_object, as_objects, as_text, compact
from ullage_server.engine.messages.view import Media, Nature, Part, ToolSpec

# How ullage treats a kind of block or item. Each format has a table of them, which a test compares with its SDK.
Treatment = Literal["text", "image", "file", "thinking", "call", "result", "message", "tools", "mark"] | Nature

CONTENT_KINDS: dict[str, Treatment] = {
    **dict.fromkeys(("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"), "text"),
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("document", "file", "input_file", "input_audio"), "file"),
    **dict.fromkeys(("search_result", "tool_reference", "browser_state"), "data"),
    **dict.fromkeys(("encrypted_content", "input_video_reference"), "data"),
}
_NOT_READ_BY_THE_MODEL = {"type", "id", "status", "signature", "cache_control", "encrypted_content", "encrypted_index"}
_LINK_KEY = re.compile(r"(call|use|tool|caller|approval_request)_?id$", re.IGNORECASE)


def read_content(content: Any) -> list[Part]:
    if isinstance(content, list):
        return [read_block(block) for block in content]
    return [] if content is None else [read_block(content)]


def read_block(block: Any) -> Part:
    if isinstance(block, str):
        return Part("text", block)
    fields = as_object(block)
    match CONTENT_KINDS.get(as_text(fields.get("type"))):
        case "text":
            return Part("text", as_text(fields.get("text") or fields.get("refusal")))
        case "image":
            return Part("text", media=(_read_image(fields),))
        case "file":
            return _read_file(fields)
        case "data":
            return read_opaque(block, "data")
    return read_opaque(block, "unknown")


def _read_image(block: JsonObject) -> Media:
    link = as_object(block.get("image_url"))
    data = block.get("data") or as_object(block.get("source")).get("data") or link.get("url") or block.get("image_url")
    return read_image(as_text(data), block, as_text(block.get("detail") or link.get("detail")))


def _read_file(block: JsonObject) -> Part:
    source, audio = as_object(block.get("source")), as_object(block.get("input_audio"))
    if source.get("type") in ("text", "content"):
        parts = read_content(source.get("data") or source.get("content"))
    else:
        data = source.get("data") or block.get("file_data") or as_object(block.get("file")).get("file_data")
        media_type = "audio/" if audio else as_text(source.get("media_type"))
        parts = [read_file(media_type, as_text(data or audio.get("data")), block)]
    return join_parts([*(Part("text", as_text(block.get(key))) for key in ("title", "context")), *parts])


def links_in(block: Any) -> tuple[str, ...]:
    """The ids by which a block names a call, in its own fields or one level down."""
    fields = as_object(block)
    holders = [fields, *(value for key, value in fields.items() if key not in ("input", "arguments", "args"))]
    pairs = (pair for holder in holders for pair in as_object(holder).items())
    return tuple(value for key, value in pairs if as_text(value) and _LINK_KEY.search(key))


def read_opaque(block: Any, nature: Nature, name: str = "") -> Part:
    """It costs its readable JSON, and its images at any depth."""
    loaded: list[str] = []
    media: list[Media] = []
    sealed = 0

    def readable(value: Any) -> Any:
        nonlocal sealed
        if isinstance(value, list):
            return list(map(readable, value))
        if isinstance(value, str) and value.startswith("data:image/"):
            media.append(read_image(value))
            return ""
        if not isinstance(value, dict):
            return value
        if value.get("type") == "tool_reference":
            loaded.append(as_text(value.get("tool_name") or value.get("name")))
        if CONTENT_KINDS.get(as_text(value.get("type"))) in ("image", "file"):
            part = read_block(value)
            media.extend(part.media)
            return part.text
        if value.get("type") == "image_generation_call":
            media.append(read_image(as_text(value.get("result"))))
            return ""
        sealed += len(as_text(value.get("encrypted_content")))
        return {key: readable(item) for key, item in value.items() if key not in _NOT_READ_BY_THE_MODEL}

    shown, fields = readable(block), as_object(block)
    return Part(
        "opaque",
        compact(shown) if shown else "",
        tuple(media),
        call_id=as_text(fields.get("id")),
        name=name or as_text(fields.get("type")),
        sealed_length=sealed,
        nature=nature,
        links=links_in(block),
        loaded_tools=tuple(loaded),
    )


def join_parts(parts: list[Part]) -> Part:
    text = "\n".join(part.text for part in parts if part.text)
    return Part("text", text, tuple(item for part in parts for item in part.media))


def read_result(call_id: Any, content: Any, *, is_error: Any = False) -> Part:
    return join_result(call_id, read_content(content), is_error=is_error is True)


def join_result(call_id: Any, parts: list[Part], *, is_error: bool) -> Part:
    result = join_parts(parts)
    result.kind, result.call_id, result.is_error = "result", as_text(call_id), is_error
    result.pieces = tuple(part.text for part in parts)
    result.loaded_tools = tuple(name for part in parts for name in part.loaded_tools)
    return result


def read_call(call_id: Any, name: Any, arguments: Any) -> Part:
    """`arguments` is an object, or OpenAI's text, which usually holds one."""
    if isinstance(arguments, str):
        text = arguments
        with suppress(jsontext.InvalidJson):
            arguments = jsontext.loads(text)
    else:
        text = "" if arguments is None else compact(arguments)
    fields = arguments if isinstance(arguments, dict) else None
    return Part("call", text, call_id=as_text(call_id), name=as_text(name), arguments=fields)


def read_tools(definitions: Any, *, deferred: bool = False) -> Part:
    """Those that the model sees from the start or, with `deferred`, those that it sees only once they are loaded."""
    specs: list[ToolSpec] = []
    for tool in as_objects(definitions):
        if as_list(tool.get("tools")):
            specs += read_tools(tool["tools"], deferred=deferred).tools
        elif bool(tool.get("defer_loading")) == deferred:
            fields, kind = as_object(tool.get("function") or tool.get("custom")) or tool, as_text(tool.get("type"))
            schema = as_object(fields.get("input_schema") or fields.get("parameters") or fields.get("format"))
            built_in = "" if kind in ("function", "custom") else kind
            name, description = as_text(fields.get("name")) or kind, as_text(fields.get("description"))
            hint = as_object(fields.get("annotations") or tool.get("annotations")).get("readOnlyHint")
            specs.append(ToolSpec(name, description, schema, built_in, hint if isinstance(hint, bool) else None))
    return Part("tools", tools=tuple(specs))


def join_text(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


def extend_text(content: Any, addition: str) -> Any:
    if not addition:
        return content
    if isinstance(content, list):
        return [*content, {"type": "text", "text": addition}]
    return join_text(content, addition) if isinstance(content, str) else addition


def text_and_media(text: str, content: Any, media: int, text_kind: str = "text") -> list[JsonObject]:
    """`text`, then the first `media` images and documents of `content`."""
    kept = [block for block in as_objects(content) if read_block(block).media][:media] if media else []
    return [{"type": text_kind, "text": text}, *kept]


def result_text(result: Part) -> str:
    """For formats that have no error flag, the text says it."""
    return f"Error: {result.text}" if result.is_error else result.text


def with_blocks_replaced(value: Any, replacements: dict[int, JsonObject | None]) -> Any:
    """A copy in which each object whose `id()` is a key is replaced, at any depth. None removes it from its list."""
    if isinstance(value, list):
        kept = (item for item in value if replacements.get(id(item), True))
        return [with_blocks_replaced(item, replacements) for item in kept]
    if not isinstance(value, dict):
        return value
    return replacements.get(id(value)) or {key: with_blocks_replaced(each, replacements) for key, each in value.items()}
