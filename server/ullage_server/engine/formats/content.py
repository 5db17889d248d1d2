"""Content blocks that all formats have under slightly different names: text, images, documents."""

from contextlib import suppress
from typing import Any

from ullage_protocol import jsontext
from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.media import read_document, read_image
from ullage_server.engine.messages.loose_json import as_list, as_object, as_objects, as_text, compact
from ullage_server.engine.messages.view import Document, Media, Part, ToolSpec

TEXT_KINDS = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
_IMAGE_KINDS = ("image", "image_url", "input_image", "computer_screenshot")
_DOCUMENT_KINDS = ("document", "file", "input_file", "input_audio")
_NOT_READ_BY_THE_MODEL = {"type", "id", "status", "signature", "cache_control", "encrypted_content", "encrypted_index"}


def read_content(content: Any) -> list[Part]:
    if isinstance(content, list):
        return [read_block(block) for block in content]
    return [] if content is None else [read_block(content)]


def read_block(block: Any) -> Part:
    if isinstance(block, str):
        return Part("text", block)
    fields = as_object(block)
    kind = fields.get("type")
    if kind in TEXT_KINDS:
        return Part("text", as_text(fields.get("text")))
    if kind == "refusal":
        return Part("text", as_text(fields.get("refusal")))
    if kind in _IMAGE_KINDS:
        return Part("text", media=(_read_image(fields),))
    if kind in _DOCUMENT_KINDS:
        return _read_document(fields)
    return read_unknown(block)


def _read_image(block: JsonObject) -> Media:
    link = as_object(block.get("image_url"))
    data = block.get("data") or as_object(block.get("source")).get("data") or link.get("url") or block.get("image_url")
    return read_image(as_text(data), low_detail="low" in (block.get("detail"), link.get("detail")))


def _read_document(block: JsonObject) -> Part:
    source = as_object(block.get("source"))
    if source.get("type") in ("text", "content"):
        return join_parts(read_content(source.get("data") or source.get("content")))
    data = as_text(source.get("data") or block.get("file_data") or as_object(block.get("file")).get("file_data"))
    return Part("text", media=(read_document(data) if data else Document(),))


def read_unknown(block: Any) -> Part:
    """A kind that ullage has no rule for costs its readable JSON, and its images at any depth."""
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
        if value.get("type") in _IMAGE_KINDS + _DOCUMENT_KINDS:
            part = read_block(value)
            media.extend(part.media)
            return part.text
        if value.get("type") == "image_generation_call":
            media.append(read_image(as_text(value.get("result"))))
            return ""
        sealed += len(as_text(value.get("encrypted_content")))
        return {key: readable(item) for key, item in value.items() if key not in _NOT_READ_BY_THE_MODEL}

    shown = readable(block)
    return Part("opaque", compact(shown) if shown else "", tuple(media), sealed_length=sealed)


def join_parts(parts: list[Part]) -> Part:
    text = "\n".join(part.text for part in parts if part.text)
    return Part("text", text, tuple(item for part in parts for item in part.media))


def read_result(call_id: Any, content: Any, *, is_error: Any = False) -> Part:
    parts = read_content(content)
    joined, pieces = join_parts(parts), tuple(part.text for part in parts)
    return Part("result", joined.text, joined.media, as_text(call_id), is_error=is_error is True, pieces=pieces)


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


def read_tools(definitions: Any) -> Part:
    specs: list[ToolSpec] = []
    for tool in as_objects(definitions):
        if as_list(tool.get("tools")):
            specs += read_tools(tool["tools"]).tools
        elif not tool.get("defer_loading"):
            fields = as_object(tool.get("function") or tool.get("custom")) or tool
            schema = as_object(fields.get("input_schema") or fields.get("parameters") or fields.get("format"))
            name = as_text(fields.get("name") or tool.get("type"))
            specs.append(ToolSpec(name, as_text(fields.get("description")), schema))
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
