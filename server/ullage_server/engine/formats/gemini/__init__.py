"""Gemini's generateContent."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams
from ullage_server.engine.formats import limits
from ullage_server.engine.formats.base import Format
from ullage_server.engine.formats.content import join_text, with_blocks_replaced
from ullage_server.engine.formats.gemini import lint, parts
from ullage_server.engine.formats.gemini.parts import both_spellings, get, key_in, listed
from ullage_server.engine.formats.keys import FlowKeys, UsageKeys
from ullage_server.engine.formats.repairs import Repairs
from ullage_server.engine.formats.vendors import CLAUDE_MODEL
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.messages.loose_json import as_object, as_objects, as_text
from ullage_server.engine.messages.view import (
    PROVIDER_TOOLS,
    SIGNATURES,
    Media,
    Part,
    RequestOptions,
    Role,
    ToolSpec,
    View,
)

# How the Gemini API's signatures start. Those of Vertex AI start with another letter, and were never charged for.
_CHARGED_SIGNATURE = "E"


class Gemini(Format):
    name = "gemini"
    title = "Gemini"
    path = re.compile(r"/(?P<model>[^/]+):((streamG|g)enerateContent|countTokens)$")
    messages_key = "contents"
    content_key = "parts"
    system_key = "systemInstruction"
    roles: ClassVar[dict[str, Role]] = {
        "user": "user",
        "model": "assistant",
        "function": "user",
        "tool": "user",
        "": "user",
    }
    kinds = parts.KINDS
    rules = lint.RULES
    usage_keys = UsageKeys(
        whole_prompt=both_spellings("promptTokenCount"),
        read_within=both_spellings("cachedContentTokenCount"),
        output=both_spellings("candidatesTokenCount"),
        reasoning_beside=both_spellings("thoughtsTokenCount"),
    )
    flow_keys = FlowKeys(
        structure=both_spellings("mimeType"),
        arguments=("args",),
        result_blocks=both_spellings("functionResponse", "toolResponse", "codeExecutionResult"),
        result_data=("response",),
        reply_roles=("model",),
        thinking_flags=("thought",),
        seals=both_spellings("thoughtSignature"),
    )

    def read(self, message: JsonObject) -> View:
        own = listed(message.get("parts"))
        found = list(map(parts.read_part, own))
        # Signatures hold the model's reasoning, sealed. They come last, so that each part keeps its index.
        signatures = (as_text(get(part, "thoughtSignature")) for part in own)
        if sealed := sum(len(each) for each in signatures if each.startswith(_CHARGED_SIGNATURE)):
            found.append(Part("thinking", name=SIGNATURES, sealed_length=sealed))
        return View(self.role_of(message), found)

    def recognises(self, message: JsonObject) -> bool:
        return "parts" in message and "content" not in message

    def recognises_tools(self, tools: list[JsonObject]) -> bool:
        return any(get(tool, "functionDeclarations") for tool in tools)

    def accepts(self, message: JsonObject) -> bool:
        return super().accepts(message) and ("role" in message or "parts" in message)

    def usage_in(self, response: JsonObject) -> JsonObject:
        return as_object(get(response, "usageMetadata"))

    def split(self, request: JsonObject) -> tuple[Frame, list[JsonObject]]:
        if any(get(request.get("config"), key) for key in ("systemInstruction", "tools")):
            raise InvalidParams(
                "This looks like the arguments of Gemini's SDK, whose `config` ullage does not read. "
                "Put `systemInstruction` and `tools` beside `contents`, as in the body that the provider gets."
            )
        contents, snake_case = request.get("contents"), request.get("system_instruction")
        frame, messages = super().split({**request, "contents": [contents]} if isinstance(contents, dict) else request)
        # The fields remember how the request wrote these two, so that it comes back equal.
        fields: JsonObject = frame.fields | ({"contents": {}} if isinstance(contents, dict) else {})
        if snake_case is not None and frame.system is None:
            return Frame(fields | {"system_instruction": {}}, snake_case), messages
        return replace(frame, fields=fields), messages

    def compose(self, frame: Frame, messages: list[JsonObject]) -> JsonObject:
        request, system = dict(frame.fields), frame.system
        key = "system_instruction" if request.get("system_instruction") == {} else "systemInstruction"
        if system is not None and not isinstance(system, dict):  # as a session was given it
            system = {"parts": [self.text_block(text) for text in _texts(system)]}
        if frame.sections:
            system = {**as_object(system), "parts": [*listed(get(system, "parts")), self.text_block(frame.sections)]}
        if system is not None:
            request[key] = system
        elif key == "system_instruction":
            del request[key]
        return request | {"contents": messages[0] if "contents" in request and len(messages) == 1 else messages}

    def system_text(self, frame: Frame) -> str:
        return join_text("\n".join(_texts(frame.system)), frame.sections)

    def model_in(self, fields: JsonObject) -> str | None:
        return as_text(fields.get("model") or get(fields, "modelVersion")) or None

    def model_fields(self, model: str | None) -> JsonObject:
        return {}

    def tools_in(self, fields: JsonObject) -> list[JsonObject]:
        return as_objects(listed(fields.get("tools")))

    def tool_specs(self, fields: JsonObject) -> tuple[ToolSpec, ...]:
        declared = (each for tool in self.tools_in(fields) for each in listed(get(tool, "functionDeclarations")))
        return tuple(
            ToolSpec(
                as_text(get(each, "name")),
                as_text(get(each, "description")),
                as_object(get(each, "parametersJsonSchema") or get(each, "parameters")),
            )
            for each in declared
        )

    def options_in(self, fields: JsonObject) -> RequestOptions:
        config = get(fields, "generationConfig")
        return RequestOptions(
            forces_a_call=get(get(get(fields, "toolConfig"), "functionCallingConfig"), "mode") == "ANY",
            output_schema=as_object(get(config, "responseJsonSchema") or get(config, "responseSchema")) or None,
        )

    def output_cap(self, fields: JsonObject) -> int:
        return 0  # Gemini's window is for input alone

    def media_limits(self, model: str) -> limits.MediaLimits:
        return limits.limits_of_model(model) if CLAUDE_MODEL.search(model) else limits.GEMINI

    def has_history_at_provider(self, frame: Frame) -> bool:
        return bool(get(frame.fields, "cachedContent"))

    def text_block(self, text: str) -> JsonObject:
        return {"text": text}

    def user_message(self, content: str | list[JsonObject]) -> JsonObject:
        return lint.user_content([self.text_block(content)] if isinstance(content, str) else content)

    def reply_message(self, text: str) -> JsonObject:
        return {"role": "model", "parts": [self.text_block(text)]}

    def between(self, before: View | None, after: View | None, model: str) -> Role | None:
        is_after_user = before is not None and before.is_users_side
        return "user" if not is_after_user and (after is None or after.role == "assistant") else None

    def tool_definition(self, name: str, description: str, schema: JsonObject) -> JsonObject:
        return {"functionDeclarations": [{"name": name, "description": description, "parametersJsonSchema": schema}]}

    def result_messages(self, results: Sequence[Part]) -> list[JsonObject]:
        return [self.user_message(list(map(lint.result_part, results)))]

    def with_block(self, message: JsonObject, index: int, **fields: Any) -> JsonObject:
        return super().with_block({**message, "parts": listed(message["parts"])}, index, **fields)

    def with_result(self, message: JsonObject, index: int, text: str, media: int = 0) -> JsonObject:
        part = listed(message["parts"])[index]
        old = as_object(get(part, "functionResponse"))
        response = as_object(old.get("response"))
        key = parts.only_text_key(response) or ("error" if response.get("error") else "output")
        new = {name: value for name, value in old.items() if name != "parts"} | {"response": {key: text}}
        if kept := [each for each in as_objects(old.get("parts")) if parts.read_part(each).media][:media]:
            new["parts"] = kept
        return self.with_block(message, index, **{key_in(part, "functionResponse"): new})

    def with_arguments(self, message: JsonObject, index: int, arguments: JsonObject | str) -> JsonObject | None:
        part = listed(message["parts"])[index]
        call = {**as_object(get(part, "functionCall")), "args": arguments}
        return (
            self.with_block(message, index, **{key_in(part, "functionCall"): call})
            if isinstance(arguments, dict)
            else None
        )

    def with_text(self, message: JsonObject, text: str) -> JsonObject:
        return {**message, "parts": [self.text_block(text)]}

    def without_media(self, message: JsonObject, media: Sequence[Media], notice: str) -> JsonObject:
        gone, edited = {id(item.block) for item in media}, []
        for part in listed(message["parts"]):
            result = as_object(get(part, "functionResponse"))
            if id(part) in gone:
                part = self.text_block(notice)
            elif not gone.isdisjoint(map(id, as_objects(result.get("parts")))):
                # A response's own parts hold only media, so the notice goes into its object.
                result = with_blocks_replaced(result, dict.fromkeys(gone))
                result["response"] = {**as_object(result.get("response")), "notice": notice}
                part = {**part, key_in(part, "functionResponse"): {k: v for k, v in result.items() if v != []}}
            edited.append(part)
        return {**message, "parts": edited}

    def without_working(self, message: JsonObject) -> JsonObject | None:
        own = zip(listed(message.get("parts")), self.read(message).parts, strict=False)
        kept = [block for block, part in own if part.kind != "thinking" and part.nature not in PROVIDER_TOOLS]
        return {**message, "parts": kept} if kept else None

    def identity(self, message: JsonObject) -> JsonObject:
        # Gemini CLI replaces old signatures when it resumes.
        signatures = both_spellings("thoughtSignature")
        own = as_objects(listed(message.get("parts")))
        return {**message, "parts": [{key: each[key] for key in each if key not in signatures} for each in own]}

    def repair(self, repairs: Repairs) -> None:
        lint.repair(repairs)


def _texts(system: Any) -> list[str]:
    blocks = (
        listed(system.get("parts")) if isinstance(system, dict) else system if isinstance(system, list) else [system]
    )
    return [text for block in blocks if (text := as_text(block) or as_text(as_object(block).get("text")))]


FORMAT = Gemini()
