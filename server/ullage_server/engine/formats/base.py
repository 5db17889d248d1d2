"""What every message format provides."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams
from ullage_protocol.settings import FormatName
from ullage_server.engine.formats.content import (
    Treatment,
    extend_text,
    join_parts,
    join_text,
    read_content,
    read_tools,
    with_blocks_replaced,
)
from ullage_server.engine.formats.keys import FlowKeys, UsageKeys
from ullage_server.engine.formats.limits import MediaLimits, limits_of_model
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.rules import Rule
from ullage_server.engine.formats.vendors import binds_thinking
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Change, Entry, Frame, Reframed
from ullage_server.engine.messages.loose_json import as_count, as_list, as_object, as_objects, as_text
from ullage_server.engine.messages.view import Media, Part, PartKind, RequestOptions, Role, ToolSpec, View

_MARK_KEYS = ("cache_control", "prompt_cache_breakpoint")


class Reply(NamedTuple):
    """What a provider answered."""

    messages: list[JsonObject]
    usage: JsonObject | None
    is_finished: bool  # false if it was cut off
    is_refusal: bool = False


class Format(ABC):
    """All that ullage knows about one provider's JSON. The defaults suit `content` made of blocks with a `type`."""

    name: ClassVar[FormatName]
    title: ClassVar[str]  # for people
    path: ClassVar[re.Pattern[str] | None] = None  # how its URL ends. A group named `model` holds the model
    messages_key: ClassVar[str] = "messages"
    content_key: ClassVar[str] = "content"
    tools_key: ClassVar[str] = "tools"
    system_key: ClassVar[str | None]  # None if the system prompt is the first message
    roles: ClassVar[dict[str, Role]]
    kinds: ClassVar[dict[str, Treatment]]  # of its blocks and items; any other is opaque
    rules: ClassVar[tuple[Rule, ...]]
    usage_keys: ClassVar[UsageKeys]
    flow_keys: ClassVar[FlowKeys]
    ties_system_messages: ClassVar[bool] = False  # each must follow a user's message, and come before a reply

    # Detection

    @abstractmethod
    def recognises(self, message: JsonObject) -> bool:
        """Whether only this format could have written `message`."""

    def could_have_written(self, message: JsonObject) -> bool:
        """Even if another format recognises it."""
        return self.recognises(message)

    def recognises_fields(self, fields: JsonObject) -> bool:
        return False

    def recognises_tools(self, tools: list[JsonObject]) -> bool:
        return False

    def is_usual_for(self, model: str, messages: Sequence[JsonObject]) -> bool:
        """Whether to assume this format for messages of plain text."""
        return False

    def accepts(self, message: JsonObject) -> bool:
        return as_text(message.get("role")) in self.roles

    # Reading. None of these raises, because a stored message must always open.

    @abstractmethod
    def read(self, message: JsonObject) -> View: ...

    def role_of(self, message: JsonObject) -> Role:
        return self.roles.get(as_text(message.get("role")), "other")

    def entry(self, message: JsonObject, line: int | None = None) -> Entry:
        """The message with its view. It has the role `user` only if it may hold words that a user wrote."""
        view = self.read(message)
        if view.role == "user" and view.parts:
            texts = [part.text for part in view.parts if part.kind not in ("result", "mark") and not part.is_unclear]
            if not texts or marks.is_ours(texts):
                view.role = "tool" if view.of_kind("result") else "other"
        return Entry(message, view, line)

    def with_usage_inside(self, entries: Sequence[Entry]) -> Iterable[Change]:
        """`entries`, and after each reply the usage that the reply itself holds."""
        return entries

    def usage_of_last_call(self, usage: JsonObject) -> JsonObject | None:
        """A provider may call its model several times for one reply. Only the last call fills the window."""
        return None

    def usage_in(self, response: JsonObject) -> JsonObject:
        return as_object(response.get("usage"))

    # The frame

    def split(self, request: JsonObject) -> tuple[Frame, list[JsonObject]]:
        fields = dict(request)
        messages = fields.pop(self.messages_key, None)
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            keys = ", ".join(f"`{key[:30]}`" for key in list(request)[:6])
            found = f" This one has {keys}." if keys and self.messages_key not in request else ""
            raise InvalidParams(
                f"A request in the {self.name} format needs `{self.messages_key}`, a list of objects.{found}"
            )
        system = fields.pop(self.system_key) if self.system_key and fields.get(self.system_key) is not None else None
        return Frame(fields, system), messages

    def compose(self, frame: Frame, messages: list[JsonObject]) -> JsonObject:
        request = dict(frame.fields)
        system = extend_text(frame.system, frame.sections)
        if system is not None and self.system_key:
            request[self.system_key] = system
        request[self.messages_key] = [*frame.preamble, *messages]
        return request

    def with_preamble(self, frame: Frame, messages: list[JsonObject]) -> tuple[Frame, list[JsonObject]]:
        """Moves the opening system messages into the frame, so that they can change without changing the history."""
        opening = tuple(takewhile(lambda message: self.read(message).role == "system", messages[:-1]))
        if self.ties_system_messages or not opening:
            return frame, messages
        return replace(frame, preamble=opening), messages[len(opening) :]

    def reframed(self, frame: Frame) -> Reframed:
        return Reframed(frame, self.model_in(frame.fields))

    def frame_entries(self, frame: Frame) -> list[Entry]:
        """The frame as stand-in messages, so that it is counted like the rest."""
        text = self.system_text(frame)
        tools = Part("tools", tools=self.tool_specs(frame.fields), options=self.options_in(frame.fields))
        parts = [Part("text", text)] if text else []
        parts += [part for message in frame.preamble for part in self.read(message).parts]
        parts += [tools] if tools.tools else []
        return [Entry({}, View("system", [part])) for part in [*parts, Part("options", options=tools.options)]]

    def system_text(self, frame: Frame) -> str:
        return join_text(join_parts(read_content(frame.system)).text, frame.sections)

    def model_in(self, fields: JsonObject) -> str | None:
        return as_text(fields.get("model")) or None

    def model_fields(self, model: str | None) -> JsonObject:
        """Empty if the format names its model in the URL."""
        return {"model": model}

    def tools_in(self, fields: JsonObject) -> list[JsonObject]:
        return as_objects(fields.get(self.tools_key))

    def tool_specs(self, fields: JsonObject) -> tuple[ToolSpec, ...]:
        return read_tools(self.tools_in(fields)).tools

    def deferred_tools(self, fields: JsonObject) -> tuple[ToolSpec, ...]:
        return read_tools(self.tools_in(fields), deferred=True).tools

    def tool_fields(self, tools: list[JsonObject] | None, present: JsonObject | None = None) -> JsonObject:
        """The fields to change among those that are `present`, so that a request has these tools."""
        return {self.tools_key: tools}

    def output_cap(self, fields: JsonObject) -> int:
        """The room that the request claims in the window for its reply."""
        caps = (as_count(fields.get(key)) for key in ("max_tokens", "max_completion_tokens", "max_output_tokens"))
        return next(filter(None, caps), 0)

    def window_in(self, frame: Frame, headers: Mapping[str, str], model: str | None) -> int | None:
        """The model's window, if the request itself chooses it."""
        asked = [
            headers.get("anthropic-beta", ""),
            *map(as_text, as_list(self.own_fields(frame).get("anthropic_beta"))),
        ]
        is_long = any("context-1m-" in each for each in asked) and "haiku" not in (model or "")
        return 1_000_000 if is_long else None

    def served_window(self, frame: Frame, reported: int | None) -> int | None:
        """The window that a local server will give this request. It has `reported` the one that it has now."""
        return reported

    def media_limits(self, model: str) -> MediaLimits:
        return limits_of_model(model)

    def options_in(self, fields: JsonObject) -> RequestOptions:
        choice = fields.get("tool_choice")
        return RequestOptions(
            forces_a_call=choice == "required" or as_object(choice).get("type") in ("any", "tool", "function"),
            allows_parallel_calls=fields.get("parallel_tool_calls") is not False,
            has_thinking_budget=as_object(fields.get("thinking")).get("type") == "enabled",
            output_schema=self.output_schema_in(fields) or None,
        )

    def output_schema_in(self, fields: JsonObject) -> JsonObject:
        return {}

    def has_history_at_provider(self, frame: Frame) -> bool:
        return False

    # Writing

    def text_block(self, text: str) -> JsonObject:
        return {"type": "text", "text": text}

    def user_message(self, content: str | list[JsonObject]) -> JsonObject:
        return {"role": "user", self.content_key: content}

    def prose_reply(self, texts: Sequence[str], like: JsonObject) -> JsonObject:
        """A reply that only says `texts`, with the bookkeeping of the reply `like`."""
        return {key: value for key, value in like.items() if key != "id"} | {self.content_key: self._prose(texts)}

    def _prose(self, texts: Sequence[str]) -> list[JsonObject]:
        return [self.text_block(text) for text in texts]

    def reply_message(self, text: str) -> JsonObject:
        return {"role": "assistant", self.content_key: text}

    def between(self, before: View | None, after: View | None, model: str) -> Role | None:
        """Whose turn the provider needs between two messages, if anyone's. None stands for an end of the list."""
        return None

    def tool_definition(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"name": name, "description": description, "parameters": schema}

    @abstractmethod
    def result_messages(self, results: Sequence[Part]) -> list[JsonObject]:
        """The messages that answer the calls of one reply."""

    # Edits. Each returns a changed copy. `index` is that of a part in the message's view.

    @abstractmethod
    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject | None:
        """Keeps that many of its images and documents. None if this kind of result cannot hold text."""

    def with_new_result(self, message: JsonObject, index: int, result: Part) -> JsonObject:
        """In place of the whole result, its error flag included."""
        (made,) = self.result_messages([result])
        if made.get("role") != "user":
            return made
        blocks = list(message[self.content_key])
        blocks[index] = made[self.content_key][0]
        return {**message, self.content_key: blocks}

    @abstractmethod
    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        """None if this kind of call must keep its arguments."""

    def with_text(self, message: JsonObject, text: str) -> JsonObject | None:
        """In place of all that the message holds."""
        return {**message, self.content_key: text} if self.content_key in message else None

    def with_texts(self, message: JsonObject, texts: Mapping[int, str | None]) -> JsonObject:
        """Each text takes the place of that part, whatever it was. None removes the part."""
        content = message.get(self.content_key)
        if not isinstance(content, list | dict):
            return self.with_text(message, texts.get(0) or "") or message if 0 in texts else message
        blocks = []
        for index, block in enumerate(self.blocks_in(message)):
            if index not in texts:
                blocks.append(block)
            elif (text := texts[index]) is not None:
                blocks.append({**block, "text": text} if "text" in as_object(block) else self.text_block(text))
        return {**message, self.content_key: blocks}

    def blocks_in(self, message: JsonObject) -> list[Any]:
        content = message.get(self.content_key)
        if isinstance(content, str):
            return [self.text_block(content)] if content else []
        return [content] if isinstance(content, dict) else as_list(content)

    def with_earlier_prose(self, message: JsonObject, texts: Sequence[str]) -> JsonObject | None:
        """A reply that says `texts` first. None if this kind of message cannot hold text."""
        blocks = self.blocks_in(message)
        start = len(list(takewhile(lambda part: part.kind == "thinking", self.read(message).parts)))
        return {**message, self.content_key: [*blocks[:start], *self._prose(texts), *blocks[start:]]}

    def joined(self, first: JsonObject, second: JsonObject) -> JsonObject | None:
        """Two messages as one. None unless they have one role."""
        key = self.content_key
        if "role" not in first or first["role"] != second.get("role") or key not in first or key not in second:
            return None
        if isinstance(first[key], str) and isinstance(second[key], str):  # some servers take only a string
            return {**first, **second, key: join_text(first[key], second[key])}
        return {**first, **second, key: [*self.blocks_in(first), *self.blocks_in(second)]}

    def with_block(self, message: JsonObject, index: int, **fields: Any) -> JsonObject:
        blocks = list(message[self.content_key])
        blocks[index] = {**blocks[index], **fields}
        return {**message, self.content_key: blocks}

    def without_parts(self, entry: Entry, kind: PartKind) -> JsonObject | None:
        """None if no other part is left."""
        blocks = zip(as_list(entry.message[self.content_key]), entry.view.parts, strict=False)
        kept = [(block, part) for block, part in blocks if part.kind != kind]
        has_content = any(part.kind != "mark" for _, part in kept)
        return {**entry.message, self.content_key: [block for block, _ in kept]} if has_content else None

    def without_media(self, message: JsonObject, media: Sequence[Media], notice: str) -> JsonObject:
        """With `notice` in the place of each."""
        return dict(with_blocks_replaced(message, {id(item.block): self.text_block(notice) for item in media}))

    def without_working(self, message: JsonObject) -> JsonObject | None:
        """A reply less its unsigned reasoning and the tools that its provider ran. None if that is all of it."""
        return message

    # Cache marks

    def cache_mark(self, message: JsonObject) -> JsonObject | None:
        """The message's last one, in the form that `with_cache_mark` takes."""
        for block in reversed(as_objects(message.get(self._blocks_key(message)))):
            own = {key: block[key] for key in _MARK_KEYS if block.get(key)}
            if mark := own or self.cache_mark(block):
                return mark
        return None

    def with_cache_mark(self, message: JsonObject, mark: JsonObject) -> JsonObject:
        """Unchanged if its last block cannot take one."""
        content = message.get(key := self._blocks_key(message))
        blocks = [self.text_block(content)] if content and isinstance(content, str) else as_list(content)
        if not blocks or self.kinds.get(as_text(as_object(blocks[-1]).get("type"))) in (None, "thinking"):
            return message
        return {**message, key: [*blocks[:-1], {**blocks[-1], **mark}]}

    def without_cache_marks(self, message: JsonObject) -> JsonObject:
        if self.cache_mark(message) is None:
            return message

        def plain(block: Any) -> Any:
            if not isinstance(block, dict):
                return block
            return {key: value for key, value in self.without_cache_marks(block).items() if key not in _MARK_KEYS}

        return {**message, (key := self._blocks_key(message)): list(map(plain, message[key]))}

    def identity(self, message: JsonObject) -> JsonObject:
        """What stays the same each time that an agent sends this message. Marks move, and turn a text into a block."""
        message = self.without_cache_marks(message)
        content = message.get(key := self._blocks_key(message))
        if not isinstance(content, list):
            return message
        only = as_object(content[0]) if len(content) == 1 else {}
        if only.keys() == {"type", "text"}:
            return {**message, key: only["text"]}
        return {**message, key: [self.identity(block) if isinstance(block, dict) else block for block in content]}

    def _blocks_key(self, message: JsonObject) -> str:
        return self.content_key if self.content_key in message else "output"

    # Signed thinking

    def is_signed(self, message: JsonObject) -> bool:
        """Whether its thinking has Claude's signature, which some models check against all that comes before it."""
        return False

    def signed_tools(self, tools: list[JsonObject]) -> list[str]:
        """What a signature covers of the tools: neither their order nor a cache mark."""
        return sorted(json.dumps({**tool, "cache_control": None}, sort_keys=True) for tool in tools)

    def own_fields(self, frame: Frame) -> JsonObject:
        """Those that hold the model's own settings, such as `thinking`."""
        return frame.fields

    def binds_thinking(self, frame: Frame, model: str | None) -> bool:
        """Whether an edit makes the provider refuse all the signed thinking after it."""
        thinking = as_object(self.own_fields(frame).get("thinking"))
        if as_object(thinking.get("block_binding")).get("prefix_mismatch_behavior") == "drop_block":
            return False  # the request asks the provider to drop such thinking itself
        known = binds_thinking((model or "").lower())
        # The models that check have no fixed budget for thinking.
        return thinking.get("type") != "enabled" if known is None else known

    def needed_headers(self, frame: Frame) -> dict[str, str]:
        has_binding = as_object(frame.fields.get("thinking")).get("block_binding")
        return {"anthropic-beta": "thinking-binding-controls-2026-08-01"} if has_binding else {}

    # Lint

    @abstractmethod
    def repair(self, repairs: Repairs) -> None:
        """Flags and fixes each breach of `rules`."""

    def needs_whole_request(self, message: JsonObject) -> bool:
        """Whether `message` can make a valid request invalid, though it is valid by itself."""
        return False

    def asks_for_a_summary(self, frame: Frame, last: JsonObject) -> bool:
        """Whether the request asks the provider itself to summarise the history. `last` is its last message."""
        return False

    # Calling a model, for the formats that have an API

    def limit_fields(self, model: str, max_tokens: int) -> JsonObject:
        return {"max_tokens": max_tokens}

    def one_off_fields(self) -> JsonObject:
        """For a call that no later call will refer to."""
        return {}

    def read_reply(self, body: JsonObject) -> Reply:
        """Raises LookupError or TypeError for a body that is no reply in this format."""
        raise LookupError(self.name)
