"""Gemini's framing. Its text is counted with o200k and multiplied by a ratio. The figures are from recordings."""

from dataclasses import dataclass

from ullage_server.engine.counting.token_rules import Cost, TokenRules, squares
from ullage_server.engine.formats.vendors import version_of
from ullage_server.engine.messages.loose_json import compact
from ullage_server.engine.messages.view import Document, Image, Media, Part, ToolSpec, View

_TILE, _TILE_SIDE, _SMALL_SIDE = 258, 768, 384
_IMAGE_BY_DETAIL = {"low": 280, "medium": 560, "ultra_high": 2240}
_CHARACTERS_OF_A_SIGNATURE_TOKEN = 4.9


@dataclass(frozen=True, kw_only=True)
class GeminiRules(TokenRules):
    is_third: bool  # Gemini 3 or later

    def priming(self, *, has_system: bool, has_tools: bool) -> int:
        return 0

    def message(self, view: View) -> int:
        return 1

    def call(self, part: Part) -> Cost:
        return Cost(2 * self.text(part.name) + self.text(part.text))

    def tool(self, tool: ToolSpec) -> Cost:
        return Cost(self.text(f"{tool.name} {tool.description} {compact(tool.schema)}"))

    def sealed(self, length: int) -> int:
        return round(length / _CHARACTERS_OF_A_SIGNATURE_TOKEN) if self.is_third else 0

    def media(self, item: Media) -> int:
        if isinstance(item, Document):
            return item.pages * (520 if self.is_third else _TILE)
        if not isinstance(item, Image):
            return item.seconds * ((89 if self.is_third else 290) if item.has_picture else 32)
        if self.is_third:
            return _IMAGE_BY_DETAIL.get(item.detail, 1090)
        return _TILE * (
            squares(item.width, item.height, _TILE_SIDE) if max(item.width, item.height) > _SMALL_SIDE else 1
        )


def gemini_rules(model: str) -> GeminiRules:
    version = version_of(model) or (3, 0)
    return GeminiRules(
        is_third=version >= (3, 0), ratio=1.07, margin=0.15, learns_ratio=True, keeps_old_thinking=version >= (3, 6)
    )
