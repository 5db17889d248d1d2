"""Tool definitions as OpenAI's models read them: TypeScript declarations, not JSON Schema."""

from typing import Any

from ullage_protocol.base import JsonObject
from ullage_server.engine.messages.loose_json import as_list, as_object, as_text, compact
from ullage_server.engine.messages.view import ToolSpec

NAMESPACE = "# Tools\n\n## functions\n\nnamespace functions {\n\n} // namespace functions"
_MAX_DEPTH = 12


def declaration(tool: ToolSpec) -> str:
    if not as_object(tool.schema.get("properties")):
        return f"{_comment(tool.description)}type {tool.name} = () => any;\n\n"
    definitions = {**as_object(tool.schema.get("definitions")), **as_object(tool.schema.get("$defs"))}
    parameters = _comment(tool.schema.get("description")) + _Writer(definitions).object(tool.schema, 0)
    return f"{_comment(tool.description)}type {tool.name} = (_: {parameters}) => any;\n\n"


def _comment(text: Any) -> str:
    return f"// {text}\n" if as_text(text) else ""


class _Writer:
    def __init__(self, definitions: JsonObject) -> None:
        self._definitions = definitions
        # A schema can refer to itself, and references can multiply.
        self._expansions_left = 200

    def object(self, schema: JsonObject, depth: int) -> str:
        required = as_list(schema.get("required"))
        lines = []
        for name, value in as_object(schema.get("properties")).items():
            field = as_object(value)
            default = f" // default: {compact(field['default']).strip(chr(34))}" if "default" in field else ""
            declared = f"{name}{'' if name in required else '?'}: {self._type(field, depth + 1)},{default}\n"
            lines.append(_comment(field.get("description")) + declared)
        return "{\n" + "".join(lines) + "}" if lines else "object"

    def _type(self, value: Any, depth: int) -> str:
        schema = as_object(value)
        if depth > _MAX_DEPTH:
            return "any"
        if "$ref" in schema:
            self._expansions_left -= 1
            name = as_text(schema["$ref"]).rpartition("/")[2]
            return self._type(self._definitions.get(name), depth + 1) if self._expansions_left > 0 else name
        if options := as_list(schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
            return " | ".join(self._type(option, depth + 1) for option in options)
        if values := as_list(schema.get("enum")) or ([schema["const"]] if "const" in schema else []):
            return " | ".join(map(compact, values))
        kinds = dict.fromkeys(map(as_text, as_list(schema.get("type")) or [schema.get("type")]))
        return " | ".join(self._named_type(kind, schema, depth) for kind in kinds)

    def _named_type(self, kind: str, schema: JsonObject, depth: int) -> str:
        if kind == "array":
            return self._type(schema.get("items"), depth + 1) + "[]"
        if kind == "object":
            return self.object(schema, depth)
        return "number" if kind == "integer" else kind or "any"
