"""Amazon Nova's framing. Its text is counted with o200k. The figures are from recordings."""

import json
from dataclasses import dataclass

from ullage_server.engine.counting.token_rules import Cost, TokenRules
from ullage_server.engine.messages.view import Document, Image, Media, Part, RequestOptions, ToolSpec, View


@dataclass(frozen=True, kw_only=True)
class NovaRules(TokenRules):
    def priming(self, *, has_system: bool, has_tools: bool) -> int:
        return 0

    def message(self, view: View) -> int:
        return 0

    def call(self, part: Part) -> Cost:
        return Cost(self.text(part.name) + self.text(part.text), 10)

    def tool(self, tool: ToolSpec) -> Cost:
        definition = {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
        return Cost(self.text(json.dumps(definition, ensure_ascii=False)))

    def tool_preamble(self, options: RequestOptions | None) -> int:
        return 340

    def media(self, item: Media) -> int:
        if isinstance(item, Image):
            return 1300
        return item.pages * 1300 if isinstance(item, Document) else item.seconds * 288


NOVA_RULES = NovaRules(margin=0.15, learns_ratio=True)
