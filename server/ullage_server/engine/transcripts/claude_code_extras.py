"""What Claude Code logs beside the dialogue: attachments, the system prompt, the tools and its own bill."""

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.anthropic import FORMAT as ANTHROPIC
from ullage_server.engine.messages.conversation import Answered, Entry, Frame, Reframed
from ullage_server.engine.messages.loose_json import as_count, as_dollars, as_object, as_objects, as_text
from ullage_server.engine.messages.usage import Usage


def attachment_entry(record: JsonObject, line: int) -> Entry | None:
    """Always a user's message. Claude Code gives some the system's role, but moves those to where one is allowed."""
    attachment = as_object(record.get("attachment"))
    is_queued = attachment.get("type") == "queued_command"
    is_typed = (
        is_queued
        and attachment.get("commandMode") in (None, "prompt")
        and as_object(attachment.get("origin")).get("kind") in (None, "human")
        and not attachment.get("isMeta")
    )
    rendered = [block for each in as_objects(record.get("rendered")) for block in _blocks(each.get("content"))]
    prompt = _blocks(attachment.get("prompt")) if is_queued else []
    if not (blocks := (prompt or rendered) if is_typed else (rendered or prompt)):
        return None
    entry = ANTHROPIC.entry(ANTHROPIC.user_message(blocks), line)
    entry.view.role = "user" if is_typed else "other"
    return entry


def _blocks(content: object) -> list[JsonObject]:
    return (
        [ANTHROPIC.text_block(content)]
        if as_text(content).strip() and isinstance(content, str)
        else as_objects(content)
    )


def totals_in(cost_state: JsonObject) -> list[Answered]:
    """Claude Code guesses the price of a model that it does not know, so such a bill is of no use."""
    totals = []
    for model, spent in as_object(cost_state.get("modelUsage")).items():
        keys = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
        plain, read, written, output = (as_count(as_object(spent).get(key)) or 0 for key in keys)
        usage, dollars = Usage(plain + read + written, output, read, written), as_object(spent).get("costUSD")
        totals.append(Answered(usage, model.removesuffix("[1m]"), dollars=as_dollars(dollars)))
    return [] if cost_state.get("hasUnknownModelCost") else totals


class Frames:
    """A reply names its request, and the request names a shape: a system prompt with its tools."""

    def __init__(self) -> None:
        self._by_shape: dict[str, Reframed] = {}
        self._by_request: dict[str, Reframed | None] = {}
        self.latest: Reframed | None = None

    def add(self, record: JsonObject) -> None:
        shape_hash = as_text(record.get("shapeHash"))
        if record.get("type") == "api-request":
            self._by_request[as_text(record.get("id"))] = self._by_shape.get(shape_hash)
        elif record.get("type") == "api-request-shape" and (shape := as_object(record.get("shape"))):
            tools, system = as_objects(shape.get("tools")), _blocks(shape.get("system"))
            change = Reframed(Frame({"tools": tools} if tools else {}, system or None))
            self.latest = self._by_shape[shape_hash] = change

    def of_reply(self, record: JsonObject) -> Reframed | None:
        return self._by_request.get(as_text(record.get("requestRef")), self.latest)
