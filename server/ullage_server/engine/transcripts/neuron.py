"""neuron's session files. Their blocks match Anthropic's one for one, so they are read as that format."""

from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict, ValidationError

from ullage_protocol.base import JsonObject, explain
from ullage_protocol.errors import Unreadable
from ullage_server.engine.formats.anthropic import FORMAT as ANTHROPIC
from ullage_server.engine.messages.conversation import Conversation, Frame, Imported, Reframed
from ullage_server.engine.messages.loose_json import as_list, as_object, as_objects
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.transcripts.base import Reader

_ROLES = {"User": "user", "Assistant": "assistant", "System": "system"}


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Usage(_Strict):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int | None = None
    cache_creation_tokens: int | None = None
    reasoning_tokens: int | None = None


class _State(_Strict):
    cwd: str
    token_usage: _Usage
    event_count: int
    custom: JsonObject


class _File(_Strict):
    id: str
    messages: list[JsonObject]
    state: _State
    created_at: str
    updated_at: str


class NeuronReader(Reader):
    agent = "neuron"

    @staticmethod
    def recognises(record: JsonObject) -> bool:
        has_own_roles = any(message.get("role") in tuple(_ROLES) for message in as_objects(record.get("messages")))
        has_own_state = "token_usage" in as_object(record.get("state"))
        return "messages" in record and (has_own_state or ("id" in record and has_own_roles))

    @classmethod
    def is_whole_file(cls, record: JsonObject) -> bool:
        return cls.recognises(record)

    def add(self, record: JsonObject, line: int) -> None:
        self._document = record

    def conversation(self) -> Conversation:
        return _read(self._document)


def _read(document: JsonObject) -> Conversation:
    try:
        file = _File.model_validate(document)
    except ValidationError as error:
        raise Unreadable(f"This neuron session is incomplete: {explain(error)}.") from None
    messages = []
    for index, message in enumerate(file.messages):
        try:
            messages.append({"role": _ROLES[message["role"]], "content": list(map(_block, message["content"]))})
        except (KeyError, TypeError, ValueError, AttributeError):
            raise Unreadable(f"Message {index} of this neuron session has an unknown role or block.") from None
    conversation = Conversation(ANTHROPIC.name, "neuron", cwd=file.state.cwd)
    # Anthropic's API takes the opening system text beside the messages, not among them.
    if messages and messages[0]["role"] == "system":
        conversation.apply(Reframed(Frame(system=messages.pop(0)["content"])))
    conversation.extend(ANTHROPIC.entry(message) for message in messages)
    spent = file.state.token_usage
    conversation.imported = Imported(
        session_id=file.id,
        created_at=_instant(file.created_at),
        updated_at=_instant(file.updated_at),
        event_count=file.state.event_count,
        custom=file.state.custom,
        spend=Usage(
            spent.input_tokens,
            spent.output_tokens,
            spent.cache_read_tokens,
            spent.cache_creation_tokens,
            spent.reasoning_tokens,
        ),
    )
    return conversation


def _instant(text: str) -> str:
    try:
        moment = datetime.fromisoformat(text.upper())
        in_utc = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        return in_utc.isoformat(timespec="microseconds").replace("+00:00", "Z")
    except (ValueError, OverflowError):
        raise Unreadable("A timestamp in this neuron session is not RFC 3339.") from None


def _block(block: JsonObject) -> JsonObject:
    ((kind, body),) = block.items()
    match kind:
        case "Text":
            return {"type": "text", "text": body}
        case "Thinking":
            return {"type": "thinking", "thinking": body["thinking"], "signature": body["signature"]}
        case "RedactedThinking":
            return {"type": "redacted_thinking", "data": body["data"]}
        case "ToolUse":
            return {"type": "tool_use", "id": body["id"], "name": body["name"], "input": body["input"]}
        case "ToolResult":
            content = list(map(_block, as_list(body["content"])))
            return {
                "type": "tool_result",
                "tool_use_id": body["tool_use_id"],
                "content": content,
                "is_error": body["is_error"],
            }
        case "Image" | "Document":
            return {"type": kind.lower(), "source": _source(body["source"])}
        case "Compaction":
            return {"type": "compaction", "content": body["content"]}
    raise ValueError(kind)


def _source(source: JsonObject) -> JsonObject:
    ((kind, body),) = source.items()
    kinds = {
        "Base64": {"type": "base64"},
        "Base64Pdf": {"type": "base64", "media_type": "application/pdf"},
        "PlainText": {"type": "text", "media_type": "text/plain"},
        "Url": {"type": "url"},
    }
    return {**kinds[kind], **body}


READER = NeuronReader
