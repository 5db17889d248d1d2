"""The kinds of part in Gemini's contents, and how each is read. A key may be in camelCase or in snake_case."""

import re
from functools import cache
from typing import Any, cast

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import content
from ullage_server.engine.formats.content import Treatment
from ullage_server.engine.formats.media import read_file
from ullage_server.engine.messages.loose_json import as_list, as_object, as_objects, as_text, compact
from ullage_server.engine.messages.view import Nature, Part

KINDS: dict[str, Treatment] = {
    "functionCall": "call",
    "functionResponse": "result",
    "inlineData": "file",
    "fileData": "file",
    "executableCode": "providerCall",
    "codeExecutionResult": "providerResult",
    "toolCall": "providerCall",
    "toolResponse": "providerResult",
    "audioTranscription": "data",
    "text": "text",
}
# These only say something about the part that they are on.
QUALIFIERS = (
    *("thought", "thoughtSignature", "partMetadata", "mediaResolution", "mediaProcessing", "videoMetadata"),
    *("speechMetadata", "documentMetadata", "spreadsheetMetadata", "audioMetadata", "imageMetadata"),
)


@cache
def snake(key: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key)


def both_spellings(*keys: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*keys, *map(snake, keys)]))


def key_in(holder: JsonObject, key: str) -> str:
    """`key`, as `holder` spells it."""
    return snake(key) if holder.get(key) is None and snake(key) in holder else key


def get(holder: Any, key: str) -> Any:
    fields = as_object(holder)
    return fields.get(key_in(fields, key))


def listed(value: Any) -> list[Any]:
    """The API takes one object wherever it takes a list of them."""
    return [value] if isinstance(value, dict) else as_list(value)


def kind_of(part: Any) -> str | None:
    return next((kind for kind in KINDS if get(part, kind) is not None), None)


def read_part(part: Any) -> Part:
    kind = kind_of(part)
    if kind is None:
        rest = {key: value for key, value in as_object(part).items() if key not in both_spellings(*QUALIFIERS)}
        if isinstance(part, dict) and all(value is None for value in rest.values()):
            return Part("text")  # it only carries a signature
        return content.read_opaque(rest or part, "unknown", next(iter(rest), ""))
    value = get(part, kind)
    fields, name = as_object(value), as_text(as_object(value).get("name"))
    match KINDS[kind]:
        case "text":
            return Part("thinking" if part.get("thought") else "text", as_text(value))
        case "file":
            return _read_media(part, fields)
        case "call":
            return content.read_call(fields.get("id") or name, name, fields.get("args") or {})
        case "result":
            return _read_result(fields, name)
        case nature:
            return content.read_opaque(value, cast(Nature, nature), kind)


def _read_media(part: JsonObject, blob: JsonObject) -> Part:
    level = as_text(get(get(part, "mediaResolution"), "level")).lower().removeprefix("media_resolution_")
    is_video_link = "youtu" in as_text(get(blob, "fileUri"))
    media_type = as_text(get(blob, "mimeType")) or ("video/" if is_video_link else "")
    return read_file(media_type, as_text(blob.get("data")), part, level)


def only_text_key(response: Any) -> str | None:
    """A response is always an object, so tools wrap their text in one key."""
    fields = as_object(response)
    return next((key for key, value in fields.items() if isinstance(value, str) and len(fields) == 1), None)


def _read_result(fields: JsonObject, name: str) -> Part:
    response = fields.get("response") or {}
    key = only_text_key(response)
    attached = [each for each in as_objects(fields.get("parts")) if kind_of(each) in ("inlineData", "fileData")]
    parts = [Part("text", compact(response) if key is None else response[key]), *map(read_part, attached)]
    result = content.join_result(fields.get("id") or name, parts, is_error=bool(as_object(response).get("error")))
    result.name, result.is_open = name, get(fields, "willContinue") is True
    return result
