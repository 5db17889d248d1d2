"""What every message format provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams
from ullage_protocol.settings import FormatName
from ullage_server.engine.formats.content import join_parts, read_block, read_content
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.loose_json import as_objects
from ullage_server.engine.messages.view import Part, Role, View


@dataclass(frozen=True)
class Frame:
    """A request without its messages."""

    fields: JsonObject = field(default_factory=dict)  # model, tools, sampling and so on
    system: Any = None
    sections: str = ""

    @property
    def system_text(self) -> str:
        return join_text(join_parts(read_content(self.system)).text, self.sections)


def join_text(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


def extend_text(content: Any, addition: str, block_kind: str = "text") -> Any:
    if not addition:
        return content
    if isinstance(content, list):
        return [*content, {"type": block_kind, "text": addition}]
    return join_text(content, addition) if isinstance(content, str) else addition


class Format(ABC):
    name: ClassVar[FormatName]
    messages_key: ClassVar[str] = "messages"
    system_key: ClassVar[str | None]
    roles: ClassVar[dict[str, Role]]

    @abstractmethod
    def read(self, message: JsonObject) -> View:
        """Never raises: a stored message must always open."""

    @abstractmethod
    def recognises(self, message: JsonObject) -> bool:
        """Whether only this format could have written `message`."""

    def view(self, message: JsonObject) -> View:
        view = self.read(message)
        if view.role == "user" and view.parts:
            texts = [part.text for part in view.parts if part.kind != "result"]
            if not texts or marks.is_ours(texts):
                view.role = "other" if len(texts) == len(view.parts) else "tool"
        return view

    def role_of(self, message: JsonObject) -> Role:
        role = message.get("role")
        return self.roles.get(role, "other") if isinstance(role, str) else "other"

    def accepts(self, message: JsonObject) -> bool:
        role = message.get("role")
        return isinstance(role, str) and role in self.roles

    def user_message(self, content: str | list[JsonObject]) -> JsonObject:
        return {"role": "user", "content": content}

    def tool_definition(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"name": name, "description": description, "parameters": schema}

    def result_messages(self, results: Sequence[Part]) -> list[JsonObject]:
        """For formats that have no error flag, the text says it."""
        texts = (f"Error: {part.text}" if part.is_error else part.text for part in results)
        made = (
            self.failed_result(part, {"type": "function_call"}, text) for part, text in zip(results, texts, strict=True)
        )
        return list(filter(None, made))

    # Edits return a changed copy. `index` is that of a part in the message's view.

    @abstractmethod
    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject | None:
        """Keeps that many of its images and documents. None if this kind of result cannot hold text."""

    @abstractmethod
    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        """None if this kind of call must keep its arguments."""

    @abstractmethod
    def failed_result(self, call: Part, caller: JsonObject, text: str) -> JsonObject | None:
        """A message that answers `call` with an error. None if this kind of call has no such answer."""

    def with_text(self, message: JsonObject, text: str) -> JsonObject | None:
        return {**message, "content": text} if "content" in message else None

    def without_working(self, message: JsonObject) -> JsonObject | None:
        """A reply less its unsigned reasoning and the tools that its provider ran. None if that is all of it."""
        return message

    def is_signed(self, message: JsonObject) -> bool:
        """Whether its thinking is bound to all that comes before it. If so, its parts are its blocks."""
        return False

    def split(self, request: JsonObject) -> tuple[Frame, list[JsonObject]]:
        fields = dict(request)
        messages = fields.pop(self.messages_key, None)
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise InvalidParams(f"A request in the {self.name} format needs `{self.messages_key}`, a list of objects.")
        system = fields.pop(self.system_key) if self.system_key and fields.get(self.system_key) is not None else None
        return Frame(fields, system), messages

    def compose(self, frame: Frame, messages: list[JsonObject]) -> JsonObject:
        request = dict(frame.fields)
        system = extend_text(frame.system, frame.sections)
        if system is not None and self.system_key:
            request[self.system_key] = system
        request[self.messages_key] = messages
        return request


def text_and_media(text: str, content: Any, media: int, text_kind: str = "text") -> list[JsonObject]:
    kept = [block for block in as_objects(content) if read_block(block).media][:media] if media else []
    return [{"type": text_kind, "text": text}, *kept]


def with_block(message: JsonObject, index: int, **fields: Any) -> JsonObject:
    blocks = list(message["content"])
    blocks[index] = {**blocks[index], **fields}
    return {**message, "content": blocks}
