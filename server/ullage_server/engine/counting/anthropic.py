"""Anthropic's framing. Its tokenizer is private, so text is counted with o200k and multiplied by a ratio."""

import json
import math
import re
from dataclasses import dataclass

from ullage_server.engine.counting.token_rules import Cost, TokenRules, shrink
from ullage_server.engine.formats.vendors import version_of
from ullage_server.engine.messages.loose_json import compact
from ullage_server.engine.messages.view import Document, Image, Media, Part, RequestOptions, ToolSpec, View

_UNKNOWN_VERSION = (4, 5)
# From each version on: the system prompt that tools bring, when a call is optional and when it is forced.
_TOOL_PROMPTS = (((4, 8), 290, 410), ((4, 7), 675, 804), ((4, 5), 496, 588), ((0, 0), 313, 315))

# o200k joins a mark to the word or line end after it, as in `.name`, `_id` and `;\n`. Claude's tokenizer mostly
# does not, which is why code costs it more than prose.
_JOIN = re.compile(r"[!-&(-/:-@\[-`{-~][A-Za-z\n]")
_JOIN_COST = 0.7
_THINKING_PROMPT = 29
_OUTPUT_SCHEMA_PROMPT = 128
_PAGE = 1800  # a picture of the page, and its text
_RATIO = 1.08
# The provider describes its own tools to the model. Measured from recordings, or from its price list.
_BUILT_IN = {
    "web_search": 1700,
    "web_fetch": 520,
    "memory": 1060,
    "code_execution_2025052": 1290,
    "code_execution": 4130,
    "tool_search": 200,
    "text_editor": 700,
    "bash": 245,
    "computer": 1200,
}


@dataclass(frozen=True, kw_only=True)
class ClaudeRules(TokenRules):
    version: tuple[int, int]

    def text(self, text: str) -> int:
        return super().text(text) + round(_JOIN_COST * len(_JOIN.findall(text)))

    def priming(self, *, has_system: bool, has_tools: bool) -> int:
        return 3

    def message(self, view: View) -> int:
        return 0 if view.role == "system" else 3

    def call(self, part: Part) -> Cost:
        # The model writes each argument as a tagged element, with strings unescaped.
        arguments = part.arguments if part.arguments is not None else {"": part.text}
        values = (value if isinstance(value, str) else compact(value) for value in arguments.values())
        return Cost(self.text(" ".join([part.name, *arguments, *values])), 32 + 15 * len(arguments))

    def result(self) -> int:
        return 8

    def tool(self, tool: ToolSpec) -> Cost:
        if built_in := next((tokens for kind, tokens in _BUILT_IN.items() if tool.built_in.startswith(kind)), 0):
            return Cost(0, round(built_in * self.ratio / _RATIO))
        definition = {"description": tool.description, "name": tool.name, "parameters": tool.schema}
        return Cost(self.text(json.dumps(definition, ensure_ascii=False)), 3)

    def tool_preamble(self, options: RequestOptions | None) -> int:
        is_forced = options is not None and options.forces_a_call
        return next(forced if is_forced else free for since, free, forced in _TOOL_PROMPTS if self.version >= since)

    def options(self, options: RequestOptions) -> Cost:
        fixed = _THINKING_PROMPT if options.has_thinking_budget else 0
        if not options.output_schema:
            return Cost(0, fixed)
        return Cost(self.text(json.dumps(options.output_schema, ensure_ascii=False)), fixed + _OUTPUT_SCHEMA_PROMPT)

    def media(self, item: Media) -> int:
        if not isinstance(item, Image):
            return (item.pages if isinstance(item, Document) else 1) * _PAGE
        longest_side, most = (2576, 4784) if self.version >= (4, 7) else (1568, 1600)
        if not item.width:
            return 1600
        width, height = shrink(item.width, item.height, longest_side / max(item.width, item.height))
        return min(most, math.ceil(width * height / 750))


def claude_rules(model: str) -> ClaudeRules:
    version = version_of(model) or _UNKNOWN_VERSION
    return ClaudeRules(
        version=version,
        ratio=1.42 if version >= (4, 7) else _RATIO,  # 4.7 brought a finer tokenizer
        margin=0.1,
        learns_ratio=True,
        keeps_old_thinking=version >= ((4, 5) if "opus" in model else (4, 6)),
    )
