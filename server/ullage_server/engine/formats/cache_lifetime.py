"""How long a provider keeps a request's prompt in its cache."""

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.base import Format
from ullage_server.engine.formats.vendors import CLAUDE_MODEL, cache_seconds
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.loose_json import as_object, as_text

_FIELDS = ("cache_control", "prompt_cache_options", "prompt_cache_retention")
_CACHE_ONLY_WHAT_IS_MARKED = ("anthropic", "bedrock-converse")


def lifetime_of(message_format: Format, frame: Frame, marked: JsonObject | None, model: str) -> int | None:
    """In seconds, or None if that is not known. 0 if nothing is kept. `marked` has the last cache mark."""
    mark, fields = (marked and message_format.cache_mark(marked)) or {}, message_format.own_fields(frame)
    settings = [*mark.values(), *map(fields.get, _FIELDS)]
    if not any(settings) and message_format.name in _CACHE_ONLY_WHAT_IS_MARKED:
        return 0 if CLAUDE_MODEL.search(model) else None
    asked = next(filter(None, (as_object(each).get("ttl") or as_text(each) for each in settings)), None)
    return cache_seconds(model, as_text(asked))
