"""The rules for cache breakpoints that Anthropic and Bedrock share. They read tools, prompt, then messages."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.content import with_blocks_replaced
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.vendors import CLAUDE_MODEL
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.loose_json import as_object, as_objects

_MOST = 4


def with_automatic_mark(frame: Frame, model: str | None, *, for_an_hour: bool) -> Frame:
    """Asks for the whole prompt to be cached, of a model that caches nothing unasked."""
    if not CLAUDE_MODEL.search(model or ""):
        return frame
    mark = {"type": "ephemeral", "ttl": "1h" if for_an_hour else "5m"}
    return replace(frame, fields={"cache_control": mark, **frame.fields})


def repair_cache_marks(repairs: Repairs, key: str, tools: Any, tools_path: str, *, automatic: int = 0) -> None:
    """A mark is the field `key` of a block. `automatic` counts those that the provider places by itself."""

    def marked(blocks: Any) -> Iterator[JsonObject]:
        for block in as_objects(blocks):
            yield from marked(block.get("content"))
            if block.get(key):
                yield block

    draft = repairs.draft
    in_frame = [(tools_path, block) for block in marked(tools)]
    in_frame += [(".system", block) for block in marked(draft.frame.system)]
    in_messages = [(each, block) for each in draft.sent() for block in marked(each.entry.message.get("content"))]
    excess = max(0, len(in_frame) + len(in_messages) + automatic - _MOST)
    removed = {id(block) for _, block in [*in_messages, *in_frame][:excess]}
    changes: dict[DraftMessage | str, list[tuple[rules.Rule, JsonObject]]] = {}
    has_short_one = False
    in_order: list[tuple[DraftMessage | str, JsonObject]] = [*in_frame, *in_messages]
    for holder, block in in_order:
        if id(block) in removed:
            changes.setdefault(holder, []).append((rules.CACHE_BREAKPOINTS, block))
        elif as_object(block[key]).get("ttl") != "1h":
            has_short_one = True
        elif has_short_one:
            changes.setdefault(holder, []).append((rules.CACHE_ORDER, block))
    for holder, changed in changes.items():
        _change(repairs, holder, changed, key)


def _change(
    repairs: Repairs, holder: DraftMessage | str, changed: list[tuple[rules.Rule, JsonObject]], key: str
) -> None:
    """`holder` is a message, or the path of a field in the frame."""
    draft, replacements = repairs.draft, dict[int, JsonObject | None]()
    for rule, block in changed:  # inner blocks come first, so an outer one is copied with their changes
        new = {name: with_blocks_replaced(each, replacements) for name, each in block.items() if name != key}
        new |= {key: {**block[key], "ttl": "5m"}} if rule is rules.CACHE_ORDER else {}
        replacements[id(block)] = new or None
        repairs.flag(rule, *((None, holder) if isinstance(holder, str) else (holder, block)))
    if isinstance(holder, str):
        name = "system" if holder == ".system" else "fields"
        mended = with_blocks_replaced(getattr(draft.frame, name), replacements)
        draft.reframe(replace(draft.frame, **{name: mended}), "repair", rule.id)
    else:
        repairs.replace(rule, holder, with_blocks_replaced(holder.entry.message, replacements))
